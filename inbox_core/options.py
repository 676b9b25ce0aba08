"""Checks for the durations and counts that callers give."""

from datetime import timedelta

from inbox_core.errors import InboxError, InvalidSetting

Duration = float | timedelta

# Far beyond real use, and well inside what a PostgreSQL timestamp can hold.
LONGEST = timedelta(days=36_500).total_seconds()
LARGEST_COUNT = 2**31 - 1


def seconds(
    name: str, value: object, *, least: float = 0, error: type[InboxError] = InvalidSetting
) -> float:
    """A duration in seconds, from a number or a `timedelta`."""
    number = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(number, bool) or not isinstance(number, int | float):
        raise error(f"{name} must be seconds or a timedelta, not {type(value).__name__}")
    if not least <= number <= LONGEST:
        raise error(f"{name} must be between {least:g} seconds and 100 years")
    return float(number)


def count(name: str, value: object, *, error: type[InboxError] = InvalidSetting) -> int:
    """A positive whole number that fits PostgreSQL's `integer`."""
    if isinstance(value, bool) or not isinstance(value, int) or not 1 <= value <= LARGEST_COUNT:
        raise error(f"{name} must be a whole number from 1 to {LARGEST_COUNT}")
    return int(value)
