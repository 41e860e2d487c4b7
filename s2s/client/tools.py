"""Plain Python functions as tools."""

import asyncio
import inspect
import logging
import threading
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial, wraps
from types import FunctionType, MethodType
from typing import Any

import docstring_parser
from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_json

from s2s.contracts import S2SError, Tool, ToolCall

log = logging.getLogger(__name__)

Function = Callable[..., object]


class Toolbox:
    """Each call has a thread of its own, which nothing waits for. Async tools share one event loop."""

    def __init__(self, functions: Iterable[Function]) -> None:
        self.tools: list[Tool] = []
        self.started = self.finished = 0
        self._callers: dict[str, TypeAdapter[object]] = {}
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._closed = False
        for function in functions:
            tool, caller = _describe(function)
            if tool.name in self._callers:
                raise S2SError(f"Two tools are named {tool.name}.")
            self.tools.append(tool)
            self._callers[tool.name] = caller

    def start(self, call: ToolCall, answer: Callable[[str], None]) -> None:
        """`answer` gets the result, or what went wrong, in words for the model."""

        def run() -> None:
            result = self._result(call)
            with self._lock:
                if not self._closed:
                    answer(result)
                self.finished += 1

        self.started += 1
        threading.Thread(target=run, name=f"tool-{call.name}", daemon=True).start()

    def close(self) -> None:
        """Async tools are cancelled. Plain ones cannot be, so their results are dropped."""
        with self._lock:
            self._closed = True
            if loop := self._loop:
                self._loop = None
                loop.call_soon_threadsafe(loop.stop)

    def _result(self, call: ToolCall) -> str:
        if call.name not in self._callers:
            return (
                f"Error: there is no tool named {call.name}. There are: {', '.join(self._callers) or 'none'}."
            )
        try:
            result = self._callers[call.name].validate_json(call.arguments)  # checks them, then calls it
            if inspect.isawaitable(result):
                result = self._awaited(result)
            if result is None:
                return "Done."
            return result if isinstance(result, str) else to_json(result, fallback=str).decode()
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
            return f"Error: {'; '.join(problems)}."
        except BaseException as error:  # a tool's sys.exit() too must earn an answer
            if not self._closed:
                log.warning("The tool %s failed", call.name, exc_info=error)
            return f"Error: {type(error).__name__}: {error}"

    def _awaited(self, result: Awaitable[object]) -> object:
        async def wait() -> object:
            try:
                return await result
            except SystemExit as error:  # it would stop the loop
                raise RuntimeError(f"it exited with {error}") from error

        with self._lock:
            if self._closed:
                raise asyncio.CancelledError
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=_serve, args=[self._loop], name="tools", daemon=True).start()
            future = asyncio.run_coroutine_threadsafe(wait(), self._loop)
        return future.result()


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    with asyncio.Runner(loop_factory=lambda: loop) as runner:  # leaving it cancels what still runs
        runner.get_loop().run_forever()


class _Untitled(GenerateJsonSchema):
    """Titles only repeat the names, and the LLM would read them in every prompt."""

    def field_title_should_be_set(self, _schema: object) -> bool:
        return False


def _describe(function: Function) -> tuple[Tool, TypeAdapter[object]]:
    named = function.func if isinstance(function, partial) else function
    name = getattr(named, "__name__", repr(named))
    is_function = isinstance(inspect.unwrap(named), FunctionType | MethodType)
    if not (is_function and name.isidentifier() and name.isascii()):
        raise S2SError(f"{name} cannot be a tool: give a function or method with a name in ASCII.")
    if inspect.isgeneratorfunction(named) or inspect.isasyncgenfunction(named):
        raise S2SError(f"{name} cannot be a tool: it must return its result, not yield it.")
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
            raise S2SError(f"{name} cannot be a tool: its argument {parameter.name} cannot be given by name.")

    @wraps(named)
    def call(**arguments: object) -> object:  # pydantic reads only plain functions, and a cached one is none
        return function(**arguments)

    plain: Any = function if isinstance(function, partial) else call
    try:
        caller = TypeAdapter[object](plain)
        schema = caller.json_schema(schema_generator=_Untitled)
    except (PydanticUserError, NameError) as error:
        reason = str(error).partition("\n")[0].partition(". ")[0]
        raise S2SError(
            f"{name} cannot be a tool: its arguments must have types that JSON holds. {reason}"
        ) from error
    with suppress(RecursionError):  # a type that holds itself keeps its references
        schema = _spelt_out(schema, schema.get("$defs", {}))
    docstring = docstring_parser.parse(inspect.getdoc(named) or "")
    for each in docstring.params:
        if each.description and each.arg_name in schema["properties"]:
            schema["properties"][each.arg_name].setdefault("description", _one_line(each.description))
    return Tool(name, _one_line(docstring.description or ""), schema), caller


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _spelt_out(schema: Any, definitions: dict[str, Any]) -> Any:
    """Many chat templates do not follow a `$ref`."""
    match schema:
        case {"$ref": str(reference), **rest}:
            return _spelt_out(definitions[reference.rpartition("/")[2]] | rest, definitions)
        case dict():
            return {key: _spelt_out(value, definitions) for key, value in schema.items() if key != "$defs"}
        case list():
            return [_spelt_out(each, definitions) for each in schema]
    return schema
