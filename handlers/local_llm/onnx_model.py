"""The quick CPU path: int8 on ONNX Runtime, for the Llama family."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from s2s import hub, machine

from ..onnx_session import open_session
from .model import Cache, Logits

LONGEST_CONTEXT = 8192


def supports(config: Mapping[str, Any], context: int) -> bool:
    window = config.get("use_sliding_window", True) and config.get("sliding_window")
    return (
        config.get("model_type") in ("llama", "mistral", "qwen2", "qwen3")
        and config.get("hidden_act") == "silu"
        and "quantization_config" not in config
        and context <= min(window or context, LONGEST_CONTEXT)
    )


def converted(checkpoint: Path) -> Path:
    return hub.converted(checkpoint, f"{__package__}.convert") / "model.onnx"


class OnnxModel:
    stride = 32

    def __init__(self, file: Path, context: int) -> None:
        self._session = open_session(file, machine.threads())
        self._context = context

    def cache(self) -> Cache:
        return _Cache(self._session, self._context)


class _Cache:
    def __init__(self, session: Any, context: int) -> None:
        from onnxruntime import OrtValue

        self._session = session
        self._length = 0
        self._binding = session.io_binding()
        self._binding.bind_output("logits")
        self._buffers = []
        for value in session.get_inputs():
            if "room" in value.shape:
                # One buffer is both input and output, so nothing is copied and rewinding is free.
                shape = [context if size == "room" else size for size in value.shape]
                self._buffers.append(buffer := OrtValue.ortvalue_from_numpy(np.zeros(shape, np.float32)))
                self._binding.bind_ortvalue_input(value.name, buffer)
                self._binding.bind_ortvalue_output(f"new_{value.name}", buffer)

    def rewind(self, length: int) -> int:
        self._length = length
        return length

    def read(self, tokens: Sequence[int]) -> Logits:
        length = self._length + len(tokens)
        self._binding.bind_cpu_input("tokens", np.array([tokens], np.int64))
        self._binding.bind_cpu_input("last", np.array([length - 1], np.int32))
        self._binding.bind_cpu_input("length", np.array(length, np.int32))
        with machine.all_cores:
            self._session.run_with_iobinding(self._binding)
        self._length = length
        logits: Logits = self._binding.get_outputs()[0].numpy().flatten()
        return logits
