"""The application that clients/cases.yaml describes."""

import os
import threading
import time

from common import action_options, as_json, client, user
from flask import Flask, redirect, request
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.middleware.proxy_fix import ProxyFix

from weir_client import WSGIMiddleware

release = threading.Event()
site, app = Flask("site"), Flask("app")


@site.get("/action")
def action():
    gate = request.environ["weir.gate"]
    if "as" in request.args:
        gate.report(user(request.args["as"]))
    time.sleep(int(request.args.get("busy", 0)) / 1000)
    decision = gate.check("export", **action_options(request.args))
    return {"degraded": decision.degraded} if decision else decision.refusal()


@site.get("/stream")
def stream():
    release.clear()
    yield "first\n"
    release.wait(120)
    yield "second\n"


@site.get("/fork")
def fork():
    child = os.fork()
    cost, status = (1, 200) if child else (3, 429)
    right = False
    try:
        right = all(client.check(action="pair", cost=cost, peek=True).status == status for _ in range(50))
    finally:
        if not child:
            os._exit(0 if right else 1)
    return {"parent": right, "child": os.waitpid(child, 0)[1] == 0}


@site.errorhandler(404)
def other(_error):
    release.set()
    return {"degraded": request.environ["weir.gate"].decision.degraded, "bypass": "X-Bypass" in request.headers}


@app.post("/check")
def check():
    return as_json(client.check(**request.get_json(force=True)))


limited = WSGIMiddleware(
    site,
    client,
    attributes=lambda environ: {"plan": environ.get("HTTP_APP_PLAN")},
    authenticate=lambda environ: user(environ.get("HTTP_APP_USER")),
    refuse=lambda environ, _decision: redirect("/sorry", 303) if "HTTP_APP_REDIRECT" in environ else None,
)
app.wsgi_app = ProxyFix(DispatcherMiddleware(app.wsgi_app, {"/app": limited}))
