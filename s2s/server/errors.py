"""Errors over HTTP, as OpenAI words its own."""

from starlette.responses import JSONResponse

from s2s.contracts import Busy, S2SError
from s2s.realtime.wire import Json, ProtocolError

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "2"}}


def refusal(status: int, code: str, message: str, param: str | None = None) -> JSONResponse:
    return JSONResponse(error_body(status, code, message, param), status, _HEADERS.get(status))


def error_body(status: int, code: str, message: str, param: str | None) -> Json:
    kind = "invalid_request_error" if status < 500 else "server_error"
    return {"error": {"type": kind, "code": code, "message": message, "param": param}}


def described(error: ProtocolError | S2SError) -> tuple[int, str, str, str | None]:
    """The arguments of `refusal`. An `S2SError` is the voice's."""
    if isinstance(error, ProtocolError):
        return 413 if error.code == "request_too_large" else 400, error.code, str(error), error.param
    status, code = (503, "server_busy") if isinstance(error, Busy) else (500, "speech_failed")
    return status, code, str(error), None
