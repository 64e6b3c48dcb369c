"""The client and the hooks of both applications."""

import contextlib
import dataclasses
import json
import os
import ssl
import sys
import traceback

from weir_client import Client

config = json.loads(os.environ["APP_CONFIG"])
ca = config.pop("ca", None)
client = Client(**config, tls=ca and ssl.create_default_context(cafile=ca))


def action_options(query):
    return {"cost": int(query.get("cost", 1)), "peek": "peek" in query}


@contextlib.contextmanager
def tracker(request):
    try:
        yield
    except Exception as error:
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        seen = repr([request, [frame.f_locals for frame in frames if "weir_client" in frame.f_code.co_filename]])
        print("tracked:", "a secret" if "a secret" in seen else "nothing", file=sys.stderr, flush=True)
        raise


def user(name):
    if name == "crash":
        raise RuntimeError("forged user")
    return {"user": name} if name else None


def as_json(decision):
    used = decision.rules[0]["used"] if decision.rules else None
    return {**dataclasses.asdict(decision), "used": used, "waits": bool(decision.retry_after_ms)}


def tell(gate, query):
    if "tokens" in query:
        gate.set_cost("tokens", int(query["tokens"]))
    if "outcome" in query:
        gate.set_status(int(query["outcome"]))
    if "crash" in query:
        raise RuntimeError("crash")
