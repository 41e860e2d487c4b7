"""Replies from any server that speaks OpenAI's chat completions."""

import asyncio
import json
import os
import queue
import re
import threading
import time
from collections.abc import AsyncIterator, Callable, Generator, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from pydantic import Field

from s2s.contracts import Arguments, Chat, Prompt, S2SError, ToolCall, Usage

from .chat_format import Json, MissingTools, without_tools
from .completions import Completion, request_body

if TYPE_CHECKING:
    import httpx2

_STEP_S = 0.02
_KEEP_ALIVE_S = 30
_BYTES_PER_TOKEN = 3  # on the safe side in most languages

# Servers differ in how thinking is turned off, and some refuse fields that they do not know.
_USAGE: Json = {"stream_options": {"include_usage": True}}
_DIALECTS: list[Json] = [
    _USAGE | {"reasoning_effort": "none", "chat_template_kwargs": {"enable_thinking": False}},
    _USAGE | {"reasoning_effort": "none"},
    _USAGE,
    {},
]
# As Ollama, OpenRouter, llama.cpp and vLLM put it.
_NO_TOOLS = re.compile(
    r"not support tools|support tool use|requires --(jinja|enable-auto-tool|tool-call-parser)"
)

Piece = str | ToolCall | Usage


class OpenAILLMArguments(Arguments):
    base_url: str = Field(
        "http://127.0.0.1:8080/v1",
        pattern=r"^https?://[^\s/@]+(/\S*)?$",
        description="The server's address, up to and including /v1.",
    )
    model: str = Field("default", description="The model's name on that server.")
    api_key_env: str | None = Field(
        None,
        pattern=r"^[A-Z_][A-Z0-9_]*$",
        description="The variable that holds the key. Unset: LLM_API_KEY, or OPENAI_API_KEY for OpenAI.",
    )
    context: int = Field(4096, ge=256, description="Tokens of history to send, at most.")
    max_tokens: int | None = Field(None, ge=1, description="The longest reply. Unset: the server's choice.")
    temperature: float | None = Field(None, ge=0, le=2, description="Randomness. Unset: the server's choice.")
    timeout: float = Field(15, gt=0, description="Seconds without a word after which a reply fails.")


