"""Runs botocore's adaptive retry mode on a clock that the Go tests set.

Each input line is "send CLIENT SECONDS" or
"answer CLIENT SECONDS CALL STATUS ATTEMPT", and gets two numbers:

    send    0 if a token was taken, or else the seconds until there is one; and 0
    answer  the seconds to wait before a retry (-1 for none), and the send rate
"""

import random
import sys
from types import SimpleNamespace
from typing import Any

from botocore.exceptions import CapacityNotAvailableError
from botocore.retries import adaptive, bucket, standard

SERVICE = SimpleNamespace(service_name="test", service_id=SimpleNamespace(hyphenize=lambda: "test"))
OPERATION = SimpleNamespace(
    name="Get",
    service_model=SERVICE,
    error_shapes=[],
    shape_for_error_code=lambda _: None,
)


class Client:
    """Stands where a botocore client does, and takes its retry handlers."""

    def __init__(self) -> None:
        self.handlers: dict[str, Any] = {}
        self.meta = SimpleNamespace(events=self, service_model=SERVICE)
        self.retries = standard.register_retry_handler(self)
        self.limiter = adaptive.register_retry_handler(self)
        self.bucket = self.limiter._token_bucket

    def register(self, event: str, handler: Any, **_: Any) -> None:
        self.handlers[event] = handler

    def send(self) -> float:
        try:
            if self.limiter._enabled:
                self.bucket.acquire(block=False)
        except CapacityNotAvailableError:
            return max(float(self.bucket._sleep_amount(1)), 1e-6)
        return 0

    def answer(self, status: int, attempt: int, context: dict[str, Any]) -> float:
        http = SimpleNamespace(status_code=status, headers={})
        parsed = {"Error": {"Code": "ThrottlingException"}} if status == 429 else {}
        event = {
            "response": (http, parsed),
            "attempts": attempt,
            "operation": OPERATION,
            "caught_exception": None,
            "request_dict": {"context": context},
        }
        delay = self.retries.needs_retry(**event)
        self.limiter.on_receiving_response(**event)
        if delay is None:
            self.handlers["after-call.test"](context=context, http_response=http)
            return -1
        return float(delay)


def main() -> None:
    random.seed(1)
    now = 0.0
    bucket.Clock.current_time = lambda _: now
    clients: dict[str, Client] = {}
    retrying: dict[tuple[str, str], dict[str, Any]] = {}
    for line in sys.stdin:
        verb, name, time, *rest = line.split()
        now = float(time)
        if name not in clients:
            clients[name] = Client()
        client = clients[name]
        if verb == "send":
            print(client.send(), 0, flush=True)
            continue
        call, status, attempt = rest
        context = retrying.pop((name, call), {})
        delay = client.answer(int(status), int(attempt), context)
        if delay >= 0:
            retrying[name, call] = context
        print(delay, client.bucket.max_rate, flush=True)


if __name__ == "__main__":
    main()
