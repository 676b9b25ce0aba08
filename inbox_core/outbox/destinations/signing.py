"""Standard Webhooks signatures, for sending and for receiving."""

import base64
import hmac
from contextlib import suppress

from inbox_core.errors import InvalidSetting


def signing_key(secret: object) -> bytes:
    with suppress(ValueError):
        if isinstance(secret, str):
            encoded = secret.strip().removeprefix("whsec_")
            if key := base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True):
                return key
    raise InvalidSetting("a webhook's secret must be whsec_ followed by a key in base64")


def signature(key: bytes, id: str, timestamp: str, body: bytes) -> str:
    content = f"{id}.{timestamp}.".encode(errors="surrogatepass") + body
    return f"v1,{base64.b64encode(hmac.digest(key, content, 'sha256')).decode()}"
