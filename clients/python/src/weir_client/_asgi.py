"""ASGI middleware."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeVar
from urllib.parse import quote

from ._client import Attributes, Client, Identity
from ._decision import Decision, missing_headers
from ._gate import KEY, UNIX_PEER, UNKNOWN_PEER, AsyncGate, abandon, describe

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]
Hook = Callable[[Scope], Attributes | Awaitable[Attributes | None] | None]
T = TypeVar("T")

_STARTS = ("http.response.start", "websocket.accept", "websocket.http.response.start")
_HANDSHAKES = {"websocket.accept": 101, "websocket.close": 403}


@dataclass(eq=False)
class ASGIMiddleware:
    """Judges each request and WebSocket handshake, and leaves its AsyncGate in scope["weir.gate"].

    The hooks may be coroutine functions.
    """

    app: App
    client: Client
    _: KW_ONLY
    attributes: Hook | None = None
    """Attributes that the server cannot read from the request."""
    authenticate: Hook | None = None
    """Whom the application's own authenticator finds."""
    refuse: Callable[[Scope, Decision], App | Awaitable[App | None] | None] | None = None
    """Returns the response to a refused HTTP request, or None for the default."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] not in ("http", "websocket"):
            return await self.app(scope, receive, send)
        # Changed in place, since outer middleware reads what the router adds to the scope.
        gate = scope[KEY] = await self._open(scope, receive)
        decision = gate.decision

        async def send_with_headers(message: Message) -> None:
            if message["type"] in _STARTS:
                headers = list(message.get("headers") or ())
                added = missing_headers(decision, (name.decode("latin1") for name, _ in headers))
                message = {**message, "headers": headers + _encode(added)}
            await send(message)

        if decision.allowed:
            return await _run(self.app, gate, scope, receive, send_with_headers)
        if self.refuse and scope["type"] == "http":
            response = await _result(self.refuse(scope, decision))
            if response is not None:
                return await response(scope, receive, send_with_headers)
        await _refuse(scope, receive, send, decision)

    async def _open(self, scope: Scope, receive: Receive) -> AsyncGate:
        request = _describe(scope, receive)
        try:
            identity: Identity = {
                "request": request,
                "attributes": await _result(self.attributes(scope)) if self.attributes else None,
                "authenticated": await _result(self.authenticate(scope)) if self.authenticate else None,
            }
            decision = await self.client.acheck(**identity)
        except BaseException:
            _strip(scope, abandon(self.client, request))
            raise
        _strip(scope, decision.strip)
        return AsyncGate(decision, self.client, identity)


async def _run(app: App, gate: AsyncGate, scope: Scope, receive: Receive, send: Send) -> None:
    """Run an admitted request, and finish it however it ends."""
    status: int | None = None
    left = False

    async def watched_receive() -> Message:
        nonlocal left
        message = await receive()
        left = left or (status is None and message["type"].endswith(".disconnect"))
        return message

    async def watched_send(message: Message) -> None:
        nonlocal status
        status = status or message.get("status") or _HANDSHAKES.get(message["type"])
        await send(message)

    try:
        if gate.decision.delay_ms:
            await asyncio.sleep(gate.decision.delay_ms / 1000)
        await app(scope, watched_receive, watched_send)
    finally:
        await gate.finish(status or 500, aborted=left or status is None)


async def _result(value: T | Awaitable[T]) -> T:
    return await value if isinstance(value, Awaitable) else value


def _encode(headers: Iterable[tuple[str, str]]) -> list[tuple[bytes, bytes]]:
    return [(name.encode("latin1"), value.encode("latin1")) for name, value in headers]


async def _refuse(scope: Scope, receive: Receive, send: Send, decision: Decision) -> None:
    kind = "http.response"
    if scope["type"] == "websocket":
        kind = "websocket.http.response"
        await receive()
        if kind not in (scope.get("extensions") or {}):
            return await send({"type": "websocket.close"})
    body, status, headers = decision.refusal()
    await send({"type": f"{kind}.start", "status": status, "headers": _encode(headers.items())})
    await send({"type": f"{kind}.body", "body": body})


def _strip(scope: Scope, names: Iterable[str]) -> None:
    if hidden := {name.lower().encode("latin1") for name in names}:
        scope["headers"] = [line for line in scope["headers"] if line[0].lower() not in hidden]


def _describe(scope: Scope, receive: Receive) -> dict[str, Any]:
    path = scope["raw_path"].decode("latin1") if scope.get("raw_path") else quote(scope["path"])
    uri = f"{path}?{scope.get('query_string', b'').decode('latin1')}"
    lines = ((name.decode("latin1"), value.decode("latin1")) for name, value in scope["headers"])
    return describe(scope.get("method", "GET"), uri, _peer(scope, receive), lines)


def _peer(scope: Scope, receive: Receive) -> str:
    if (server := scope.get("server")) and server[1] is None:
        return UNIX_PEER
    # By default Uvicorn overwrites scope["client"] from X-Forwarded-For. Its transport still knows the peer.
    transport = getattr(getattr(receive, "__self__", None), "transport", None)
    peer = transport.get_extra_info("peername") if transport else scope.get("client")
    host = str(peer[0]) if peer else ""
    # Starlette's test client gives a name, which the server would reject.
    return host if "." in host or ":" in host else UNKNOWN_PEER
