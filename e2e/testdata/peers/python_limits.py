"""Usage: python_limits.py STRATEGY LIMIT < HITS. See e2e/peers_test.go."""

import json
import sys
from fractions import Fraction
from unittest import mock

from limits import parse
from limits.storage import MemoryStorage
from limits.strategies import STRATEGIES


def main(strategy: str, limit: str) -> None:
    now = Fraction()  # A float's noise would decide the ties.
    answers = []
    # The storage sweeps expired keys on a timer, which would race with this clock.
    with mock.patch("time.time", lambda: now), mock.patch("threading.Timer"):
        limiter, item = STRATEGIES[strategy](MemoryStorage()), parse(limit)
        for hit in json.load(sys.stdin):
            now = Fraction(hit["time"], 1_000_000)
            admitted = limiter.hit(item, hit["ip"], cost=hit["cost"])
            remaining = limiter.get_window_stats(item, hit["ip"]).remaining
            answers.append({"status": 200 if admitted else 429, "header": {"x-ratelimit-remaining": str(remaining)}})
    json.dump(answers, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
