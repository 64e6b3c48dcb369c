"""The application that clients/cases.yaml describes."""

import asyncio

from common import action_options, as_json, client, tell, tracker, user
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.responses import JSONResponse, RedirectResponse, Response, StreamingResponse
from starlette.routing import Mount, Route, WebSocketRoute
from weir_client import ASGIMiddleware, AsyncHold

release = asyncio.Event()


async def authenticate(scope):
    return user(Headers(scope=scope).get("App-User"))


def refuse(scope, _decision):
    return RedirectResponse("/sorry", 303) if "App-Redirect" in Headers(scope=scope) else None


async def action(request):
    gate, query = request.scope["weir.gate"], request.query_params
    if "as" in query:
        await gate.report(user(query["as"]))
    await asyncio.sleep(int(query.get("busy", 0)) / 1000)
    decision = await gate.check("export", **action_options(query))
    return JSONResponse({"degraded": decision.degraded}) if decision else Response(*decision.refusal())


async def stream(_request):
    async def lines():
        release.clear()
        yield "first\n"
        await release.wait()
        yield "second\n"

    return StreamingResponse(lines())


async def work(request):
    gate, query = request.scope["weir.gate"], request.query_params
    decision = await gate.check(query["action"]) if "action" in query else gate.decision
    if not decision:
        return Response(*decision.refusal())

    async def lines():
        while "drip" in query:
            yield "drip\n"
            await asyncio.sleep(0.02)
        yield "first\n"
        if "lose" in query:
            await client.afinish(decision.ticket)
            await gate.lost.wait()
        await asyncio.sleep(int(query.get("busy", 0)) / 1000)
        tell(gate, query)
        yield "done\n"

    if "drip" in query or "late" in query:
        return StreamingResponse(lines())
    return Response("".join([line async for line in lines()]), int(query.get("status", 200)))


async def job(request):
    job = {"action": "job", "attributes": {"host": request.url.hostname}}
    first = await client.acheck(**job)
    async with AsyncHold(client, first):
        answers = [await client.arenew(first.ticket), (await client.acheck(**job, wait=0.01)).reason]
        cancelled = asyncio.create_task(client.acheck(**job, wait=60))
        await asyncio.sleep(0.05)
        waiting = asyncio.create_task(client.acheck(**job, wait=60))
        cancelled.cancel()
    ticket = (await waiting).ticket
    answers += [await client.afinish(ticket, cost=-1), await client.afinish(ticket), await client.afinish(ticket)]
    return JSONResponse({"answers": answers})


async def socket(websocket):
    await websocket.accept()
    await websocket.send_text("hello")
    await websocket.receive()


async def other(request):
    release.set()
    degraded = request.scope["weir.gate"].decision.degraded
    return JSONResponse({"degraded": degraded, "bypass": "X-Bypass" in request.headers or "X-Edge" in request.headers})


async def check(request):
    return JSONResponse(as_json(await client.acheck(**await request.json())))


def tracked(app):
    async def call(scope, receive, send):
        with tracker(scope):
            await app(scope, receive, send)

    return call


weir = Middleware(
    ASGIMiddleware,
    client=client,
    attributes=lambda scope: {"plan": Headers(scope=scope).get("App-Plan")},
    authenticate=authenticate,
    refuse=refuse,
)
routes = [
    Route("/action", action),
    Route("/work", work),
    Route("/stream", stream),
    WebSocketRoute("/ws", socket),
    Route("/{_:path}", other),
]
site = Starlette(routes=routes, middleware=[Middleware(tracked), weir])
app = Starlette(routes=[Route("/check", check, methods=["POST"]), Route("/job", job), Mount("/app", site)])
