"""Senders that sign only the body, so that whoever has a copy can change its headers."""

import hashlib
from typing import ClassVar

from inbox_core.ingress.webhooks.provider import Provider, required
from inbox_core.ingress.webhooks.request import Headers
from inbox_core.ingress.webhooks.secrets import Secret


class BodySignedProvider(Provider):
    """The id is a digest of what is signed, unless `trust_ids` takes the sender's unsigned one."""

    id_header: ClassVar[str]
    other_headers: ClassVar[tuple[str, ...]]

    def __init__(self, secret: Secret, *, trust_ids: bool = False) -> None:
        super().__init__(secret)
        self._trusts_ids = trust_ids

    def id_of(self, headers: Headers, document: bytes, prefix: str = "") -> str:
        if self._trusts_ids:
            return required(headers, self.id_header)
        return prefix + hashlib.sha256(document).hexdigest()

    def kept(self, headers: Headers) -> Headers:
        return {it: headers[it] for it in (self.id_header, *self.other_headers) if it in headers}
