"""One conversation with the local model: sampling its words, and finding its tool calls."""

from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from tokenizers.decoders import DecodeStream

from s2s.contracts import Prompt, S2SError, ToolCall, Usage

from ..chat_format import MissingTools, offered
from .calls import CallReader
from .memory import Memory
from .model import Logits
from .prompt import Prompter, shared_length

if TYPE_CHECKING:
    from .handler import LocalLLMArguments

_LEAST_CHANCE = 0.1  # of the best token's; a small model's long tail is nonsense
_WORTH_SHARING = 64  # tokens


class LocalChat:
    def __init__(
        self,
        memory: Memory,
        prompter: Prompter,
        arguments: "LocalLLMArguments",
        context: int,
        missing_tools: MissingTools,
    ) -> None:
        self._memory = memory
        self._prompter = prompter
        self._arguments = arguments
        self._context = context
        self._missing_tools = missing_tools
        self._random = np.random.default_rng()

    def prepare(self, prompt: Prompt) -> Iterable[None]:
        tokens = self._prompter.opening(prompt)[: self._context - 1]
        opening = self._opening(prompt, tokens)
        while not self._memory.holds(tokens):
            self._memory.advance(tokens, opening)
            yield

    def reply(self, prompt: Prompt) -> Generator[str | ToolCall | Usage, None, None]:
        call_format = self._prompter.call_format
        if not call_format:
            self._missing_tools.report(prompt)
        # Calls in the history make a model write more of them, even when it is shown no tools.
        elif prompt.tools or any(message.calls for message in prompt.messages):
            tools = offered(prompt)
            for piece in self._with_calls(prompt, CallReader(call_format.field, tools)):
                if tools or not isinstance(piece, ToolCall):
                    yield piece
                if isinstance(piece, ToolCall) and not prompt.parallel_calls:
                    break
            return
        yield from self._generate(prompt, markers=False)

    def _with_calls(self, prompt: Prompt, reader: CallReader) -> Iterator[str | ToolCall | Usage]:
        reader.push(self._prompter.forced(prompt))
        usage = Usage()
        for piece in self._generate(prompt, markers=True):
            if isinstance(piece, Usage):
                yield (usage := piece)
            else:
                yield from reader.push(piece) or [""]
        if not usage.cut_short:  # in some formats, half a call reads as a whole one with fewer arguments
            yield from reader.flush()

    def _generate(self, prompt: Prompt, markers: bool) -> Iterator[str | Usage]:
        """`markers` keeps the control tokens that calls are written with."""
        prompter, tokens = self._prompter, self._prompter.whole(prompt)
        if len(tokens) >= self._context:
            raise S2SError(f"The prompt has {len(tokens)} tokens, and llm.context allows {self._context}.")
        opening = self._opening(prompt, tokens)
        yield (usage := Usage(input=len(tokens), cached=self._memory.rewind(tokens, opening)))
        text = DecodeStream(skip_special_tokens=not markers)
        for _ in range(min(prompt.max_tokens or self._arguments.max_tokens, self._context - len(tokens))):
            while (logits := self._memory.advance(tokens, opening)) is None:
                yield ""
            token = self._sample(logits)
            if token in prompter.stop_tokens:
                return
            tokens.append(token)
            self._memory.expect(token)
            yield (usage := replace(usage, output=usage.output + 1))
            if token not in prompter.silent_tokens:
                yield text.step(prompter.tokenizer, token) or ""
        yield replace(usage, cut_short=True)

    def _opening(self, prompt: Prompt, tokens: list[int]) -> int:
        """How many of the tokens are instructions and tools, if they are enough to be worth sharing."""
        fixed = replace(prompt, messages=[each for each in prompt.messages[:1] if each.role == "system"])
        length = min(shared_length(self._prompter.opening(fixed)[:-1], tokens), len(tokens) - 1)
        return length if length >= _WORTH_SHARING else 0

    def _sample(self, logits: Logits) -> int:
        if not self._arguments.temperature:
            return int(logits.argmax())
        scores = (logits - logits.max()) / self._arguments.temperature
        likely = np.flatnonzero(scores >= np.log(_LEAST_CHANCE))
        return int(likely[np.argmax(scores[likely] + self._random.gumbel(size=len(likely)))])
