"""The quick CPU path: int8 on ONNX Runtime, for the Llama family."""

import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from weakref import WeakSet

from s2s import hub, machine

from ..onnx_session import open_session
from .model import Cache
from .shelf import Shelf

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
    return hub.converted(checkpoint, f"{__package__}.convert", revision=4) / "model.onnx"


class OnnxModel:
    stride = 32

    def __init__(self, file: Path, context: int) -> None:
        self._session = open_session(file, machine.threads())
        self._context = context
        self._shelves: WeakSet[Shelf] = WeakSet()  # each goes, with its memory, when its last cache does
        self._lock = threading.Lock()

    def cache(self) -> Cache:
        with self._lock:
            shelves = [shelf for shelf in self._shelves if not shelf.full]
            shelf = shelves[0] if shelves else Shelf(self._session, self._context)
            self._shelves.add(shelf)
            return shelf.new_cache()
