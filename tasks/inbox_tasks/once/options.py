"""Sorts the decorator's options into Celery's, the handler's, and those that can't work."""

from typing import Any

from inbox_core import InvalidSetting

# These shape the trip through the broker, which is as it was.
_FOR_CELERY = {
    "compression",
    "delivery_mode",
    "exchange",
    "expires",
    "priority",
    "queue",
    "routing_key",
    "serializer",
    "typing",
}
_FOR_HANDLER = {"consumer", "group", "max_attempts", "retry_base", "retry_max", "timeout"}
_ALREADY_SO = {
    "acks_late": True,
    "bind": False,
    "ignore_result": True,
    "reject_on_worker_lost": True,
    "retry_backoff": True,
    "retry_jitter": True,
}
_INSTEAD = {
    "acks_late": "it is always acknowledged after its call is stored",
    "autoretry_for": "every exception is retried; raise PermanentError for one that mustn't be",
    "base": "its hooks would run around the accept; decorate the function, or use inbox.observe",
    "bind": "ctx comes first in place of self, with ctx.message.id and ctx.attempt",
    "default_retry_delay": "use retry_base, or raise RetryLater(after)",
    "dont_autoretry_for": "raise PermanentError for what mustn't be retried",
    "ignore_result": "it has no result; write one through ctx.session",
    "max_retries": "use max_attempts, which counts the first attempt too",
    "pydantic": "validate the arguments in the function",
    "rate_limit": "give it a consumer, and use inbox.configure(consumer, rate=...)",
    "reject_on_worker_lost": "it always runs again when its worker is lost",
    "retry_backoff": "use retry_base",
    "retry_backoff_max": "use retry_max",
    "retry_jitter": "waits always have jitter",
    "retry_kwargs": "use max_attempts and retry_base",
    "soft_time_limit": "use timeout in the decorator",
    "time_limit": "use timeout in the decorator",
    "track_started": "inbox.admin has its status",
}


def sort_options(options: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns Celery's and the handler's."""
    for name, value in options.items():
        is_redundant = name in _ALREADY_SO and value is _ALREADY_SO[name]
        if name not in _FOR_CELERY | _FOR_HANDLER and not is_redundant:
            raise refusal(name)
    return (
        {name: options[name] for name in options.keys() & _FOR_CELERY},
        {name: options[name] for name in options.keys() & _FOR_HANDLER},
    )


def refusal(option: str) -> InvalidSetting:
    known = ", ".join(sorted({"name", *_FOR_CELERY, *_FOR_HANDLER}))
    reason = _INSTEAD.get(option, f"it has {known}")
    return InvalidSetting(f"a once task can't take {option}: {reason}")
