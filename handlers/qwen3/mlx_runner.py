"""The engine's device on Apple silicon."""

import sys
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from .config import Config, Qwen3Error
from .engine import Engine
from .orders import Order, Stage
from .policy import Shapes, shapes_for
from .sizing import SLOTS_WITHOUT_CUDA
from .voice import Clone, in_context

if TYPE_CHECKING:
    from .mlx_model import MlxModel


class _ClearsStreams:
    """A thread that has used MLX must do this as it ends, or the process may abort at its exit."""

    def __del__(self) -> None:
        if core := sys.modules.get("mlx.core"):
            core.clear_streams()


_dies_with_the_thread = threading.local()
mlx_thread = ThreadPoolExecutor(1, "mlx", lambda: setattr(_dies_with_the_thread, "last", _ClearsStreams()))
"""MLX's streams belong to the thread that made them, so this one imports it and does all of its work."""


class _Computing:
    def __init__(self, future: Future[NDArray[Any]]) -> None:
        self._future = future

    def ready(self) -> bool:
        return self._future.done()

    def wait(self) -> NDArray[Any]:
        return self._future.result()


class MlxRunner:
    def __init__(self, model: "MlxModel", shapes: Shapes) -> None:
        self._model, self.shapes = model, shapes

    def launch(self, stage: Stage, orders: Sequence[Order]) -> _Computing:
        return _Computing(mlx_thread.submit(self._model.step, stage, orders))


def start_engine(
    folder: Path,
    config: Config,
    dtype: str | None,
    slots: int | None,
    chunks: Sequence[int],
    clones: Sequence[Clone],
) -> Engine:
    if not (find_spec("mlx") and find_spec("mlx_audio")):
        raise Qwen3Error("on MLX, Qwen3-TTS needs mlx-audio, which is not installed; or set tts.device=cpu")
    capacity = slots or SLOTS_WITHOUT_CUDA

    def load() -> "MlxModel":
        from .mlx_model import MlxModel

        return MlxModel(folder, config, dtype or "8bit", capacity, clones)

    shapes = shapes_for(capacity, chunks, references=bool(in_context(clones)))
    return Engine(MlxRunner(mlx_thread.submit(load).result(), shapes), capacity)
