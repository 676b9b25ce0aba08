"""Who made a change, and why."""

import getpass
import os
from typing import NamedTuple

from inbox_core.content.names import checked
from inbox_core.errors import InvalidSetting

_MAX_REASON_BYTES = 2000


class By(NamedTuple):
    actor: str
    reason: str

    @classmethod
    def of(cls, actor: str | None, reason: str) -> "By":
        """With no actor, it is the operating system's user."""
        return cls(
            checked("actor", _user() if actor is None else actor, error=InvalidSetting),
            reason and checked("reason", reason, _MAX_REASON_BYTES, InvalidSetting),
        )


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # Containers often run under an id that has no name.
        return f"uid {os.getuid()}"
