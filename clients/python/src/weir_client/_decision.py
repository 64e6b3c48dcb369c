"""The server's verdict, and its form as an HTTP response."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ._transport import Reply

_TYPES = "https://iana.org/assignments/http-problem-types#"
_QUOTA = _TYPES + "quota-exceeded", "Quota Exceeded"
_CAPACITY = _TYPES + "temporary-reduced-capacity", "Temporary Reduced Capacity"
_ABNORMAL = _TYPES + "abnormal-usage-detected", "Abnormal Usage Detected"
_PROBLEMS = {
    "blocked": _ABNORMAL,
    "banned": _ABNORMAL,
    "duplicate": ("about:blank", "Conflict"),
    "store_error": _CAPACITY,
    "unavailable": _CAPACITY,
    "invalid": ("about:blank", "Invalid Request"),
}


@dataclass(frozen=True)
class Decision:
    """A verdict. It is true if the request is admitted."""

    allowed: bool
    status: int
    """The status to refuse with, or 200."""
    reason: str
    """The server's reason, or "invalid" or "unavailable"."""
    degraded: bool = False
    """The verdict does not rest on the true tally."""
    rule: str | None = None
    retry_after_ms: int | None = None
    delay_ms: int = 0
    """How long to hold an admitted request, which is past a soft limit."""
    ticket: str | None = field(default=None, repr=False)
    """Stands for what the request holds, until it is finished."""
    lease_ms: int | None = None
    """How long its slots last unless they are renewed."""
    rules: Sequence[Mapping[str, Any]] = ()
    """Each limit's part, as the server wrote it."""
    strip: Sequence[str] = ()
    """The request headers that the application must not see."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """The headers for the response, named in lower case."""

    def __bool__(self) -> bool:
        return self.allowed

    def refusal(self) -> tuple[bytes, int, dict[str, str]]:
        """Body, status and headers of an RFC 9457 problem, in the order that Flask and Starlette take them."""
        kind, title = _PROBLEMS.get(self.reason, _QUOTA)
        over = [o["name"] for o in self.rules if o["over"] and o["mode"] == "enforce"]
        violated = list(dict.fromkeys([self.rule, *over] if self.rule else over))
        body = json.dumps({"type": kind, "title": title, "status": self.status, "violated-policies": violated}).encode()
        headers = {**self.headers, "content-type": "application/problem+json", "content-length": str(len(body))}
        return body, self.status, headers


def parse(reply: Reply) -> Decision | None:
    """The decision in a reply, if it holds one."""
    try:
        fields = json.loads(reply.body)
    except ValueError:
        return None
    if not isinstance(fields, dict) or not isinstance(fields.get("allowed"), bool):
        return None
    known = (
        "allowed",
        "reason",
        "degraded",
        "rule",
        "retry_after_ms",
        "delay_ms",
        "ticket",
        "lease_ms",
        "rules",
        "strip",
    )
    headers = {
        name.lower(): value
        for name, value in reply.headers
        if name.lower().startswith(("ratelimit", "x-ratelimit", "retry-after"))
    }
    return Decision(status=reply.status, headers=headers, **{name: fields[name] for name in known if name in fields})


def missing_headers(decision: Decision, present: Iterable[str]) -> list[tuple[str, str]]:
    """The headers to add to a response. Its own win, as they may be those of a named action."""
    names = {name.lower() for name in present}
    return [(name, value) for name, value in decision.headers.items() if name not in names]
