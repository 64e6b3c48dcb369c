"""What the ASGI and WSGI middleware share: a request's description, and calls under its identity."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from ._client import Attributes, Check, Client, Identity
from ._decision import Decision

KEY = "weir.gate"
UNIX_PEER = "127.0.0.1"
# Clients that hang up to hide their address share one that nobody trusts.
UNKNOWN_PEER = "0.0.0.0"

Cost = int | Mapping[str, int] | None


def describe(method: str, uri: str, peer: str, lines: Iterable[tuple[str, str]]) -> dict[str, object]:
    """The raw request of the HTTP API. Each character stands for one byte."""
    headers: dict[str, list[str]] = {}
    for name, value in lines:
        headers.setdefault(name, []).append(value)
    return {"encoding": "latin1", "method": method, "uri": uri, "peer": peer, "headers": headers}


@dataclass
class _Gate:
    decision: Decision
    _client: Client = field(repr=False)
    _identity: Identity = field(repr=False)

    def _action(self, action: str, attributes: Attributes | None, cost: Cost, peek: bool) -> Check:
        merged = {**(self._identity.get("attributes") or {}), **(attributes or {})}
        return {**self._identity, "attributes": merged, "action": action, "cost": cost, "peek": peek}


class Gate(_Gate):
    """One request's decision, and further calls under its identity: environ["weir.gate"]."""

    def check(
        self, action: str, *, attributes: Attributes | None = None, cost: Cost = None, peek: bool = False
    ) -> Decision:
        """Judge a named action, by the rules that list it."""
        return self._client.check(**self._action(action, attributes, cost, peek))

    def report(self, authenticated: Attributes) -> None:
        """Tell the server whom the application authenticated. Later checks use that identity."""
        self._identity["authenticated"] = authenticated
        self._client.report(**self._identity)


class AsyncGate(_Gate):
    """Gate, for asyncio: scope["weir.gate"]."""

    async def check(
        self, action: str, *, attributes: Attributes | None = None, cost: Cost = None, peek: bool = False
    ) -> Decision:
        """See Gate.check."""
        return await self._client.acheck(**self._action(action, attributes, cost, peek))

    async def report(self, authenticated: Attributes) -> None:
        """See Gate.report."""
        self._identity["authenticated"] = authenticated
        await self._client.areport(**self._identity)
