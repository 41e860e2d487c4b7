"""The ASGI app. Every route stands behind the same guard."""

from starlette.applications import Starlette
from starlette.middleware import Middleware

from s2s.runtime.runtime import Runtime
from s2s.server.guard import LocalOnly
from s2s.server.realtime import realtime_routes


def create_app(runtime: Runtime) -> Starlette:
    """The runtime must be loaded, and stays the caller's to close."""
    routes = [*realtime_routes(runtime)]
    return Starlette(routes=routes, middleware=[Middleware(LocalOnly)])
