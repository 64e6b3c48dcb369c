"""The client and the hooks of both applications."""

import dataclasses
import json
import os
import ssl

from weir_client import Client

config = json.loads(os.environ["APP_CONFIG"])
ca = config.pop("ca", None)
client = Client(**config, tls=ca and ssl.create_default_context(cafile=ca))


def action_options(query):
    return {"cost": int(query.get("cost", 1)), "peek": "peek" in query}


def user(name):
    return {"user": name} if name else None


def as_json(decision):
    return {**dataclasses.asdict(decision), "waits": bool(decision.retry_after_ms)}
