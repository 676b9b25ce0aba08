"""Shopify, whose topic `orders/paid` becomes the type `orders.paid`."""

import base64
import hmac

from inbox_core.ingress.webhooks.presets.body_signed import BodySignedProvider
from inbox_core.ingress.webhooks.provider import Incoming, is_among, required
from inbox_core.ingress.webhooks.request import Headers


class Shopify(BodySignedProvider):
    source = "shopify"
    may_block = False
    id_header = "x-shopify-webhook-id"
    other_headers = (
        "x-shopify-api-version",
        "x-shopify-event-id",
        "x-shopify-shop-domain",
        "x-shopify-triggered-at",
    )

    def is_signed(self, key: bytes, headers: Headers, body: bytes) -> bool:
        expected = base64.b64encode(hmac.digest(key, body, "sha256")).decode()
        return is_among(expected, [headers.get("x-shopify-hmac-sha256", "")])

    def read(self, headers: Headers, body: bytes) -> Incoming:
        type = required(headers, "x-shopify-topic").replace("/", ".")
        # The body is the resource, so `orders/create` and `orders/paid` can have the same one.
        id = self.id_of(headers, body, prefix=f"{type}:")
        return Incoming(id, type, body, headers=self.kept(headers))
