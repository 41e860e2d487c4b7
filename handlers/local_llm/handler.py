"""The local LLM handler: a cache for each conversation, reused as far as the prompt is unchanged."""

import json
from collections.abc import Generator, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import Field

from s2s import hub, machine
from s2s.contracts import Arguments, Chat, Message, Prompt, S2SError, ToolCall, Usage

from . import onnx_model
from .model import Logits, Model

if TYPE_CHECKING:
    from .prompt import Prompter

_DEFAULT_MODELS = {
    "cpu": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "cuda": "Qwen/Qwen2.5-1.5B-Instruct",
    "mps": "Qwen/Qwen2.5-1.5B-Instruct",
}
_FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model*.safetensors"]
_OTHER_FILES = ["generation_config.json", "*.jinja", "model.safetensors.index.json"]
_LEAST_CHANCE = 0.1  # of the best token's; a small model's long tail is nonsense


class LocalLLMArguments(Arguments):
    model: str | None = Field(
        None,
        description="A chat checkpoint's hub name or folder. Unset: SmolLM2-360M, or Qwen2.5-1.5B on a GPU.",
    )
    device: Literal["auto", "cpu", "cuda", "mps"] = Field("auto", description="Where the model runs.")
    context: int = Field(2048, ge=256, description="Tokens of prompt and reply that the model keeps in view.")
    max_tokens: int = Field(256, ge=1, description="The longest reply, in tokens.")
    temperature: float = Field(0.3, ge=0, le=2, description="Randomness of the replies; 0 is greedy.")


class LocalLLMHandler:
    Arguments = LocalLLMArguments
    remote = False
    calls_tools = False

    def __init__(self, arguments: LocalLLMArguments | None = None) -> None:
        self.arguments = arguments or LocalLLMArguments()

    def download(self) -> None:
        self._files()

    def load(self) -> None:
        from .prompt import Prompter

        checkpoint, graph, context = self._files()
        self._room = context - min(self.arguments.max_tokens, context // 4)
        self._context = context
        with hub.loading(self._name):
            self._prompter = Prompter(checkpoint)
            if graph:
                self._model: Model = onnx_model.OnnxModel(graph, context)
            else:
                machine.share_cores()
                from .torch_model import TorchModel

                self._model = TorchModel(checkpoint, self._device)
            list(self.chat().reply(Prompt([Message("user", "Hello.")], max_tokens=2)))

    def close(self) -> None:
        pass

    def chat(self) -> Chat:
        return _Chat(self._model, self._prompter, self.arguments, self._context)

    def fullness(self, prompt: Prompt) -> float:
        return len(self._prompter.opening(prompt.messages)) / self._room

    @property
    def _device(self) -> machine.Device:
        return machine.best_device() if self.arguments.device == "auto" else self.arguments.device

    @property
    def _name(self) -> str:
        return self.arguments.model or _DEFAULT_MODELS[self._device]

    def _files(self) -> tuple[Path, Path | None, int]:
        """The checkpoint, its int8 graph if it can have one, and the context that it allows."""
        checkpoint = hub.fetch(self._name, _FILES, _OTHER_FILES)
        with hub.loading(self._name):
            config = json.loads((checkpoint / "config.json").read_bytes())
        context = min(self.arguments.context, config.get("max_position_embeddings") or self.arguments.context)
        quick = self._device == "cpu" and onnx_model.supports(config, context)
        return checkpoint, onnx_model.converted(checkpoint) if quick else None, context


class _Chat:
    def __init__(
        self, model: Model, prompter: "Prompter", arguments: LocalLLMArguments, context: int
    ) -> None:
        self._cache = model.cache()
        self._cached: list[int] = []
        self._stride = model.stride
        self._prompter = prompter
        self._arguments = arguments
        self._context = context
        self._random = np.random.default_rng()

    def prepare(self, prompt: Prompt) -> Iterable[None]:
        tokens = self._prompter.opening(prompt.messages)[: self._context]
        while _shared_length(self._cached, tokens) < len(tokens):
            self._advance(tokens)
            yield

    def reply(self, prompt: Prompt) -> Generator[str | ToolCall | Usage, None, None]:
        from tokenizers.decoders import DecodeStream

        tokens = self._prompter.whole(prompt.messages)
        if len(tokens) >= self._context:
            raise S2SError(f"The prompt has {len(tokens)} tokens, and llm.context allows {self._context}.")
        text = DecodeStream(skip_special_tokens=True)
        for _ in range(min(prompt.max_tokens or self._arguments.max_tokens, self._context - len(tokens))):
            while (logits := self._advance(tokens)) is None:
                yield ""
            token = self._sample(logits)
            if token in self._prompter.stop_tokens:
                return
            tokens.append(token)
            yield text.step(self._prompter.tokenizer, token) or ""

    def _advance(self, tokens: list[int]) -> Logits | None:
        """Bring the cache one step nearer to these tokens, whatever it held. Once there, score the next."""
        kept = self._cache.rewind(min(_shared_length(self._cached, tokens), len(tokens) - 1))
        del self._cached[kept:]
        new = tokens[kept : kept + self._stride]
        logits: Logits = self._cache.read(new)[-1]
        self._cached += new
        return logits if len(self._cached) == len(tokens) else None

    def _sample(self, logits: Logits) -> int:
        if not self._arguments.temperature:
            return int(logits.argmax())
        scores = (logits - logits.max()) / self._arguments.temperature
        likely = np.flatnonzero(scores >= np.log(_LEAST_CHANCE))
        return int(likely[np.argmax(scores[likely] + self._random.gumbel(size=len(likely)))])


def _shared_length(first: list[int], second: list[int]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))
