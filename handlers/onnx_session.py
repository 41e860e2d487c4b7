"""Opening ONNX models within the process's thread budget."""

from pathlib import Path
from typing import Any


def open_session(model: Path, threads: int) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # Spinning between operators is what makes small steps quick; between runs it starves the next model.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.enable_mem_pattern = False  # shapes differ from run to run, and each would keep a plan
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
