"""One provider's webhooks into an inbox: headers and raw body in, a reply out."""

from collections.abc import Callable, Sequence

from inbox_core.content.names import Identifier, as_text, checked
from inbox_core.content.patterns import checked_pattern, patterns_matching
from inbox_core.content.values import MAX_BYTES
from inbox_core.content.volatile import field_paths
from inbox_core.errors import InvalidSetting
from inbox_core.inbox.entry import Entry, entry_for
from inbox_core.inbox.inbox import Inbox
from inbox_core.inbox.message import DEFAULT_CONSUMER, Message
from inbox_core.ingress.webhooks.provider import Incoming, Provider
from inbox_core.ingress.webhooks.reply import Reply, refusal, reply_to
from inbox_core.ingress.webhooks.request import AnyHeaders, Body, Headers, Stream, lower_case
from inbox_core.lifecycle.callables import check_callable
from inbox_core.options import count

Choice = Callable[[Incoming], Identifier | None]

# How long to wait for a held identity. Shopify, the least patient provider, hangs up after 5 s.
PATIENCE = 2.0
# The largest payload, and room for an envelope round it.
MAX_BODY = MAX_BYTES + 1024 * 1024


class Receiver:
    """Answers 2xx only for what is committed, or is of a type that isn't wanted."""

    def __init__(
        self,
        inbox: Inbox,
        provider: Provider,
        *,
        source: str | None = None,
        types: Sequence[str] = ("*",),
        consumers: Sequence[str] = (DEFAULT_CONSUMER,),
        tenant: Identifier | Choice | None = None,
        key: Choice | None = None,
        volatile: Sequence[str] = (),
        max_body: int = MAX_BODY,
    ) -> None:
        if not isinstance(inbox, Inbox) or not isinstance(provider, Provider):
            raise InvalidSetting("a Receiver needs an Inbox and a provider such as Stripe(secret)")
        self.inbox = inbox
        self.source = _name("source", provider.source if source is None else source)
        self.max_body = count("max_body", max_body)
        self._provider = provider
        self._types = set(map(checked_pattern, _distinct("types", types)))
        self._consumers = [_name("consumer", it) for it in _distinct("consumers", consumers)]
        field_paths(volatile, InvalidSetting)
        if volatile and provider.id_from_body:
            raise InvalidSetting("with id_from_body, a volatile field would change the id itself")
        self._volatile = (*provider.volatile, *volatile)
        if callable(tenant):
            check_callable(tenant, "incoming")
        elif tenant is not None:
            _name("tenant", as_text(tenant))
        if callable(key):
            check_callable(key, "incoming")
        elif key is not None:
            raise InvalidSetting("key must be a function that takes an Incoming")
        self._tenant, self._key = tenant, key
        functions = provider.secrets.look_up, tenant, key
        self.may_block = provider.may_block or any(map(callable, functions))

    def receive(self, headers: AnyHeaders, body: bytes | Stream, endpoint: str = "") -> Reply:
        """Give the body as a stream, and one that is too large is never read whole."""
        try:
            lowered = lower_case(headers)
            entries = self.entries(lowered, Body(lowered, self.max_body).read(body), endpoint)
            return reply_to(self.inbox.store(entries, PATIENCE), self.source)
        except Exception as error:
            return refusal(error, self.source)

    def entries(self, headers: Headers, body: bytes, endpoint: str) -> list[Entry]:
        """Verify a request, and make its message for each consumer."""
        self._provider.verify(endpoint, headers, body)
        incoming = self._provider.read(headers, body)
        incoming.endpoint = endpoint
        if self._types.isdisjoint(patterns_matching(checked("type", incoming.type))):
            return []
        tenant = self._tenant_of(incoming)
        key = incoming.key if self._key is None else self._key(incoming)
        return [
            entry_for(
                Message(
                    incoming.id,
                    self.source,
                    incoming.type,
                    incoming.document,
                    consumer=consumer,
                    tenant=tenant,
                    version=incoming.version,
                    key=key,
                    headers=incoming.headers,
                    volatile=self._volatile,
                )
            )
            for consumer in self._consumers
        ]

    def _tenant_of(self, incoming: Incoming) -> Identifier | None:
        if self._tenant is None:  # Or one endpoint's owner could use up another's ids.
            return incoming.endpoint or None
        return self._tenant(incoming) if callable(self._tenant) else self._tenant


def _name(option: str, value: object) -> str:
    return checked(option, value, error=InvalidSetting)


def _distinct(option: str, values: Sequence[str]) -> list[str]:
    if isinstance(values, str) or not values:
        raise InvalidSetting(f"{option} must be a list of at least one name")
    return list(dict.fromkeys(values))
