"""The calls of the HTTP API, and what to do when they fail."""

import json
import logging
import math
import ssl
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, TypedDict, Unpack

from ._decision import Decision, parse
from ._transport import Reply, Transport

Attributes = Mapping[str, str | int | None]
Answer = Literal["done", "gone", "invalid", "unavailable"]
"""What came of presenting a ticket. It is gone if it is unknown, has expired, is settled or has lost its slot."""

_ANSWERS: dict[int, Answer] = {204: "done", 409: "gone", 410: "gone", 400: "invalid", 413: "invalid"}
_MAX_WAIT_SECONDS = 86_400
_LOG_EVERY_SECONDS = 10
_log = logging.getLogger("weir")


class Identity(TypedDict, total=False):
    attributes: Attributes | None
    authenticated: Attributes | None
    request: Mapping[str, Any] | None


class Check(Identity, total=False):
    action: str | None
    cost: int | Mapping[str, int] | None
    peek: bool
    wait: float
    """How long to stand in line for a slot, in seconds."""
    holder: str | None
    finish: Literal["ticket", "never"]


class Result(TypedDict, total=False):
    status: int | None
    cost: int | Mapping[str, int] | None
    aborted: bool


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
        self._transport = Transport(url, headers, timeout, tls, self._give_back)
        self._outage_status = 200 if on_error == "allow" else 503
        self._quiet_until: dict[str, float] = {}
        # The bypass headers that the last verdict named.
        self._bypass: Sequence[str] | None = None

    def check(self, **check: Unpack[Check]) -> Decision:
        """Judge a request, and charge it if it is admitted. A ticket in the decision has to be finished."""
        wait = _wait(check)
        return self._decision(check, self._transport.post("/v1/check", _encode(check, wait), wait), wait)

    async def acheck(self, **check: Unpack[Check]) -> Decision:
        """check, for asyncio."""
        wait = _wait(check)
        return self._decision(check, await self._transport.apost("/v1/check", _encode(check, wait), wait), wait)

    def finish(self, ticket: str, **result: Unpack[Result]) -> Answer:
        """Settle a ticket, once."""
        return self._answer(self._transport.post("/v1/finish", _dump({**result, "ticket": ticket})))

    async def afinish(self, ticket: str, **result: Unpack[Result]) -> Answer:
        """finish, for asyncio."""
        return self._answer(await self._transport.apost("/v1/finish", _dump({**result, "ticket": ticket})))

    def renew(self, ticket: str) -> Answer:
        """Extend a ticket and its leases."""
        return self._answer(self._transport.post("/v1/renew", _dump({"ticket": ticket})))

    async def arenew(self, ticket: str) -> Answer:
        """renew, for asyncio."""
        return self._answer(await self._transport.apost("/v1/renew", _dump({"ticket": ticket})))

    def report(self, **identity: Unpack[Identity]) -> None:
        """Have the server compare authenticated with its own view of request. It spends nothing."""
        self._acknowledge(self._transport.post("/v1/identity", _encode(identity)))

    async def areport(self, **identity: Unpack[Identity]) -> None:
        """report, for asyncio."""
        self._acknowledge(await self._transport.apost("/v1/identity", _encode(identity)))

    def bypass_headers(self, names: Iterable[str]) -> Sequence[str]:
        """What to strip from a request that has these headers and gets no verdict."""
        # Before the first verdict, names are all there is to go by.
        return [name for name in names if "bypass" in name.lower()] if self._bypass is None else self._bypass

    def close(self) -> None:
        """Close the idle connections."""
        self._transport.close()

    def _give_back(self, reply: Reply) -> None:
        if (decision := parse(reply)) and decision.ticket:
            self.finish(decision.ticket)

    def _decision(self, check: Check, reply: Reply, wait: float) -> Decision:
        if (verdict := parse(reply)) is not None:
            self._bypass = verdict.strip
            return verdict
        strip = self.bypass_headers((check.get("request") or {}).get("headers") or ())
        # A job that waits has a hard cap, so silence never admits it.
        return replace(self._failure(reply, 503 if wait else self._outage_status), strip=strip)

    def _acknowledge(self, reply: Reply) -> None:
        if reply.status != 204:
            self._failure(reply, self._outage_status)

    def _answer(self, reply: Reply) -> Answer:
        answer = _ANSWERS.get(reply.status, "unavailable")
        if answer in ("invalid", "unavailable"):
            self._complain(answer, reply)
        return answer

    def _failure(self, reply: Reply, outage_status: int) -> Decision:
        status = reply.status
        if 300 <= status < 400 or status in (401, 403, 404, 405):
            raise ConfigurationError(f"weir: check the token and the URL: {_cause(reply)}")
        # What a client can provoke must never earn it the outage's verdict.
        if 400 <= status < 500 and status not in (408, 429):
            decision = Decision(False, status, "invalid")
        else:
            decision = Decision(outage_status == 200, outage_status, "unavailable", degraded=True)
        self._complain(decision.reason, reply)
        return decision

    def _complain(self, reason: str, reply: Reply) -> None:
        now = time.monotonic()
        if now >= self._quiet_until.get(reason, now):
            self._quiet_until[reason] = now + _LOG_EVERY_SECONDS
            _log.error("weir: %s: %s", reason, _cause(reply))


def _cause(reply: Reply) -> str:
    return f"{reply.status or 'failed'} {reply.body[:300].decode(errors='replace')!r}"


def _wait(check: Check) -> float:
    wait = check.pop("wait", 0) or 0
    if not 0 <= wait <= _MAX_WAIT_SECONDS:
        raise ValueError(f"wait must be from 0 to {_MAX_WAIT_SECONDS} seconds")
    return wait


def _encode(call: Identity, wait: float = 0) -> bytes:
    identity = {"attributes": _texts(call.get("attributes")), "authenticated": _texts(call.get("authenticated"))}
    return _dump({**call, **identity, "wait_ms": math.ceil(wait * 1000) or None})


def _dump(fields: Mapping[str, object]) -> bytes:
    return json.dumps(fields, default=dict).encode()


def _texts(attributes: Attributes | None) -> dict[str, str] | None:
    if attributes is None:
        return None
    return {name: "" if value is None else str(value) for name, value in attributes.items()}
