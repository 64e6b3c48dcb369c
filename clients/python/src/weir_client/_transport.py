"""Posts over kept-alive connections, each body at most once."""

import asyncio
import os
import selectors
import ssl
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import NamedTuple
from urllib.parse import urlsplit

_MAX_BODY_BYTES = 1 << 20
_MAX_CALLS = 64
# Well below the server's idle timeout, so that its close cannot cross a call.
_IDLE_SECONDS = 5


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


class Transport:
    """Calls run on threads: that keeps an event loop free, and lets one timeout cover name lookup too."""

    def __init__(self, url: str, headers: dict[str, str], timeout: float, tls: ssl.SSLContext | None) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("url must start with http:// or https://")
        self._tls = (tls or ssl.create_default_context()) if parts.scheme == "https" else None
        self._address = parts.hostname, parts.port or (443 if self._tls else 80)
        self._base = parts.path.rstrip("/")
        self._headers = headers
        self._timeout = timeout
        self._pool = _Pool()

    def post(self, path: str, body: bytes) -> Reply:
        call = self._start(path, body)
        wait([call], self._timeout)
        return self._outcome(call)

    async def apost(self, path: str, body: bytes) -> Reply:
        call = self._start(path, body)
        await asyncio.wait([asyncio.wrap_future(call)], timeout=self._timeout)
        return self._outcome(call)

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._pool.idle.pop()[0].close()

    def _start(self, path: str, body: bytes) -> Future[Reply]:
        if self._pool.pid != os.getpid():
            self._pool = _Pool()
        return self._pool.threads.submit(self._exchange, path, body)

    def _outcome(self, call: Future[Reply]) -> Reply:
        if call.done():
            return call.result()
        call.cancel()
        return Reply(0, f"no reply in {self._timeout} s".encode())

    def _connection(self) -> HTTPConnection:
        if self._tls:
            return HTTPSConnection(*self._address, timeout=self._timeout, context=self._tls)
        return HTTPConnection(*self._address, timeout=self._timeout)

    def _exchange(self, path: str, body: bytes) -> Reply:
        # The server hangs up on such a body, which would pass for an outage.
        if len(body) > _MAX_BODY_BYTES:
            return Reply(413, b"the call is too large")
        connection = None
        try:
            connection = self._pool.take() or self._connection()
            connection.request("POST", self._base + path, body, self._headers)
            response = connection.getresponse()
            reply = Reply(response.status, response.read(), tuple(response.getheaders()))
        except (OSError, HTTPException) as error:
            if connection:
                connection.close()
            return Reply(0, repr(error).encode())
        if connection.sock:
            self._pool.idle.append((connection, time.monotonic()))
        return reply
