"""Which destinations each type of event goes to."""

from collections.abc import Mapping, Sequence

from inbox_core.content.names import checked
from inbox_core.content.patterns import checked_pattern, patterns_matching
from inbox_core.errors import InvalidMessage, InvalidSetting
from inbox_core.outbox.destination import Destination, Target
from inbox_core.outbox.destinations.function import Function


class Routes:
    """An event goes once to each destination of every pattern that matches its type."""

    def __init__(self, routes: Mapping[str, Sequence[Target]]) -> None:
        if not isinstance(routes, Mapping):
            raise InvalidSetting("routes must map each type or pattern to a list of destinations")
        self.destinations: dict[str, Destination] = {}
        self._names: dict[str, list[str]] = {}
        for pattern, targets in routes.items():
            if not isinstance(targets, list | tuple):
                raise InvalidSetting(f"the route for {pattern!r} must be a list of destinations")
            self._names[checked_pattern(pattern)] = [self.add(target) for target in targets]

    def add(self, target: Target) -> str:
        if isinstance(target, type) or not (isinstance(target, Destination) or callable(target)):
            raise InvalidSetting(
                f"a destination is a function, or an object with name and publish: not {target!r}"
            )
        destination = target if isinstance(target, Destination) else Function(target)
        name = checked("a destination's name", destination.name, error=InvalidSetting)
        if self.destinations.setdefault(name, destination) != destination:
            raise InvalidSetting(f"two different destinations are named {name!r}: give one a name=")
        return name

    def names_for(self, type: str) -> list[str]:
        matches = [self._names[it] for it in patterns_matching(type) if it in self._names]
        if not matches:
            raise InvalidMessage(
                f"type {type!r} has no route: add one to the Outbox, even if it is an empty list"
            )
        return list(dict.fromkeys(name for names in matches for name in names))
