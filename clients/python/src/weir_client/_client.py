"""The calls of the HTTP API, and what to do when they fail."""

import json
import logging
import math
import ssl
import time
from collections.abc import Mapping
from typing import Literal, TypedDict, Unpack

from ._decision import Decision, parse
from ._transport import Reply, Transport

Attributes = Mapping[str, str | int | None]

_LOG_EVERY_SECONDS = 10
_log = logging.getLogger("weir")


class Identity(TypedDict, total=False):
    attributes: Attributes | None
    authenticated: Attributes | None
    request: Mapping[str, object] | None


class Check(Identity, total=False):
    action: str | None
    cost: int | Mapping[str, int] | None
    peek: bool


class ConfigurationError(Exception):
    """The token or the URL is wrong, so that no check can succeed."""


class Client:
    """A client of one Weir server. Threads, event loops and forked workers may share it.

    timeout bounds a whole call, in seconds. on_error is the verdict when the server gives none.
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:8080",
        *,
        token: str | None = None,
        timeout: float = 0.25,
        on_error: Literal["allow", "deny"] = "allow",
        tls: ssl.SSLContext | None = None,
    ) -> None:
        headers = {"Content-Type": "application/json"}
        if token := (token or "").removeprefix("\ufeff").strip():
            if not (token.isascii() and token.isprintable()):
                raise ValueError("token must be one line of ASCII")
            headers["Authorization"] = f"Bearer {token}"
        if not 0 < timeout < math.inf:
            raise ValueError("timeout must be a positive number")
        if on_error not in ("allow", "deny"):
            raise ValueError('on_error must be "allow" or "deny"')
        self._transport = Transport(url, headers, timeout, tls)
        self._outage_status = 200 if on_error == "allow" else 503
        self._quiet_until: dict[str, float] = {}

    def check(self, **check: Unpack[Check]) -> Decision:
        """Judge a request, and charge it if it is admitted."""
        return self._decision(self._transport.post("/v1/check", _encode(check)))

    async def acheck(self, **check: Unpack[Check]) -> Decision:
        """check, for asyncio."""
        return self._decision(await self._transport.apost("/v1/check", _encode(check)))

    def report(self, **identity: Unpack[Identity]) -> None:
        """Have the server compare authenticated with its own view of request. It spends nothing."""
        self._acknowledge(self._transport.post("/v1/identity", _encode(identity)))

    async def areport(self, **identity: Unpack[Identity]) -> None:
        """report, for asyncio."""
        self._acknowledge(await self._transport.apost("/v1/identity", _encode(identity)))

    def close(self) -> None:
        """Close the idle connections."""
        self._transport.close()

    def _decision(self, reply: Reply) -> Decision:
        decision = parse(reply)
        return self._failure(reply) if decision is None else decision

    def _acknowledge(self, reply: Reply) -> None:
        if reply.status != 204:
            self._failure(reply)

    def _failure(self, reply: Reply) -> Decision:
        status = reply.status
        cause = f"{status or 'failed'} {reply.body[:300].decode(errors='replace')!r}"
        if 300 <= status < 400 or status in (401, 403, 404, 405):
            raise ConfigurationError(f"weir: check the token and the URL: {cause}")
        # What a client can provoke must never earn it the outage's verdict.
        if 400 <= status < 500 and status not in (408, 429):
            decision = Decision(False, status, "invalid")
        else:
            decision = Decision(self._outage_status == 200, self._outage_status, "unavailable", degraded=True)
        now = time.monotonic()
        if now >= self._quiet_until.get(decision.reason, now):
            self._quiet_until[decision.reason] = now + _LOG_EVERY_SECONDS
            _log.error("weir: %s: %s", decision.reason, cause)
        return decision


def _encode(call: Identity) -> bytes:
    fields = {**call, "attributes": _texts(call.get("attributes")), "authenticated": _texts(call.get("authenticated"))}
    return json.dumps(fields, default=dict).encode()


def _texts(attributes: Attributes | None) -> dict[str, str] | None:
    if attributes is None:
        return None
    return {name: "" if value is None else str(value) for name, value in attributes.items()}
