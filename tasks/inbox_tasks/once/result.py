"""What `.delay()` returns: an id, and a refusal in place of a wait that would never end."""

from typing import Any, NoReturn

from celery.result import AsyncResult

from inbox_core import InvalidSetting


class NoResult(AsyncResult):  # type: ignore[misc]
    supports_native_join = False  # So that a group asks each member, not the backend.

    def get(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise InvalidSetting(
            "a once task has no result, since Celery is done with it before it runs: have it write"
            " one through ctx.session, or find its status in inbox.admin by message_id=result.id"
        )

    wait = _get_task_meta = get  # The last is behind `state`, `ready()` and the like.
