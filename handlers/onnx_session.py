"""Running ONNX models within the process's thread budget."""

import math
import mmap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from s2s import machine


def open_session(model: Path, threads: int) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # Spinning threads gain a tenth on an idle machine, and double the time when anything else wants a core.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.enable_mem_pattern = False  # shapes differ from run to run, and each would keep a plan
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class CachedDecoder:
    """One sequence's way through a decoder that `Graph` wrote, with `room` for so many tokens."""

    def __init__(self, session: Any, room: int, fixed_inputs: Mapping[str, Any] | None = None) -> None:
        from onnxruntime import OrtValue

        self._session = session
        self._length = 0
        self._binding = session.io_binding()
        self._values = {
            name: OrtValue.ortvalue_from_numpy(value) for name, value in (fixed_inputs or {}).items()
        }
        self._binding.bind_output("logits")  # first among the outputs
        for cache in session.get_inputs():
            if "room" in cache.shape:
                # One buffer is both input and output, so nothing is copied and rewinding is free.
                buffer = _lazy_zeros([room if size == "room" else size for size in cache.shape])
                self._values[cache.name] = OrtValue.ortvalue_from_numpy(buffer)
                self._binding.bind_ortvalue_output(f"new_{cache.name}", self._values[cache.name])
        for name, value in self._values.items():
            self._binding.bind_ortvalue_input(name, value)

    def rewind(self, length: int) -> int:
        self._length = length
        return length

    def read(self, tokens: Sequence[int]) -> NDArray[np.float32]:
        """Add tokens. Returns rows of logits, of which the last is for the token that comes next."""
        length = self._length + len(tokens)
        self._binding.bind_cpu_input("tokens", np.array([tokens], np.int64))
        self._binding.bind_cpu_input("positions", np.arange(self._length, length, dtype=np.int32))
        self._binding.bind_output("logits")
        with machine.all_cores:
            self._session.run_with_iobinding(self._binding)
        self._length = length
        logits: NDArray[np.float32] = self._binding.get_outputs()[0].numpy()[0].copy()
        return logits


def _lazy_zeros(shape: Sequence[int]) -> NDArray[np.float32]:
    """Takes memory only as it is written, and gives it back when dropped; the heap promises neither."""
    return np.frombuffer(mmap.mmap(-1, 4 * math.prod(shape), access=mmap.ACCESS_COPY), np.float32).reshape(
        shape
    )
