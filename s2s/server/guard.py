"""Who may talk to the server. A browser lets any page reach any port, so loopback alone is no guard."""

import time
from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.middleware.cors import CORSMiddleware
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from s2s.network import is_loopback
from s2s.server.errors import refusal
from s2s.server.keys import Keys

_KEY_SUBPROTOCOL = "openai-insecure-api-key."


def holds_secret(request: HTTPConnection) -> bool:
    """Such a caller is a guest, who may use the models and nothing else."""
    return hasattr(request.state, "session")


class Guard:
    """Stands before every route. With a key, only the `public` paths are served without it.

    When a request comes with a secret, the secret's session is left in `scope["state"]["session"]`.
    """

    def __init__(self, app: ASGIApp, keys: Keys, origins: Collection[str], public: Collection[str]) -> None:
        self._keys, self._origins, self._public = keys, origins, public
        # A page that has been let in may read its answer.
        self._app = CORSMiddleware(
            app,
            allow_origin_regex=".*",
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            allow_private_network=True,
            expose_headers=["Retry-After", "X-Sample-Rate"],
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or (refused := self._judge(request := HTTPConnection(scope))) is None:
            await self._app(scope, receive, send)
            return
        if (origin := request.headers.get("origin", "")) in self._origins:
            refused.headers.update({"Access-Control-Allow-Origin": origin, "Vary": "Origin"})
        await refused(scope, receive, send)

    def _judge(self, request: HTTPConnection) -> JSONResponse | None:
        path = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
        keys, public = self._keys, path in self._public
        if not keys.required and not _is_local(request):
            return refusal(403, "forbidden", "This server has no key, so it answers only its own machine.")

        welcome = _is_own(request) or request.headers.get("origin") in self._origins
        presented = _presented(request) if welcome or keys.required else ""
        secret = keys.verify(presented)
        live = secret is not None and time.time() < secret.expires_at
        if secret and live:
            request.state.session = secret.session
        if keys.required and (live or keys.is_key(presented) or _asks_to_present(request)):
            return None

        if not (welcome or (public and _follows_link(request))):
            advice = "List it in server.origins" + ", or give it a valid key or secret" * keys.required
            return refusal(403, "forbidden", f"This page is of another origin. {advice}.")
        if public or _is_preflight(request):
            return None
        if secret and not live:
            return refusal(401, "invalid_api_key", "The client secret has expired.")
        if keys.required:
            problem = "The API key is wrong." if presented else "Send the API key as a Bearer token."
            return refusal(401, "invalid_api_key", problem)
        return None


def _presented(request: HTTPConnection) -> str:
    """The key or secret. It is never taken from the URL, which proxies log."""
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return token.strip()
    offered: list[str] = request.scope.get("subprotocols", [])
    return next((n.removeprefix(_KEY_SUBPROTOCOL) for n in offered if n.startswith(_KEY_SUBPROTOCOL)), "")


def _is_local(request: HTTPConnection) -> bool:
    try:
        # A browser always names the host. A balancer's probe may not.
        name = urlsplit(f"//{request.headers.get('host', 'localhost')}").hostname or ""
    except ValueError:
        return False
    # The caller's address matters where another server listens for this app, or a proxy stands before it.
    callers = [request.client.host] if request.client else []
    for header in ("x-forwarded-for", "x-real-ip"):
        callers += [caller for line in request.headers.getlist(header) for caller in line.split(",")]
    return is_loopback(name) and all(is_loopback(each.strip().removeprefix("::ffff:")) for each in callers)


def _is_own(request: HTTPConnection) -> bool:
    """A program, or the server's own page. Behind a proxy that ends TLS, the page's scheme is https."""
    headers, secure = request.headers, request.scope["scheme"] in ("https", "wss")
    if "origin" not in headers:  # nor have images, scripts and frames
        return headers.get("sec-fetch-site", "none") in ("none", "same-origin")
    host = headers.get("host", "").lower()
    return headers["origin"].lower() in (f"https://{host}", f"{'https' if secure else 'http'}://{host}")


def _follows_link(request: HTTPConnection) -> bool:
    """The user is leaving the other page for ours, which it can neither read nor frame."""
    return request.scope.get("method") == "GET" and request.headers.get("sec-fetch-dest") == "document"


def _is_preflight(request: HTTPConnection) -> bool:
    """These never reach a route: `CORSMiddleware` answers them."""
    asks = "origin" in request.headers and "access-control-request-method" in request.headers
    return asks and request.scope.get("method") == "OPTIONS"


def _asks_to_present(request: HTTPConnection) -> bool:
    """A browser asks leave before it sends a key, and does not send the key with the question."""
    wanted = request.headers.get("access-control-request-headers", "")
    return _is_preflight(request) and "authorization" in wanted.lower()
