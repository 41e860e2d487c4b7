"""Running ONNX models within the process's thread budget."""

import math
import mmap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


def open_session(model: Path, threads: int, may_overflow: bool = True) -> Any:
    """Guarding against overflow slows a long input's int8 products. Those of `Graph` need no guard."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # Spinning threads gain a tenth on an idle machine, and double the time when anything else wants a core.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Without VNNI, int8 products overflow, and a model would answer differently on such a CPU.
    options.add_session_config_entry("session.x64quantprecision", str(int(may_overflow)))
    options.enable_mem_pattern = False  # shapes differ from run to run, and each would keep a plan
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


Arrays = Mapping[str, NDArray[Any]]


def empty_caches(session: Any, sequences: int, room: int) -> Arrays:
    """For a decoder that `Graph` wrote, each shaped (sequences, heads, room for tokens, head size)."""
    caches = (each for each in session.get_inputs() if "room" in each.shape)
    return {each.name: _lazy_zeros([sequences, each.shape[1], room, each.shape[3]]) for each in caches}


class Decoder:
    """A decoder bound to its caches. Each is both input and output, so nothing is copied."""

    def __init__(self, session: Any, caches: Arrays, fixed_inputs: Arrays | None = None) -> None:
        from onnxruntime import OrtValue

        self._session, self._binding = session, session.io_binding()
        inputs = {**caches, **(fixed_inputs or {})}
        self._values = {name: OrtValue.ortvalue_from_numpy(value) for name, value in inputs.items()}
        self._binding.bind_output("logits")  # first among the outputs
        for name, value in self._values.items():
            self._binding.bind_ortvalue_input(name, value)
            if name in caches:
                self._binding.bind_ortvalue_output(f"new_{name}", value)

    def run(self, tokens: Sequence[Sequence[int]], starts: Sequence[int]) -> NDArray[np.float32]:
        """Write each sequence's tokens from its start on. Its last row of logits is for the next token."""
        positions = np.add.outer(starts, np.arange(len(tokens[0]))).astype(np.int32)
        self._binding.bind_cpu_input("tokens", np.array(tokens, np.int64))
        self._binding.bind_cpu_input("positions", positions.ravel())
        self._binding.bind_output("logits")
        self._session.run_with_iobinding(self._binding)
        logits: NDArray[np.float32] = self._binding.get_outputs()[0].numpy().copy()
        return logits


def _lazy_zeros(shape: Sequence[int]) -> NDArray[np.float32]:
    """Takes memory only as it is written, and gives it back when dropped; the heap promises neither."""
    return np.frombuffer(mmap.mmap(-1, 4 * math.prod(shape), access=mmap.ACCESS_COPY), np.float32).reshape(
        shape
    )
