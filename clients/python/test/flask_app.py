"""The application that clients/cases.yaml describes."""

import os
import threading
import time

from common import action_options, as_json, client, tell, tracker, user
from flask import Flask, redirect, request
from weir_client import Hold, WSGIMiddleware
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.middleware.proxy_fix import ProxyFix

release = threading.Event()
site, app = Flask("site"), Flask("app")
site.config["PROPAGATE_EXCEPTIONS"] = True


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


@site.get("/work")
def work():
    gate, query = request.environ["weir.gate"], request.args
    decision = gate.check(query["action"]) if "action" in query else gate.decision
    if not decision:
        return decision.refusal()

    def lines():
        while "drip" in query:
            yield "drip\n"
            time.sleep(0.02)
        yield "first\n"
        if "lose" in query:
            client.finish(decision.ticket)
            gate.lost.wait()
        time.sleep(int(query.get("busy", 0)) / 1000)
        tell(gate, query)
        yield "done\n"

    return lines() if "drip" in query or "late" in query else "".join(lines()), int(query.get("status", 200))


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
    bypass = "X-Bypass" in request.headers or "X-Edge" in request.headers
    return {"degraded": request.environ["weir.gate"].decision.degraded, "bypass": bypass}


@app.post("/check")
def check():
    return as_json(client.check(**request.get_json(force=True)))


@app.get("/job")
def job():
    job = {"action": "job", "attributes": {"host": request.host}}
    first = client.check(**job)
    hold = Hold(client, first)
    answers = [client.renew(first.ticket), client.check(**job, wait=0.01).reason]
    threading.Timer(0.05, hold.finish).start()
    ticket = client.check(**job, wait=60).ticket
    return {"answers": [*answers, client.finish(ticket, cost=-1), client.finish(ticket), client.finish(ticket)]}


limited = WSGIMiddleware(
    site,
    client,
    attributes=lambda environ: {"plan": environ.get("HTTP_APP_PLAN")},
    authenticate=lambda environ: user(environ.get("HTTP_APP_USER")),
    refuse=lambda environ, _decision: redirect("/sorry", 303) if "HTTP_APP_REDIRECT" in environ else None,
)


def tracked(environ, start_response):
    with tracker(environ):
        return limited(environ, start_response)


app.wsgi_app = ProxyFix(DispatcherMiddleware(app.wsgi_app, {"/app": tracked}))
