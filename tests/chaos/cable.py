"""A loopback proxy that fails as a network does: it delays bytes or hangs up, and drops none."""

import socket
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

# Another fault may be keeping the client from sending what we wait for.
_PATIENCE = 15


class Cable:
    """Outlives the server's restarts."""

    def __init__(self, url):
        parts = urlsplit(url)
        self._target = (parts.hostname, parts.port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{parts.port}/", f":{self._listener.getsockname()[1]}/")
        self._sockets = set()
        self._is_cut = False
        self._flowing, self._caught = threading.Event(), threading.Event()
        self._flowing.set()
        self._awaited = None

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._hang_up(self._listener, *self._sockets)

    @contextmanager
    def cut(self):
        self._is_cut = True
        self._hang_up(*self._sockets)
        try:
            yield
        finally:
            self._is_cut = False

    @contextmanager
    def stalled(self, at=None, delivered=False):
        """From now, or from the next request that holds `at`, which may itself be `delivered`."""
        if at:
            self._caught.clear()
            self._awaited = at, delivered
            self._caught.wait(_PATIENCE)
            self._awaited = None
        self._flowing.clear()
        try:
            yield
        finally:
            self._flowing.set()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    if self._is_cut:
                        raise ConnectionRefusedError
                    server = socket.create_connection(self._target)
                except OSError:
                    self._hang_up(client)
                    continue
                self._sockets |= {client, server}
                for ends in (client, server, True), (server, client, False):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink, is_request):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                delivered = False
                if is_request and (awaited := self._awaited) and awaited[0] in data:
                    self._awaited, delivered = None, awaited[1]
                    self._flowing.clear()
                    self._caught.set()
                if not delivered and not self._flowing.is_set():
                    self._flowing.wait()
                sink.sendall(data)
        if not self._is_cut:
            self._flowing.wait()
        # Only this direction ends: the other may still hold bytes that were sent in time.
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)
        self._sockets.discard(source)

    def _hang_up(self, *ends):
        for end in ends:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()
