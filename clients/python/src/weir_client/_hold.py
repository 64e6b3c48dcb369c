"""Renews the tickets of one request or job while it runs, and finishes them together."""

import asyncio
import operator
import threading
import time
from typing import Self

from ._client import Answer, Client, Result
from ._decision import Decision

# A ticket with no lease is renewed every minute.
_NO_LEASE_MS = 180_000


class _Lease:
    """When to renew one ticket."""

    def __init__(self, decision: Decision, lost: threading.Event | asyncio.Event) -> None:
        self._seconds = (decision.lease_ms or _NO_LEASE_MS) / 1000
        self._expires = time.monotonic() + self._seconds
        self._enforced = any(o.get("concurrent") and o["mode"] == "enforce" for o in decision.rules)
        self._lost = lost
        self.pause = self._seconds / 3

    def lasts(self, began: float, answer: Answer) -> bool:
        """Take in the answer to a renewal, and say whether to go on."""
        now = time.monotonic()
        if answer == "done":
            self._expires, self.pause = began + self._seconds, self._seconds / 3
            return True
        self.pause = self._seconds / 10
        if answer == "unavailable" and self._expires - now > self.pause + 2 * (now - began):
            return True
        if self._enforced:
            self._lost.set()
        return False


class _Hold:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._tickets: list[str] = []
        self._costs: dict[str, int] = {}
        self._stated: int | None = None
        self._result: Result = {}
        self._ended = threading.Event()

    @property
    def holding(self) -> bool:
        """Whether there is a ticket to finish."""
        return bool(self._tickets)

    def set_cost(self, unit: str, amount: int) -> None:
        """Say what the work really cost in a unit."""
        self._costs[str(unit)] = operator.index(amount)

    def set_status(self, status: int) -> None:
        """Give count_on and clear_on a status in place of the response's."""
        self._stated = operator.index(status)

    def _end(self, status: int | None, aborted: bool) -> None:
        if not self._ended.is_set():
            self._result = {"status": status if self._stated is None else self._stated, "aborted": aborted}
            self._ended.set()

    def _settle(self) -> None:
        while True:
            try:
                ticket = self._tickets.pop()
            except IndexError:
                return
            # A wrong cost or status must not keep the slot.
            result: Result = {**self._result, "cost": dict(self._costs)}
            if self._client.finish(ticket, **result) == "invalid":
                self._client.finish(ticket)


class Hold(_Hold):
    """Keeps decisions' tickets until finish, or the end of a with block."""

    def __init__(self, client: Client, *decisions: Decision) -> None:
        super().__init__(client)
        self.lost = threading.Event()
        """Set when a slot may have gone to somebody else, so that the work should stop."""
        for decision in decisions:
            self.keep(decision)

    def keep(self, decision: Decision) -> None:
        """Add a decision's ticket, if it has one. After finish, it is finished at once."""
        if not decision.ticket:
            return
        self._tickets.append(decision.ticket)
        if self._ended.is_set():
            return self._settle()
        threading.Thread(target=self._renew, args=(decision.ticket, _Lease(decision, self.lost)), daemon=True).start()

    def finish(self, status: int | None = None, *, aborted: bool = False) -> None:
        """Finish the tickets, once."""
        self._end(status, aborted)
        self._settle()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self.finish(500 if kind else 200, aborted=bool(kind))

    def _renew(self, ticket: str, lease: _Lease) -> None:
        while not self._ended.wait(lease.pause):
            began, answer = time.monotonic(), self._client.renew(ticket)
            if self._ended.is_set() or not lease.lasts(began, answer):
                return


class AsyncHold(_Hold):
    """Hold, for asyncio."""

    def __init__(self, client: Client, *decisions: Decision) -> None:
        super().__init__(client)
        self.lost = asyncio.Event()
        """See Hold.lost."""
        self._renewals: list[asyncio.Task[None]] = []
        for decision in decisions:
            self.keep(decision)

    def keep(self, decision: Decision) -> None:
        """See Hold.keep."""
        if not decision.ticket:
            return
        self._tickets.append(decision.ticket)
        if self._ended.is_set():
            self._settle_apart()
        else:
            self._renewals.append(asyncio.create_task(self._renew(decision.ticket, _Lease(decision, self.lost))))

    async def finish(self, status: int | None = None, *, aborted: bool = False) -> None:
        """Finish the tickets, once, even if the task is cancelled."""
        self._end(status, aborted)
        for renewal in self._renewals:
            renewal.cancel()
        if self._tickets:
            await asyncio.shield(self._settle_apart())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, *_: object) -> None:
        await self.finish(500 if kind else 200, aborted=bool(kind))

    def _settle_apart(self) -> asyncio.Future[None]:
        return asyncio.wrap_future(self._client._transport.apart(self._settle))

    async def _renew(self, ticket: str, lease: _Lease) -> None:
        while True:
            await asyncio.sleep(lease.pause)
            if not lease.lasts(time.monotonic(), await self._client.arenew(ticket)):
                return
