"""The application that clients/cases.yaml describes."""

import asyncio

from common import action_options, as_json, client, user
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.responses import JSONResponse, RedirectResponse, Response, StreamingResponse
from starlette.routing import Mount, Route, WebSocketRoute

from weir_client import ASGIMiddleware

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


async def socket(websocket):
    await websocket.accept()
    await websocket.send_text("hello")
    await websocket.receive()


async def other(request):
    release.set()
    degraded = request.scope["weir.gate"].decision.degraded
    return JSONResponse({"degraded": degraded, "bypass": "X-Bypass" in request.headers})


async def check(request):
    return JSONResponse(as_json(await client.acheck(**await request.json())))


weir = Middleware(
    ASGIMiddleware,
    client=client,
    attributes=lambda scope: {"plan": Headers(scope=scope).get("App-Plan")},
    authenticate=authenticate,
    refuse=refuse,
)
routes = [Route("/action", action), Route("/stream", stream), WebSocketRoute("/ws", socket), Route("/{_:path}", other)]
site = Starlette(routes=routes, middleware=[weir])
app = Starlette(routes=[Route("/check", check, methods=["POST"]), Mount("/app", site)])
