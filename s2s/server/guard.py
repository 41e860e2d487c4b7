"""Who may talk to a server that has no keys: programs on this machine, and its own pages."""

from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send


def is_loopback(host: str) -> bool:
    """Judged by the name alone: anyone can make a name of theirs resolve to 127.0.0.1."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class LocalOnly:
    """A browser lets any page reach a loopback port, so listening there is not enough."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or (reason := _refusal(Headers(scope=scope))) is None:
            await self._app(scope, receive, send)
        else:
            error = {"type": "invalid_request_error", "code": "forbidden", "message": reason}
            await JSONResponse({"error": error}, 403)(scope, receive, send)


def _refusal(headers: Headers) -> str | None:
    host = headers.get("host", "").lower()
    if not is_loopback(_host_name(host)):
        return "This server answers only to loopback host names."
    own_origin = headers.get("origin", f"http://{host}").lower() == f"http://{host}"
    # Images, scripts and frames carry no Origin.
    own_site = headers.get("sec-fetch-site", "none") in ("none", "same-origin")
    return None if own_origin and own_site else "This server refuses web pages of other origins."


def _host_name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
