"""Prepares a once task's message in the worker's main process, before Celery acts on it."""

import json
from typing import Any

from celery.worker import strategy as strategies
from kombu.exceptions import DecodeError

from inbox_tasks.accept.opaque import HIDDEN

# The header of a message whose one argument is the body that Celery couldn't decode.
UNREADABLE = "inbox_unreadable"


def strategy(task: Any, app: Any, consumer: Any, **options: Any) -> Any:
    receive = strategies.default(task, app, consumer, **options)

    def receive_call(message: Any, decoded: Any, *args: Any, **kwargs: Any) -> Any:
        if decoded is None:
            # A sender with the plain task asks for a result, which would say SUCCESS too early.
            message.headers.update(ignore_result=True, argsrepr=HIDDEN, kwargsrepr="{}")
            if message.content_type == "application/json" and not message.errors:
                _keep_unreadable(message)
        return receive(message, decoded, *args, **kwargs)

    return receive_call


def _keep_unreadable(message: Any) -> None:
    """Celery would acknowledge it and drop it."""
    try:
        message.decode()
    except DecodeError:
        body = message.body
        text = body if isinstance(body, str) else bytes(body).decode(errors="surrogateescape")
        message.body = json.dumps([[text], {}, None])
        message.headers[UNREADABLE] = True
