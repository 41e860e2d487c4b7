import asyncio
import enum
import functools
import queue
import sys
import threading
from datetime import date
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from s2s.cli.tool_file import read_tools
from s2s.client.tools import Toolbox
from s2s.contracts import S2SError, ToolCall


class Size(enum.Enum):
    SMALL = "small"


class Guest(BaseModel):
    name: str
    friend: "Guest | None" = None


def book(day: date, size: Size, seats: Annotated[int, Field(ge=1)] = 2, json: Literal["a", "b"] = "a"):
    """Book a table.

    It may be full.

    Args:
        day: When to come.
    """
    return {"weekday": day.weekday(), "size": size, "seats": seats, "day": day}


def result(function, arguments="{}", name=None):
    toolbox, results = Toolbox([function]), queue.SimpleQueue()
    toolbox.start(ToolCall(name or toolbox.tools[0].name, arguments), results.put)
    try:
        return results.get(timeout=20)
    finally:
        toolbox.close()


def test_the_schema_comes_from_the_signature_and_the_docstring():
    (tool,) = Toolbox([book]).tools
    assert (tool.name, tool.description) == ("book", "Book a table. It may be full.")
    assert tool.parameters["required"] == ["day", "size"]
    assert tool.parameters["properties"] == {
        "day": {"type": "string", "format": "date", "description": "When to come."},
        "size": {"type": "string", "enum": ["small"], "title": "Size"},
        "seats": {"type": "integer", "minimum": 1, "default": 2},
        "json": {"type": "string", "enum": ["a", "b"], "default": "a"},
    }


def test_arguments_arrive_as_their_types_and_the_result_as_json():
    given = '{"day": "2030-01-01", "size": "small", "seats": "3"}'
    assert result(book, given) == '{"weekday":1,"size":"small","seats":3,"day":"2030-01-01"}'


def test_methods_partials_cached_functions_and_nested_types_are_tools():
    class Door:
        def admit(self, guest: Guest):
            return guest.friend.name

    @functools.cache
    def double(number: int):
        return 2 * number

    def greet(greeting: str, name: str):
        """Greet."""
        return f"{greeting} {name}"

    assert result(Door().admit, '{"guest": {"name": "A", "friend": {"name": "B"}}}') == "B"
    assert result(double, '{"number": 4}') == "8"
    assert result(functools.partial(greet, "Hi"), '{"name": "Zoë"}') == "Hi Zoë"


def test_whatever_goes_wrong_is_told_to_the_model():
    def fail():
        raise KeyError("table")

    async def leave():
        sys.exit(3)

    wrong = result(book, '{"day": "soon", "seats": 0, "pets": 1}')
    assert all(f"{name}: " in wrong for name in ("day", "size", "seats", "pets"))
    assert "Invalid JSON" in result(book, "{")
    assert result(book, name="cook") == "Error: there is no tool named cook. There are: book."
    assert result(fail) == "Error: KeyError: 'table'"
    assert "exited with 3" in result(leave)


def test_a_tool_without_a_result_is_done():
    def ring(): ...

    assert result(ring) == "Done."


def test_calls_run_side_by_side_and_closing_cancels_the_async_ones():
    together, cancelled, results = threading.Barrier(3), threading.Event(), queue.SimpleQueue()

    def plain():
        return together.wait(20)

    async def forever():
        try:
            await asyncio.to_thread(together.wait, 20)
            await asyncio.sleep(600)
        finally:
            cancelled.set()

    toolbox = Toolbox([plain, forever])
    for name in ("plain", "forever", "plain"):
        toolbox.start(ToolCall(name, "{}"), results.put)
    assert all(results.get(timeout=20).isdecimal() for _ in range(2))
    toolbox.close()
    assert cancelled.wait(20) and results.empty()


def by_position(a, /): ...
def unknown_type(lock: threading.Thread): ...
def undefined_type(a: "Absent"): ...  # noqa: F821
def stream():
    yield


@pytest.mark.parametrize(
    "tools", [[by_position], [unknown_type], [undefined_type], [stream], [lambda: 1], ["book"], [book] * 2]
)
def test_what_cannot_be_a_tool_is_refused_at_once(tools):
    with pytest.raises(S2SError, match=r"cannot be a tool|Two tools"):
        Toolbox(tools)


def test_a_file_offers_only_its_own_public_functions(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    source = "from __future__ import annotations\nfrom os.path import join\nfrom datetime import date\n"
    source += "def _helper(): ...\nclass Thing: ...\nasync def year(day: date): ...\n"
    (file := tmp_path / "calendar.py").write_text(source, "utf-8-sig")
    (tool,) = Toolbox(read_tools(file)).tools
    assert (tool.name, tool.parameters["properties"]["day"]["format"]) == ("year", "date")
    file.write_text(f"{source}__all__ = ['_helper']")
    assert [function.__name__ for function in read_tools(file)] == ["_helper"]
    for text, cause in (
        ("x = 1", "no public function"),
        ("\n1 / 0", "line 2: ZeroDivision"),
        ("def (", "line 1"),
    ):
        file.write_text(text)
        with pytest.raises(S2SError, match=cause):
            read_tools(file)
    assert list(tmp_path.iterdir()) == [file]
