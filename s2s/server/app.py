"""The ASGI apps. Every route stands behind the same guard."""

from collections.abc import Collection, Sequence
from functools import partial

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import BaseRoute, Route

from s2s.contracts import TTSHandler
from s2s.runtime.runtime import Runtime
from s2s.server.client_secrets import client_secrets_route
from s2s.server.guard import Guard
from s2s.server.keys import Keys
from s2s.server.page import page_routes
from s2s.server.realtime import effective_session, realtime_routes
from s2s.server.speech import speech_routes


def create_app(runtime: Runtime, key: str | None = None, origins: Collection[str] = ()) -> Starlette:
    """The runtime must be loaded, and stays the caller's to close."""
    keys = Keys(key)
    routes = [
        *realtime_routes(runtime),
        client_secrets_route(keys, partial(effective_session, runtime)),
        *speech_routes(runtime.handlers.tts),
    ]
    return _guarded(routes, page_routes(), keys, origins)


def create_speech_app(tts: TTSHandler, key: str | None = None, origins: Collection[str] = ()) -> Starlette:
    """The speech routes alone, for a voice that runs apart from the other models."""
    return _guarded(speech_routes(tts), [], Keys(key), origins)


def _guarded(
    private: Sequence[BaseRoute], public: Sequence[Route], keys: Keys, origins: Collection[str]
) -> Starlette:
    public = [Route("/health", _health), *public]
    guard = Middleware(Guard, keys, origins, {route.path for route in public})
    return Starlette(routes=[*private, *public], middleware=[guard])


async def _health(request: Request) -> JSONResponse:
    return JSONResponse({"status": "ok"})
