"""Publishes through kombu, and learns for each message whether the broker has it."""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

import amqp
import kombu

from inbox_core.errors import Unavailable
from inbox_core.outbox.destinations.confirms import TIMEOUT, ConfirmingProducer, Refused, Send

_REFUSALS = (amqp.ChannelError, amqp.FrameError, amqp.FrameSyntaxError)


def bounded(connection: kombu.Connection) -> kombu.Connection:
    """A copy whose reads and writes time out, and that leaves confirms to its owner."""
    names = {
        "amqp": ("read_timeout", "write_timeout"),
        "redis": ("socket_timeout", "socket_connect_timeout"),
    }.get(connection.transport.driver_type, ())
    options = dict.fromkeys(names, TIMEOUT) | connection.transport_options
    options.pop("confirm_publish", None)
    return connection.clone(transport_options=options)


def drop(connection: kombu.Connection) -> None:
    """A polite close would hang on a blocked broker. The next connect tries the next URL."""
    with suppress(Exception):
        connection.collect(socket_timeout=1)
    connection.maybe_switch_next()


class Publisher:
    """Keeps a connection for each thread. On AMQP, a whole batch shares one wait for confirms."""

    def __init__(self, connect: Callable[[], kombu.Connection]) -> None:
        self._connect = connect
        self._local = threading.local()

    def publish(self, sends: Sequence[Send]) -> list[BaseException | None]:
        """Each send's error, or None. `Unavailable` means that the message may still arrive."""
        if getattr(self._local, "pid", None) != os.getpid():
            self._local.connection = bounded(self._connect())
            self._local.pid, self._local.producer = os.getpid(), None
        connection, results = self._local.connection, dict[int, BaseException | None]()
        try:
            if self._local.producer is None:
                self._local.producer = ConfirmingProducer(connection)
            self._local.producer.pipeline(sends, results)
        except Exception as error:
            is_refusal = self._local.producer is not None and isinstance(error, _REFUSALS)
            self._local.producer = None
            drop(connection)
            if not is_refusal:
                outage = Unavailable(f"the broker is unavailable: {error!r}")
                return _rest(results, len(sends), lambda _: outage)
            if len(sends) == 1:
                return [Refused(str(error))]
            # One message closed the channel, and only sending each alone can tell which.
            return _rest(results, len(sends), lambda at: self.publish([sends[at]])[0])
        return _rest(results, len(sends), lambda _: None)


def _rest(
    known: dict[int, BaseException | None], count: int, find: Callable[[int], BaseException | None]
) -> list[BaseException | None]:
    results: list[BaseException | None] = []
    outage = None
    for at in range(count):
        results.append(known[at] if at in known else outage or find(at))
        if isinstance(results[-1], Unavailable):
            outage = results[-1]
    return results
