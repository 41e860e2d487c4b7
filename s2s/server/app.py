"""The ASGI app. Every route stands behind the same guard."""

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from s2s.runtime.runtime import Runtime
from s2s.server.guard import LocalOnly
from s2s.server.realtime import realtime_routes
from s2s.server.speech import speech_routes


def create_app(runtime: Runtime) -> Starlette:
    """The runtime must be loaded, and stays the caller's to close."""
    routes = [Route("/health", _health), *realtime_routes(runtime), *speech_routes(runtime.handlers.tts)]
    return Starlette(routes=routes, middleware=[Middleware(LocalOnly)])


async def _health(request: Request) -> JSONResponse:
    return JSONResponse({"status": "ok"})
