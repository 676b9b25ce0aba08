"""The seam for distributed tracing. It does nothing until an integration replaces `current`."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Literal

Step = Literal["accept", "handle", "publish"]


class Tracing:
    is_on = False

    def headers(self) -> Mapping[str, str]:
        """Headers that tie a new message or event to the current trace."""
        return {}

    def span(
        self, step: Step, name: str, type: str, carriers: Sequence[Mapping[str, str]]
    ) -> AbstractContextManager[object]:
        """Surrounds one step for the messages or events whose headers are `carriers`."""
        return nullcontext()


current = Tracing()
