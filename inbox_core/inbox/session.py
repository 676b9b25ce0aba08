"""The application's own Session, made safe to hand to a handler."""

from collections.abc import Callable
from typing import Any, Self, cast

import sqlalchemy as sa
from sqlalchemy.orm import Session, sessionmaker

from inbox_core.errors import BrokenTransaction, InvalidSetting


class HandlerSession(Session):
    """Keeps the habits of ordinary code harmless. Only `really_commit` ends the transaction."""

    bind: sa.Connection
    is_nesting = False
    _has_written = False

    def commit(self) -> None:
        while (savepoint := self.get_nested_transaction()) is not None:
            savepoint.commit()
        self.flush()
        self._has_written = False
        if self.expire_on_commit:
            self.expire_all()

    def begin(self, nested: bool = False) -> Any:
        if not nested:
            return _Block(self)
        self.is_nesting = True
        try:
            savepoint = super().begin(nested=True)
            self.connection(bind_arguments={"bind": self.bind})  # Sets it now, not at first use.
        finally:
            self.is_nesting = False
        return savepoint

    def close(self) -> None:
        """Closing discards what isn't committed, and a part of the work can't be discarded."""
        if self._has_written or self.new or self.dirty or self.deleted:
            self._has_written = False
            self.bind.connection.close()
        self.expunge_all()

    reset = close

    def get_bind(self, *args: Any, **kwargs: Any) -> sa.Connection:
        """`binds=` and subclasses may choose an Engine, whose writes would commit on their own."""
        chosen = super().get_bind(*args, **kwargs)
        if chosen is not self.bind and _address(chosen) != _address(self.bind):
            raise BrokenTransaction(
                "the session chose another database, which can't commit with the message"
            )
        self._has_written |= not getattr(kwargs.get("clause"), "is_select", False)
        return self.bind

    def really_commit(self) -> None:
        self.connection()  # A session that has run nothing wouldn't pass the commit on.
        super().commit()

    def really_close(self) -> None:
        super().close()


class _Block:
    """`with session.begin():` inside the transaction that is already open."""

    def __init__(self, session: HandlerSession) -> None:
        self.session = session
        self.commit = session.commit
        self.rollback = session.rollback

    def __enter__(self) -> Self:
        return self

    def __exit__(self, type_: object, *_: object) -> None:
        (self.commit if type_ is None else self.rollback)()


def session_factory(maker: sessionmaker[Any] | None) -> Callable[[sa.Connection], HandlerSession]:
    """Sessions with the class, options and listeners of the application's sessionmaker."""
    if maker is None:
        maker = sessionmaker()
    if not isinstance(maker, sessionmaker) or not issubclass(maker.class_, Session):
        raise InvalidSetting(f"session must be a sessionmaker, not {type(maker).__name__}")
    made = cast(type[HandlerSession], type("Session", (HandlerSession, maker.class_), {}))

    def make(connection: sa.Connection) -> HandlerSession:
        options: dict[str, Any] = {**maker.kw, "bind": connection, "autobegin": True}
        options["join_transaction_mode"] = "control_fully"
        return made(**options)

    return make


def _address(bind: sa.Engine | sa.Connection) -> tuple[object, ...]:
    url = bind.engine.url
    return url.host, url.port or 5432, url.database, url.query.get("host")
