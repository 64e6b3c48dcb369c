"""WSGI middleware."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import KW_ONLY, dataclass
from http.client import responses
from typing import Any
from urllib.parse import quote
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from ._client import Attributes, Client, Identity
from ._decision import Decision, missing_headers
from ._gate import KEY, UNIX_PEER, Gate, abandon, describe

Hook = Callable[[WSGIEnvironment], Attributes | None]


@dataclass(eq=False)
class WSGIMiddleware:
    """Judges each request, and leaves its Gate in environ["weir.gate"]."""

    app: WSGIApplication
    client: Client
    _: KW_ONLY
    attributes: Hook | None = None
    """Attributes that the server cannot read from the request."""
    authenticate: Hook | None = None
    """Whom the application's own authenticator finds."""
    refuse: Callable[[WSGIEnvironment, Decision], WSGIApplication | None] | None = None
    """Returns the response to a refused request, or None for the default."""

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        gate = environ[KEY] = self._open(environ)
        decision = gate.decision

        def start(status: str, headers: list[tuple[str, str]], exc_info: Any = None) -> Callable[[bytes], object]:
            added = missing_headers(decision, (name for name, _ in headers))
            return start_response(status, [*headers, *added], exc_info)

        if decision.allowed:
            return _Response(gate, start).run(self.app, environ)
        if self.refuse and (response := self.refuse(environ, decision)) is not None:
            return response(environ, start)
        body, status, headers = decision.refusal()
        start_response(f"{status} {responses.get(status, 'Refused')}", list(headers.items()))
        return [] if environ["REQUEST_METHOD"] == "HEAD" else [body]

    def _open(self, environ: WSGIEnvironment) -> Gate:
        request = _describe(environ)
        try:
            identity: Identity = {
                "request": request,
                "attributes": self.attributes(environ) if self.attributes else None,
                "authenticated": self.authenticate(environ) if self.authenticate else None,
            }
            decision = self.client.check(**identity)
        except BaseException:
            _strip(environ, abandon(self.client, request))
            raise
        _strip(environ, decision.strip)
        return Gate(decision, self.client, identity)


class _Response:
    """Runs an admitted request and stands for its body, so as to finish it however it ends."""

    def __init__(self, gate: Gate, start_response: StartResponse) -> None:
        self._gate, self._start_response = gate, start_response
        self._status: int | None = None
        self._body: Iterable[bytes] = ()

    def run(self, app: WSGIApplication, environ: WSGIEnvironment) -> Iterable[bytes]:
        try:
            if self._gate.decision.delay_ms:
                time.sleep(self._gate.decision.delay_ms / 1000)
            self._body = app(environ, self._start)
        except BaseException:
            self._gate.finish(500, aborted=True)
            raise
        # A server treats these bodies specially, and they run none of the application's code.
        if isinstance(self._body, list | tuple) or (
            type(self._body) is environ.get("wsgi.file_wrapper") and not self._gate.holding
        ):
            self._finish()
            return self._body
        return self

    def __iter__(self) -> Iterator[bytes]:
        try:
            for chunk in self._body:  # noqa: UP028 - yield from would close the body a second time.
                yield chunk
        except Exception:
            self._gate.finish(500, aborted=True)
            raise

    def close(self) -> None:
        try:
            if close := getattr(self._body, "close", None):
                close()
        finally:
            self._finish()

    def _start(self, status: str, headers: list[tuple[str, str]], exc_info: Any = None) -> Callable[[bytes], object]:
        write = self._start_response(status, headers, exc_info)
        self._status = int(status[:3])
        return write

    def _finish(self) -> None:
        self._gate.finish(self._status or 500, aborted=self._status is None)


def _strip(environ: WSGIEnvironment, names: Iterable[str]) -> None:
    for name in names:
        environ.pop("HTTP_" + name.upper().replace("-", "_"), None)


def _describe(environ: WSGIEnvironment) -> dict[str, Any]:
    # ProxyFix overwrites the peer and the host with what the client's headers claim.
    sent = {**environ, **environ.get("werkzeug.proxy_fix.orig", {})}
    uri = sent.get("RAW_URI") or sent.get("REQUEST_URI")
    if not uri:
        path = (sent.get("SCRIPT_NAME") or "") + sent.get("PATH_INFO", "")
        uri = f"{quote(path, encoding='latin1')}?{sent.get('QUERY_STRING', '')}"
    lines = (
        (name.removeprefix("HTTP_").replace("_", "-"), value)
        for name, value in sent.items()
        if value and (name.startswith("HTTP_") or name in ("CONTENT_TYPE", "CONTENT_LENGTH"))
    )
    return describe(sent["REQUEST_METHOD"], uri, sent.get("REMOTE_ADDR") or UNIX_PEER, lines)
