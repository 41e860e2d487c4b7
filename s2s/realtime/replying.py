"""The settings that a session has and that one response may override."""

import json
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from s2s.contracts import Tool, ToolChoice
from s2s.realtime.limits import MAX_TOOLS, Name, Text
from s2s.realtime.wire import Ignored, Json, Shape, check_length, one_of


class FunctionTool(Shape):
    type: Literal["function"] = "function"
    name: str = Field(min_length=1, max_length=128)
    description: str | None = None
    parameters: Json | None = None
    strict: Ignored = None

    def tool(self) -> Tool:
        schema = self.parameters or {"type": "object", "properties": {}}
        return Tool(self.name, self.description or "", schema)


class ForcedTool(Shape):
    type: Literal["function"] = "function"
    name: Name


_tool = one_of({"function": FunctionTool, "mcp": "MCP tools"})
_forced_tool = one_of({"function": ForcedTool, "mcp": "MCP tools"})


def _not_too_long(tools: Any) -> Any:
    check_length(len(json.dumps(tools, ensure_ascii=False, separators=(",", ":"))))
    return tools


_Tools = Annotated[list[Annotated[FunctionTool, BeforeValidator(_tool)]], Field(max_length=MAX_TOOLS)]


def _tool_choice(value: Any) -> Any:
    if isinstance(value, dict):
        return _forced_tool(value)
    if value not in ("auto", "none", "required"):
        raise ValueError('give "auto", "none", "required" or a function')
    return value


def _token_limit(value: Any) -> Any:
    if value != "inf" and not (type(value) is int and 1 <= value <= 4096):
        raise ValueError('give a whole number from 1 to 4096, or "inf"')
    return value


def _one_modality(value: list[str]) -> list[str]:
    if value not in (["audio"], ["text"]):
        raise ValueError('give ["audio"], which comes with its transcript, or ["text"]')
    return value


class Replying(Shape):
    instructions: Text = ""
    output_modalities: Annotated[list[str], AfterValidator(_one_modality)] = Field(["audio"])
    max_output_tokens: Annotated[Any, AfterValidator(_token_limit)] = "inf"
    tools: Annotated[_Tools, BeforeValidator(_not_too_long)] = Field([])
    tool_choice: Annotated[ToolChoice | ForcedTool, BeforeValidator(_tool_choice)] = "auto"
    parallel_tool_calls: bool = True

    @property
    def offered(self) -> list[Tool]:
        """A forced tool is the only one on offer."""
        forced = self.tool_choice.name if isinstance(self.tool_choice, ForcedTool) else None
        return [tool.tool() for tool in self.tools if forced in (None, tool.name)]

    @property
    def choice(self) -> ToolChoice:
        return "required" if isinstance(self.tool_choice, ForcedTool) else self.tool_choice
