"""Replies from any server that speaks OpenAI's chat completions."""

import asyncio
import json
import queue
import re
from collections.abc import AsyncIterator, Callable, Generator, Iterable
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING

from pydantic import Field

from s2s.contracts import Arguments, Chat, Message, Prompt, S2SError, Tool, ToolCall, Usage

from .chat_format import Json, MissingTools, without_tools
from .completions import Completion, request_body
from .remote_server import BaseURL, Refused, RemoteServer, Variable

if TYPE_CHECKING:
    import httpx2

_STEP_S = 0.02
_BYTES_PER_TOKEN = 3  # on the safe side in most languages

# Servers differ in how thinking is turned off, and some refuse fields that they do not know.
_USAGE: Json = {"stream_options": {"include_usage": True}}
_DIALECTS: list[Json] = [
    _USAGE | {"reasoning_effort": "none", "chat_template_kwargs": {"enable_thinking": False}},
    _USAGE | {"reasoning_effort": "none"},
    _USAGE | {"chat_template_kwargs": {"enable_thinking": False}},
    _USAGE,
    {},
]
# As Ollama, OpenRouter, llama.cpp and vLLM put it.
_NO_TOOLS = re.compile(
    r"not support tools|support tool use|requires --(jinja|enable-auto-tool|tool-call-parser)"
)
_TOOL_PROBE = Prompt([Message("user", "Hello.")], tools=[Tool("probe", "", {})], max_tokens=1)

Piece = str | ToolCall | Usage


class OpenAILLMArguments(Arguments):
    base_url: BaseURL = Field(
        "http://127.0.0.1:8080/v1", description="The server's address, up to and including /v1."
    )
    model: str = Field("default", description="The model's name on that server.")
    api_key_env: Variable | None = Field(
        None,
        description="The variable that holds the key. Unset: LLM_API_KEY, or OPENAI_API_KEY for OpenAI.",
    )
    context: int = Field(4096, ge=256, description="Tokens of history to send, at most.")
    max_tokens: int | None = Field(None, ge=1, description="The longest reply. Unset: the server's choice.")
    temperature: float | None = Field(None, ge=0, le=2, description="Randomness. Unset: the server's choice.")
    timeout: float = Field(15, gt=0, description="Seconds without a word after which a reply fails.")


class OpenAILLMHandler:
    Arguments = OpenAILLMArguments
    remote = True

    def __init__(self, arguments: OpenAILLMArguments | None = None) -> None:
        self.arguments = arguments or OpenAILLMArguments()
        self._loaded = False
        self._dialect = 0
        self._missing_tools: MissingTools | None = None

    @property
    def calls_tools(self) -> bool:
        """Until the server refuses them: it cannot be asked without paying for a reply."""
        return self._missing_tools is None

    def download(self) -> None:
        pass

    def load(self) -> None:
        if not self._loaded:
            arguments = self.arguments
            self._server = RemoteServer("llm", arguments.base_url, arguments.api_key_env, arguments.timeout)
            self._loaded = True

    def close(self) -> None:
        if self._loaded:
            self._loaded = False
            self._server.close()

    def chat(self) -> Chat:
        return self  # the server is sent everything each time, so sessions have no state here

    def fullness(self, prompt: Prompt) -> float:
        """Instructions and tools are free: `context` bounds the history, and the server has room for more."""
        messages = prompt.messages
        history = messages[1:] if messages and messages[0].role == "system" else messages
        texts = [each.content for each in history]
        texts += [call.name + call.arguments for each in history for call in each.calls]
        tokens = sum(4 + len(text.encode(errors="replace")) / _BYTES_PER_TOKEN for text in texts)
        return tokens / self.arguments.context

    def prepare(self, prompt: Prompt) -> Iterable[None]:
        self._server.warm()
        return ()

    def reply(self, prompt: Prompt) -> Generator[Piece, None, None]:
        pieces: queue.SimpleQueue[Piece | None] = queue.SimpleQueue()
        request = self._server.start(self._stream(prompt, pieces.put))
        request.add_done_callback(lambda _: pieces.put(None))
        try:
            while True:
                try:
                    piece = pieces.get(timeout=_STEP_S)
                except queue.Empty:
                    piece = ""
                if piece is None:
                    return request.result()
                yield piece
        finally:
            if request.cancel():
                self._server.cool()

    def _body(self, prompt: Prompt) -> Json:
        if self._missing_tools:
            self._missing_tools.report(prompt)
            prompt = without_tools(prompt)
        limit = "max_completion_tokens" if self._server.is_openai else "max_tokens"
        body = request_body(prompt) | {
            "model": self.arguments.model,
            "temperature": self.arguments.temperature,
            limit: prompt.max_tokens or self.arguments.max_tokens,
        }
        return {name: value for name, value in body.items() if value is not None}

    async def _stream(self, prompt: Prompt, emit: Callable[[Piece], None]) -> None:
        server = self._server
        with server.explained():
            async with (
                asyncio.timeout(server.timeout) as deadline,
                aclosing(await self._post(prompt)) as response,
            ):
                async for piece in self._pieces(response, Completion(prompt)):
                    deadline.reschedule(server.loop.time() + server.timeout)
                    emit(piece)

    async def _post(self, prompt: Prompt) -> "httpx2.Response":
        """Asks again without whatever the server refuses, and remembers what it takes."""
        dialect = self._dialect
        while True:
            body = self._body(prompt) | _DIALECTS[dialect]
            try:
                response = await self._send(body)
            except S2SError as refusal:
                if "tools" in body and _NO_TOOLS.search(str(refusal)) and await self._lacks_tools():
                    continue
                if not isinstance(refusal, Refused) or (dialect := dialect + 1) == len(_DIALECTS):
                    raise
            else:
                self._dialect = dialect
                return response

    async def _lacks_tools(self) -> bool:
        """A refusal may quote the request, so only one without a caller's words can speak for all callers."""
        try:
            await (await self._send(self._body(_TOOL_PROBE))).aclose()
        except S2SError as refusal:
            if _NO_TOOLS.search(str(refusal)) and not self._missing_tools:
                self._missing_tools = MissingTools(f"The LLM cannot call tools. {refusal}")
        return not self.calls_tools

    async def _send(self, body: Json) -> "httpx2.Response":
        client, headers = self._server.client, {"Content-Type": "application/json"}
        request = client.build_request("POST", "chat/completions", content=json.dumps(body), headers=headers)
        response = await client.send(request, stream=True)
        try:
            await self._server.check(response)
        except S2SError:
            await response.aclose()
            raise
        return response

    async def _pieces(self, response: "httpx2.Response", completion: Completion) -> AsyncIterator[Piece]:
        import httpx2

        async for event in (events := aiter(httpx2.EventSource(response))):
            if event.data == "[DONE]":
                completion.finished = True
                with suppress(TimeoutError, httpx2.HTTPError):  # reading to the end keeps the connection
                    await asyncio.wait_for(anext(events, None), _STEP_S)
                break
            if event.data:
                chunk = json.loads(event.data)
                if chunk.get("error"):
                    raise self._server.failure(f"failed: {chunk['error']}")
                for piece in completion.read(chunk):
                    yield piece
        if not completion.finished:
            raise self._server.failure("stopped in the middle of its reply")
        for last in completion.end():
            yield last
