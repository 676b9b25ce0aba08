"""Turns stored values into text that shows what they hold."""

import html
import json
import re
from datetime import UTC, datetime

SHOWN_CHARACTERS = 50_000

# Controls, and what hides or reorders text. Joiners stay, since scripts and emoji need them.
_INVISIBLE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\xad\u061c\u180e\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f"
    r"\ufeff\ufff9-\ufffb\U000e0000-\U000e007f]"
)
_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[{\[]\s*[}\]]|[{}\[\],:]|[^"{}\[\],:\s]+')
_UNITS = (("d", 86400), ("h", 3600), ("min", 60))


def escaped(value: bytes) -> str:
    """Every expression in our templates passes through this."""
    return html.escape(_INVISIBLE.sub(lambda it: json.dumps(it[0])[1:-1], value.decode()))


def indented(document: str) -> str:
    """Lays JSON out without parsing its values, and stops once there is more than can be shown."""
    parts: list[str] = []
    depth = size = 0
    for match in _JSON_TOKEN.finditer(document):
        token = match[0]
        depth += (token in ("{", "[")) - (token in ("}", "]"))
        line = "\n" + "  " * depth
        if token in ("{", "[", ","):
            token += line
        elif token in ("}", "]"):
            token = line + token
        parts.append(": " if token == ":" else token)
        if (size := size + len(parts[-1])) > SHOWN_CHARACTERS:
            break
    return "".join(parts)


def brief(value: str | None, limit: int = 120) -> str:
    value = value or ""
    return value if len(value) <= limit else value[:limit] + "…"


def number(value: float) -> str:
    return f"{value:,.1f}".removesuffix(".0") if value >= 1 else f"{value:.2g}"


def duration(seconds: float) -> str:
    unit, size = next((it for it in _UNITS if seconds >= 2 * it[1]), ("s", 1))
    return f"{seconds / size:,.0f} {unit}"


def moment(at: datetime | None) -> str:
    return f"{at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC" if at else ""