class OpenAILLMHandler:
    """Requests run on an event loop of their own, where cancelling one closes its connection at once."""

    Arguments = OpenAILLMArguments
    remote = True

    def __init__(self, arguments: OpenAILLMArguments | None = None) -> None:
        self.arguments = arguments or OpenAILLMArguments()
        self._thread: threading.Thread | None = None
        self._dialect = 0
        self._connected_until = 0.0
        self._missing_tools: MissingTools | None = None

    @property
    def calls_tools(self) -> bool:
        """Until the server refuses them: it cannot be asked without paying for a reply."""
        return self._missing_tools is None

    def download(self) -> None:
        pass

    def load(self) -> None:
        import httpx2

        if self._thread:
            return
        self._is_openai = httpx2.URL(self.arguments.base_url).host == "api.openai.com"
        self._variable = self.arguments.api_key_env or (
            "OPENAI_API_KEY" if self._is_openai else "LLM_API_KEY"
        )
        self._key = os.environ.get(self._variable, "").strip()
        if not self._key and (self._is_openai or self.arguments.api_key_env):
            raise S2SError(f"The LLM server needs a key: set {self._variable} in the environment.")
        if not (self._key.isascii() and self._key.isprintable()):
            raise S2SError(f"{self._variable} holds characters that cannot be part of a key.")
        self._client = httpx2.AsyncClient(
            base_url=self.arguments.base_url,
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=_KEEP_ALIVE_S),
            timeout=self.arguments.timeout,
        )
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="llm-requests", daemon=True)
        self._thread.start()

    def close(self) -> None:
        thread, self._thread = self._thread, None
        if thread:
            asyncio.run_coroutine_threadsafe(self._hang_up(), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            thread.join()
            self._loop.close()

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
        """Shake hands with a distant server while the user is still speaking. No words are sent."""
        if self.arguments.base_url.startswith("https") and time.monotonic() > self._connected_until:
            self._connected_until = time.monotonic() + _KEEP_ALIVE_S
            asyncio.run_coroutine_threadsafe(self._connect(), self._loop)
        return ()

    def reply(self, prompt: Prompt) -> Generator[Piece, None, None]:
        pieces: queue.SimpleQueue[Piece | None] = queue.SimpleQueue()
        stream = self._stream(prompt, pieces.put)
        request = asyncio.run_coroutine_threadsafe(stream, self._loop)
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
                self._connected_until = 0

    def _body(self, prompt: Prompt) -> Json:
        if self._missing_tools:
            self._missing_tools.report(prompt)
            prompt = without_tools(prompt)
        limit = "max_completion_tokens" if self._is_openai else "max_tokens"
        body = request_body(prompt) | {
            "model": self.arguments.model,
            "temperature": self.arguments.temperature,
            limit: prompt.max_tokens or self.arguments.max_tokens,
        }
        return {name: value for name, value in body.items() if value is not None}

    async def _stream(self, prompt: Prompt, emit: Callable[[Piece], None]) -> None:
        import httpx2

        try:
            async with asyncio.timeout(self.arguments.timeout) as deadline:
                response = await self._post(prompt)
                try:
                    async for piece in self._pieces(response, Completion(prompt)):
                        deadline.reschedule(self._loop.time() + self.arguments.timeout)
                        emit(piece)
                finally:
                    await response.aclose()
        except (TimeoutError, httpx2.TimeoutException):
            raise self._failure(f"said nothing for {self.arguments.timeout:g} s (llm.timeout)") from None
        except httpx2.ConnectError as error:
            raise self._failure(f"cannot be reached ({error}); start it, or mend llm.base_url") from None
        except (httpx2.HTTPError, ValueError, AttributeError, TypeError) as error:
            raise self._failure(f"sent a broken reply: {error}") from None

    async def _post(self, prompt: Prompt) -> "httpx2.Response":
        body = self._body(prompt)
        for dialect in range(self._dialect, len(_DIALECTS)):
            content = json.dumps(body | _DIALECTS[dialect])
            headers = {"Content-Type": "application/json"}
            request = self._client.build_request("POST", "chat/completions", content=content, headers=headers)
            response = await self._client.send(request, stream=True)
            if response.is_success:
                self._dialect = dialect
                return response
            await response.aread()
            if "tools" in body and _NO_TOOLS.search(response.text):
                reason = self._failure(f"cannot call tools: {response.text}")
                self._missing_tools = self._missing_tools or MissingTools(str(reason))
                return await self._post(prompt)
            if response.status_code not in (400, 422):
                break
        if response.status_code == 401:  # its text may quote part of the key
            raise self._failure(f"wants a valid key in {self._variable}")
        raise self._failure(f"answered {response.status_code}: {response.text}")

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
                    raise self._failure(f"failed: {chunk['error']}")
                for piece in completion.read(chunk):
                    yield piece
        if not completion.finished:
            raise self._failure("stopped in the middle of its reply")
        for piece in completion.end():
            yield piece

    async def _connect(self) -> None:
        import httpx2

        with suppress(httpx2.HTTPError):  # the reply will report it
            await self._client.head("models")

    async def _hang_up(self) -> None:
        requests = asyncio.all_tasks() - {asyncio.current_task()}
        for request in requests:
            request.cancel()
        await asyncio.gather(*requests, return_exceptions=True)
        await self._client.aclose()

    def _failure(self, what: str) -> S2SError:
        what = what.replace(self._key, "[key]") if self._key else what
        line = "".join(filter(str.isprintable, " ".join(what.split())))[:300]
        return S2SError(f"The LLM server at {self._client.base_url.netloc.decode()} {line}.")
