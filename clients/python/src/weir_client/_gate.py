"""What the ASGI and WSGI middleware share: a request's description, and calls under its identity."""

import asyncio
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ._client import Attributes, Check, Client, Identity
from ._decision import Decision
from ._hold import AsyncHold, Hold

KEY = "weir.gate"
UNIX_PEER = "127.0.0.1"
# Clients that hang up to hide their address share one that nobody trusts.
UNKNOWN_PEER = "0.0.0.0"

Cost = int | Mapping[str, int] | None


def describe(method: str, uri: str, peer: str, lines: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """The raw request of the HTTP API. Each character stands for one byte."""
    headers: dict[str, list[str]] = {}
    for name, value in lines:
        headers.setdefault(name, []).append(value)
    return {"encoding": "latin1", "method": method, "uri": uri, "peer": peer, "headers": headers}


def abandon(client: Client, request: dict[str, Any]) -> Sequence[str]:
    """Name what to strip from a request whose check has raised, and empty it: error trackers read frames' locals."""
    names = client.bypass_headers(request["headers"])
    request.clear()
    return names


def _action(
    identity: Identity, action: str, attributes: Attributes | None, cost: Cost, peek: bool, wait: float
) -> Check:
    merged = {**(identity.get("attributes") or {}), **(attributes or {})}
    check: Check = {"action": action, "cost": cost, "peek": peek, "wait": wait, "attributes": merged}
    check["authenticated"], check["request"] = identity.get("authenticated"), identity.get("request")
    return check


class Gate(Hold):
    """One request's decision, what it holds, and further calls under its identity: environ["weir.gate"]."""

    def __init__(self, decision: Decision, client: Client, identity: Identity) -> None:
        super().__init__(client, decision)
        self.decision, self._identity = decision, identity

    def check(
        self,
        action: str,
        *,
        attributes: Attributes | None = None,
        cost: Cost = None,
        peek: bool = False,
        wait: float = 0,
    ) -> Decision:
        """Judge a named action, and wait out its delay. What it holds is finished with the request."""
        decision = self._client.check(**_action(self._identity, action, attributes, cost, peek, wait))
        self.keep(decision)
        if decision.delay_ms and not peek:
            time.sleep(decision.delay_ms / 1000)
        return decision

    def report(self, authenticated: Attributes) -> None:
        """Tell the server whom the application authenticated. Later checks use that identity."""
        self._identity["authenticated"] = authenticated
        self._client.report(**self._identity)


class AsyncGate(AsyncHold):
    """Gate, for asyncio: scope["weir.gate"]."""

    def __init__(self, decision: Decision, client: Client, identity: Identity) -> None:
        super().__init__(client, decision)
        self.decision, self._identity = decision, identity

    async def check(
        self,
        action: str,
        *,
        attributes: Attributes | None = None,
        cost: Cost = None,
        peek: bool = False,
        wait: float = 0,
    ) -> Decision:
        """See Gate.check."""
        decision = await self._client.acheck(**_action(self._identity, action, attributes, cost, peek, wait))
        self.keep(decision)
        if decision.delay_ms and not peek:
            await asyncio.sleep(decision.delay_ms / 1000)
        return decision

    async def report(self, authenticated: Attributes) -> None:
        """See Gate.report."""
        self._identity["authenticated"] = authenticated
        await self._client.areport(**self._identity)
