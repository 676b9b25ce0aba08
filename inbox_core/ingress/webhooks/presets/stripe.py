"""Stripe, which signs the time and the body. The id and the type are in the body."""

import hmac

import msgspec

from inbox_core.ingress.webhooks.provider import Incoming, TimedProvider, decoded, is_among
from inbox_core.ingress.webhooks.request import Headers


class _Event(msgspec.Struct):
    id: str
    type: str


class Stripe(TimedProvider):
    source = "stripe"
    volatile = ("pending_webhooks",)
    may_block = False

    def is_signed(self, key: bytes, headers: Headers, body: bytes) -> bool:
        items = [it.strip().partition("=") for it in headers.get("stripe-signature", "").split(",")]
        timestamp = next((value for name, _, value in items if name == "t"), "")
        return self.is_recent(timestamp) and is_among(
            hmac.digest(key, f"{timestamp}.".encode() + body, "sha256").hex(),
            (value for name, _, value in items if name == "v1"),
        )

    def read(self, headers: Headers, body: bytes) -> Incoming:
        event = decoded(body, _Event)
        return Incoming(event.id, event.type, body)
