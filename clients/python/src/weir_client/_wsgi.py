"""WSGI middleware."""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from http.client import responses
from typing import Any
from urllib.parse import quote
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from ._client import Attributes, Client, Identity
from ._decision import Decision, missing_headers
from ._gate import KEY, UNIX_PEER, Gate, describe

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
        identity: Identity = {
            "request": _describe(environ),
            "attributes": self.attributes(environ) if self.attributes else None,
            "authenticated": self.authenticate(environ) if self.authenticate else None,
        }
        decision = self.client.check(**identity)
        environ[KEY] = Gate(decision, self.client, identity)
        for name in decision.strip:
            environ.pop("HTTP_" + name.upper().replace("-", "_"), None)

        def start(status: str, headers: list[tuple[str, str]], exc_info: Any = None) -> Callable[[bytes], object]:
            added = missing_headers(decision, (name for name, _ in headers))
            return start_response(status, [*headers, *added], exc_info)

        if decision.allowed:
            return self.app(environ, start)
        if self.refuse and (response := self.refuse(environ, decision)) is not None:
            return response(environ, start)
        body, status, headers = decision.refusal()
        start_response(f"{status} {responses.get(status, 'Refused')}", list(headers.items()))
        return [] if environ["REQUEST_METHOD"] == "HEAD" else [body]


def _describe(environ: WSGIEnvironment) -> dict[str, object]:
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
