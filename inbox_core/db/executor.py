"""The seam between a statement and whatever runs it."""

from functools import cache
from typing import Any, NewType, Protocol

# SQL with `%s` for each parameter and `{schema}` for our schema.
Statement = NewType("Statement", str)
Row = tuple[Any, ...]


class Executor(Protocol):
    """Runs statements, each in a transaction of its own or all in a caller's."""

    def run(self, statement: Statement, *parameters: object) -> list[Row]: ...


@cache
def in_schema(statement: Statement, schema: str) -> str:
    return statement.replace("{schema}", f'"{schema}"')
