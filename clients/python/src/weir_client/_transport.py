"""Posts over kept-alive connections, each body at most once."""

import asyncio
import os
import selectors
import socket
import ssl
import time
from collections import deque
from collections.abc import Callable
from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import NamedTuple, TypeVar
from urllib.parse import urlsplit

_MAX_BODY_BYTES = 1 << 20
_MAX_CALLS = 64
_MAX_WAITS = 4096
# Well below the server's idle timeout, so that its close cannot cross a call.
_IDLE_SECONDS = 5

T = TypeVar("T")


class Reply(NamedTuple):
    """A call that got no reply has status 0."""

    status: int
    body: bytes
    headers: tuple[tuple[str, str], ...] = ()


class _Pool:
    """What a forked child must not share with its parent."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.threads = ThreadPoolExecutor(_MAX_CALLS, thread_name_prefix="weir")
        # Calls that stand in line must not hold up those that free a slot.
        self.waits = ThreadPoolExecutor(_MAX_WAITS, thread_name_prefix="weir-wait")
        self.chores = ThreadPoolExecutor(_MAX_CALLS, thread_name_prefix="weir-chore")
        self.idle: deque[tuple[HTTPConnection, float]] = deque()

    def take(self) -> HTTPConnection | None:
        with suppress(IndexError), selectors.DefaultSelector() as selector:
            while True:
                connection, since = self.idle.pop()
                selector.register(connection.sock, selectors.EVENT_READ)
                # All there is to read from an idle connection is its end.
                if time.monotonic() - since < _IDLE_SECONDS and not selector.select(0):
                    return connection
                selector.unregister(connection.sock)
                connection.close()
        return None


class _Call:
    def __init__(self, path: str, body: bytes, timeout: float, wait: float) -> None:
        self.path, self.body, self.timeout, self.waits = path, body, timeout + wait, wait > 0
        self.connection: HTTPConnection | None = None
        self.abandoned = False

    def hang_up(self) -> None:
        """Leave the line, if the call stands in one. A reply that is on its way can still be read."""
        self.abandoned = True
        if self.waits and self.connection and (sock := self.connection.sock):
            with suppress(OSError):
                socket.socket.shutdown(sock, socket.SHUT_WR)  # An SSLSocket's own would drop its keys.


class Transport:
    """Calls run on threads: that keeps an event loop free, and lets one timeout cover name lookup too."""

    def __init__(
        self,
        url: str,
        headers: dict[str, str],
        timeout: float,
        tls: ssl.SSLContext | None,
        late: Callable[[Reply], object],
    ) -> None:
        """late gets each reply that comes after its caller has given up."""
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("url must start with http:// or https://")
        self._tls = (tls or ssl.create_default_context()) if parts.scheme == "https" else None
        self._address = parts.hostname, parts.port or (443 if self._tls else 80)
        self._base = parts.path.rstrip("/")
        self._headers = headers
        self._timeout = timeout
        self._late = late
        self._pool = _Pool()

    def post(self, path: str, body: bytes, wait: float = 0) -> Reply:
        call = _Call(path, body, self._timeout, wait)
        future = self._start(call)
        try:
            futures.wait([future], call.timeout)
        except BaseException:
            self._abandon(call, future)
            raise
        return future.result() if future.done() else self._abandon(call, future)

    async def apost(self, path: str, body: bytes, wait: float = 0) -> Reply:
        call = _Call(path, body, self._timeout, wait)
        future = self._start(call)
        try:
            await asyncio.wait([asyncio.wrap_future(future)], timeout=call.timeout)
        except BaseException:
            self._abandon(call, future)
            raise
        return future.result() if future.done() else self._abandon(call, future)

    def apart(self, chore: Callable[[], T]) -> Future[T]:
        """Run something that makes calls, where no cancellation reaches it."""
        return self._own_pool().chores.submit(chore)

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._pool.idle.pop()[0].close()

    def _own_pool(self) -> _Pool:
        if self._pool.pid != os.getpid():
            self._pool = _Pool()
        return self._pool

    def _start(self, call: _Call) -> Future[Reply]:
        pool = self._own_pool()
        return (pool.waits if call.waits else pool.threads).submit(self._exchange, call)

    def _abandon(self, call: _Call, future: Future[Reply]) -> Reply:
        if not future.cancel():
            call.hang_up()
            future.add_done_callback(lambda done: self.apart(lambda: self._late(done.result())))
        return Reply(0, f"no reply in {call.timeout} s".encode())

    def _connection(self, timeout: float) -> HTTPConnection:
        if self._tls:
            return HTTPSConnection(*self._address, timeout=timeout, context=self._tls)
        return HTTPConnection(*self._address, timeout=timeout)

    def _exchange(self, call: _Call) -> Reply:
        # The server hangs up on such a body, which would pass for an outage.
        if len(call.body) > _MAX_BODY_BYTES:
            return Reply(413, b"the call is too large")
        connection = None
        try:
            connection = call.connection = (None if call.waits else self._pool.take()) or self._connection(call.timeout)
            connection.request("POST", self._base + call.path, call.body, self._headers)
            if call.abandoned:
                call.hang_up()
            response = connection.getresponse()
            reply = Reply(response.status, response.read(), tuple(response.getheaders()))
        except (OSError, HTTPException) as error:
            if connection:
                connection.close()
            return Reply(0, repr(error).encode())
        if call.waits:
            connection.close()
        elif connection.sock:
            self._pool.idle.append((connection, time.monotonic()))
        return reply
