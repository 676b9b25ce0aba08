"""Makes other people's text fit for a terminal."""

import re
from collections.abc import Callable
from datetime import UTC, datetime

UNITS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}

_BEYOND_ASCII = re.compile(r"[^ -~]")
_CREDENTIALS = re.compile(
    r"""
      (?<=://) (?: [^\s/:@]*+ : (?!\d+/) \S{0,1000} | [^\s/]+ ) (?=@)
    | (?<=password=) (?: '[^']*' | [^\s&]+ )
    | (?<=host\ ') [^']* (?=@)  # An unescaped @ leaves the end of a password in the host's name.
    """,
    re.VERBOSE | re.IGNORECASE,
)


def redacted(text: str) -> str:
    return _CREDENTIALS.sub("***", text)


def escaped(text: str, spell: Callable[[str], str] = ascii) -> str:
    """Spells out control, bidi and invisible characters, line breaks among them."""
    if text.isprintable():
        return text
    return _BEYOND_ASCII.sub(lambda it: it[0] if it[0].isprintable() else spell(it[0])[1:-1], text)


def printable(value: object) -> str:
    """One line, with no credentials and nothing that a terminal would obey."""
    if isinstance(value, datetime):
        return f"{value.astimezone(UTC):%Y-%m-%d %H:%M:%S}Z"
    return "" if value is None else escaped(redacted(str(value)))


def brief(text: str | None, length: int = 80) -> str:
    # Redacted first, because a cut could remove the @ that marks a password.
    line = redacted(text or "").partition("\n")[0]
    return line if len(line) <= length else f"{line[:length]}..."


def span(seconds: float) -> str:
    unit = next((unit for unit, size in UNITS.items() if seconds >= 2 * size), "s")
    return f"{max(seconds, 0) // UNITS[unit]:.0f}{unit}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
