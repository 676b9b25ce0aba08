"""The limits on ids, keys and other names."""

from collections.abc import Mapping
from uuid import UUID

import msgspec

from inbox_core.errors import InboxError, InvalidMessage

# An identity's four parts must fit one B-tree entry, which holds about 2,700 bytes.
MAX_ID_BYTES = 512
MAX_NAME_BYTES = 255
MAX_HEADER_BYTES = 64 * 1024

Identifier = str | int | UUID


def as_text(value: object) -> object:
    """An `int` or a `UUID` means its text. Anything else is left for `checked` to judge."""
    if type(value) is str:
        return value
    if isinstance(value, UUID):
        return str(value)
    # Python refuses to print very long integers, and they are past every limit anyway.
    if isinstance(value, int) and not isinstance(value, bool) and value.bit_length() < 8192:
        return str(int(value))
    return value


def checked(
    field: str,
    value: object,
    limit: int = MAX_NAME_BYTES,
    error: type[InboxError] = InvalidMessage,
) -> str:
    """The value, if PostgreSQL can store it as a name."""
    if type(value) is str and 0 < len(value) <= limit and value.isascii() and "\0" not in value:
        return value
    if not isinstance(value, str):
        raise error(f"{field} must be text, not {type(value).__name__}")
    if not value:
        raise error(f"{field} is empty")
    try:
        too_long = len(value) > limit or (not value.isascii() and len(value.encode()) > limit)
    except UnicodeEncodeError:
        raise error(f"{field} contains an unpaired surrogate") from None
    if too_long:
        raise error(f"{field} is longer than {limit} bytes")
    if "\0" in value:
        raise error(f"{field} contains a NUL character")
    return value if type(value) is str else str.__str__(value)


def headers_document(headers: object) -> str | None:
    """Headers as a JSON object, or None if there are none."""
    if not isinstance(headers, Mapping):
        raise InvalidMessage(f"headers must be a mapping, not {type(headers).__name__}")
    if not headers:
        return None
    plain, room = {}, MAX_HEADER_BYTES
    for name, value in headers.items():
        name = checked("a name in headers", name)
        plain[name] = "" if value == "" else checked(f"headers[{name!r}]", value, MAX_HEADER_BYTES)
        room -= len(name.encode()) + len(plain[name].encode())
        if room < 0:
            raise InvalidMessage(f"headers are larger than {MAX_HEADER_BYTES} bytes")
    return msgspec.json.encode(plain).decode()
