"""The page at `/`: the files of the folder `static`, as they are."""

from importlib.resources import files
from pathlib import PurePath

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "img", "connect")),
    *(f"{use} 'none'" for use in ("base-uri", "form-action", "frame-ancestors", "trusted-types")),
    "require-trusted-types-for 'script'",  # so the browser itself refuses to turn text into markup
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "Permissions-Policy": "microphone=(self), camera=()",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def page_routes() -> list[Route]:
    """One route for each file, so no part of a request ever names a path on disk."""
    folder = files(__package__) / "static"
    return [
        _route("/" if file.name == "index.html" else f"/static/{file.name}", file.read_bytes(), media_type)
        for file in folder.iterdir()
        if (media_type := _TYPES.get(PurePath(file.name).suffix))
    ]


def _route(path: str, content: bytes, media_type: str) -> Route:
    async def endpoint(_request: Request) -> Response:
        return Response(content, headers=_HEADERS, media_type=media_type)

    return Route(path, endpoint)
