"""What all Realtime messages share: ids, the checking of shapes, and errors."""

import secrets
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Final, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import PydanticCustomError

from s2s.realtime.limits import MAX_NAME, MAX_TEXT

Json = dict[str, Any]

WIRE_RATE: Final = 24_000

_CODES = {
    "missing": "missing_required_parameter",
    "extra_forbidden": "unknown_parameter",
    "too_short": "empty_array",
    "too_long": "array_above_max_length",
    "string_too_long": "string_above_max_length",
    "unsupported": "unsupported_feature",
}


class Shape(BaseModel):
    """A JSON object from a client."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


S = TypeVar("S", bound=Shape)


class ProtocolError(Exception):
    """A client event that is refused. The session is unchanged, and the socket stays open."""

    def __init__(self, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.code, self.param = code, param

    def event(self, client_event_id: str | None = None) -> Json:
        error = {"code": self.code, "message": str(self), "param": self.param, "event_id": client_event_id}
        return server_event("error", error={"type": "invalid_request_error", **error})


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(10)}"


def server_event(kind: str, **fields: Any) -> Json:
    return {"type": kind, "event_id": new_id("event"), **fields}


def milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


def checked(shape: type[S], value: Any, *where: str) -> S:
    """`where` is the value's place in its event, for the error's `param`."""
    try:
        return shape.model_validate(value)
    except ValidationError as error:
        problem = error.errors(include_url=False, include_context=False, include_input=False)[0]
        param = ".".join(map(str, (*where, *problem["loc"])))[:MAX_NAME]
        message = f"{param}: {problem['msg'].removeprefix('Value error, ').rstrip('.')}."
        raise ProtocolError(_CODES.get(problem["type"], "invalid_value"), message, param) from None


def unsupported(feature: str) -> PydanticCustomError:
    return PydanticCustomError("unsupported", f"this server does not support {feature}")


def check_length(characters: int) -> None:
    """For text that comes in several fields."""
    if characters > MAX_TEXT:
        raise PydanticCustomError("string_too_long", f"give at most {MAX_TEXT} characters in all")


def lacking(feature: str, *harmless: Any) -> BeforeValidator:
    """Marks a field of the protocol that we do not serve: only null and the harmless values pass."""

    def check(value: Any) -> Any:
        if value is not None and value not in harmless:
            raise unsupported(feature)
        return value

    return BeforeValidator(check)


def one_of(shapes: Mapping[str, type[Shape] | str]) -> Callable[[Any], Shape]:
    """Checks an object as the shape that its `type` names; text in its place names a feature that we lack.

    An object with no `type` has the first shape. A union would put our class names in an error's `param`.
    """

    def check(value: Any) -> Shape:
        if not isinstance(value, dict):
            raise ValueError("give an object")
        shape = shapes.get(str(value.get("type", next(iter(shapes)))))
        if shape is None:
            served = (name for name, shape in shapes.items() if not isinstance(shape, str))
            raise ValueError(f"give one of these types: {', '.join(served)}")
        if isinstance(shape, str):
            raise unsupported(shape)
        return shape.model_validate(value)

    return check


Ignored = Annotated[Any, Field(exclude=True)]
"""Clients send it unasked and it changes nothing here, so it is accepted and not echoed."""
