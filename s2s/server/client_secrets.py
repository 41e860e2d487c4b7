"""`POST /v1/realtime/client_secrets`: what an app's back end gives its pages in place of the key."""

import time
from collections.abc import Callable
from typing import Literal

from pydantic import Field
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from s2s.realtime.parsing import read_json
from s2s.realtime.wire import Json, ProtocolError, Shape, checked
from s2s.server.errors import described, refusal
from s2s.server.guard import holds_secret
from s2s.server.keys import LONGEST_SECRET, Keys, Secret

_LARGEST_BODY = 1 << 20


class _Expiry(Shape):
    anchor: Literal["created_at"] = "created_at"
    seconds: int = Field(600, ge=10, le=7200)


class _Body(Shape):
    expires_after: _Expiry | None = None
    session: Json | None = None


def client_secrets_route(keys: Keys, effective_session: Callable[[Json], Json]) -> Route:
    def mint(body: _Body) -> Json:
        session = body.session or {}
        effective = effective_session(session)
        expires_at = int(time.time()) + (body.expires_after or _Expiry()).seconds
        if len(value := keys.sign(Secret(expires_at, session))) > LONGEST_SECRET:
            message = "The session is too large to fit in a secret. Send some of it with session.update."
            raise ProtocolError("string_above_max_length", message, "session")
        return {"value": value, "expires_at": expires_at, "session": effective}

    async def endpoint(request: Request) -> JSONResponse:
        if holds_secret(request):
            return refusal(403, "forbidden", "A client secret cannot make secrets. Use the API key.")
        try:
            minted = mint(checked(_Body, read_json(await request.body() or "{}")))
        except ProtocolError as error:
            return refusal(*described(error))
        except ClientDisconnect:
            return refusal(400, "invalid_json", "The request was cut short.")
        return JSONResponse(minted, headers={"Cache-Control": "no-store"})

    return Route("/v1/realtime/client_secrets", endpoint, methods=["POST"], max_body_size=_LARGEST_BODY)
