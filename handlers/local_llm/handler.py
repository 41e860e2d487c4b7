"""The local LLM handler: which checkpoint runs, and on which runtime."""

import json
from pathlib import Path
from typing import Literal

from pydantic import Field

from s2s import hub, machine
from s2s.contracts import Arguments, Chat, Message, PathOrName, Prompt

from ..chat_format import MissingTools
from . import onnx_model
from .model import Model

_DEFAULT_MODELS = {
    "cpu": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "cuda": "Qwen/Qwen2.5-1.5B-Instruct",
    "mps": "Qwen/Qwen2.5-1.5B-Instruct",
}
_FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model*.safetensors"]
_OTHER_FILES = ["generation_config.json", "*.jinja", "model.safetensors.index.json"]
_TEMPLATES_FOR_TOOLS = {"SmolLM2-1.7B-Instruct": Path(__file__).with_name("smollm2_tools.jinja")}


class LocalLLMArguments(Arguments):
    model: PathOrName | None = Field(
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

    def __init__(self, arguments: LocalLLMArguments | None = None) -> None:
        self.arguments = arguments or LocalLLMArguments()

    @property
    def calls_tools(self) -> bool:
        return self._prompter.call_format is not None

    def download(self) -> None:
        self._files()

    def load(self) -> None:
        from .memory import Openings
        from .prompt import Prompter

        checkpoint, graph, context = self._files()
        self._room = context - min(self.arguments.max_tokens, context // 4)
        self._context, self._openings = context, Openings()
        self._missing_tools = MissingTools(f"The LLM {self._name} cannot call tools.")
        with hub.loading(self._name):
            self._prompter = Prompter(checkpoint, _TEMPLATES_FOR_TOOLS.get(Path(self._name).name))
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
        from .chat import LocalChat
        from .memory import Memory

        memory = Memory(self._model, self._openings)
        return LocalChat(memory, self._prompter, self.arguments, self._context, self._missing_tools)

    def fullness(self, prompt: Prompt) -> float:
        return len(self._prompter.opening(prompt)) / self._room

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
