"""A payload as the document that is stored, and the fingerprint that identifies its content."""

import hashlib
import json
import math
from typing import NamedTuple, NoReturn

import msgspec

from inbox_core.content.values import (
    LONG_INTEGER,
    MAX_BYTES,
    MAX_DEPTH,
    MAX_DIGITS,
    TOO_DEEP,
    TOO_LARGE,
    PlainJson,
)
from inbox_core.content.volatile import Paths, leave_out
from inbox_core.errors import InvalidMessage

# Fingerprints are stored data. Any change to the canonical form needs a new version byte.
_FINGERPRINT_V1 = b"\x01"

_encode = msgspec.json.Encoder().encode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


class Payload(NamedTuple):
    """`document` is what was sent. `canonical` is the same for every spelling of its value."""

    document: bytes
    canonical: bytes

    def fingerprint(self, type: str, version: int) -> bytes:
        digest = hashlib.sha256(f"{type}\0{version}\0".encode())
        digest.update(self.canonical)
        return _FINGERPRINT_V1 + digest.digest()


def encode_payload(payload: object, volatile: Paths = ()) -> Payload:
    """Check a JSON value, a pydantic model or a JSON document in `bytes`, and write it out."""
    try:
        if isinstance(payload, bytes | bytearray | memoryview):
            document = _within_limit(bytes(payload)).removeprefix(b"\xef\xbb\xbf")
            return Payload(document, _canonical(document, volatile))
        plain = PlainJson(payload)
        document = _within_limit(_encode(plain.value))
        if plain.has_only_short_integers and not volatile:
            return Payload(document, _encode_sorted(plain.value))
        return Payload(document, _canonical(document, volatile))
    except UnicodeEncodeError:
        raise InvalidMessage("payload contains an unpaired surrogate") from None
    except UnicodeDecodeError as error:
        raise InvalidMessage(f"payload isn't UTF-8 at byte {error.start}") from None
    except json.JSONDecodeError as error:
        raise InvalidMessage(f"payload isn't valid JSON: {error}") from None
    except RecursionError:
        raise InvalidMessage(TOO_DEEP) from None


def _within_limit(document: bytes) -> bytes:
    if len(document) > MAX_BYTES:
        raise InvalidMessage(TOO_LARGE)
    return document


def _canonical(document: bytes, volatile: Paths) -> bytes:
    value = _decode_canonical(document.decode())
    if document.count(b"[") + document.count(b"{") > MAX_DEPTH:
        PlainJson(value)
    if volatile:
        _encode(value)  # What is left out is still stored, so it must be valid too.
        leave_out(value, volatile)
    return _encode_sorted(value)


def _integer(text: str) -> int | msgspec.Raw:
    if len(text) <= 20:
        return int(text)
    if len(text.lstrip("-")) > MAX_DIGITS:
        raise InvalidMessage(f"payload has a number of more than {MAX_DIGITS} digits")
    return _exact(text)


def _real(text: str) -> int | msgspec.Raw:
    if len(text) > MAX_DIGITS:
        raise InvalidMessage(f"payload has a number of more than {MAX_DIGITS} digits")
    if math.isinf(float(text)):
        raise InvalidMessage("payload has a number so large that it would be read as Infinity")
    return _exact(text)


def _exact(text: str) -> int | msgspec.Raw:
    """One spelling for each value, with no rounding: a short integer, or digits and an exponent."""
    mantissa, _, exponent = text.lower().partition("e")
    whole, _, fraction = mantissa.partition(".")
    digits = (whole + fraction).rstrip("0")
    if digits in ("", "-"):
        return 0
    significand, power = int(digits), int(exponent or 0) + len(whole) - len(digits)
    if 0 <= power <= 21 and abs(number := significand * int(10**power)) < LONG_INTEGER:
        return number
    return msgspec.Raw(b"%de%d" % (significand, power))


def _constant(text: str) -> NoReturn:
    raise InvalidMessage(f"payload contains {text}, which JSON can't hold")


_decode_canonical = json.JSONDecoder(
    parse_int=_integer, parse_float=_real, parse_constant=_constant
).decode
