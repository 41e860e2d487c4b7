"""Our codes and waveform against the official package's, on small random checkpoints."""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from s2s.contracts import SpeechRequest
from s2s_handlers.qwen3.config import FRAME_SAMPLES
from s2s_handlers.qwen3.handler import Qwen3TTSArguments, Qwen3TTSHandler
from s2s_handlers.qwen3.orders import Order, Stage
from s2s_handlers.qwen3.runners import Arriving, PlainRunner
from scripts.qwen3.harness import SENTENCE, Take, run_peer
from scripts.qwen3.random_checkpoint import SIZES, write_checkpoint

TOLERANCE = 1e-3
PAST_THE_WINDOW = 110
LONG_STYLE = "Speak slowly and warmly, as if to a tired friend who has had a long day and wants no news."
VOICES = [
    {"text": SENTENCE, "speaker": "ryan", "language": "english"},
    {"text": "It's 20°C by the water, 你好", "speaker": "aiden", "language": "auto", "instruct": LONG_STYLE},
    {"text": "今天很冷", "speaker": "eric", "language": "chinese"},
]


def ours(folder: Path, case: dict[str, Any], frames: int | None) -> tuple[np.ndarray, np.ndarray]:
    settings = Qwen3TTSArguments(
        model=str(folder),
        device="cpu",
        temperature=0,
        fixed_frames=frames,
        non_streaming_mode=case["non_streaming_mode"],
    )
    handler, codes, launch = Qwen3TTSHandler(settings), {}, PlainRunner.launch

    def keeping_codes(runner: PlainRunner, stage: Stage, orders: Sequence[Order]) -> Arriving:
        result = launch(runner, stage, orders)
        if stage is Stage.PREDICTOR:
            codes[orders[0].start] = result.wait()[0]
        return result

    handler.load()
    with patch.object(PlainRunner, "launch", keeping_codes):
        request = SpeechRequest(case["speaker"], case["language"], case.get("instruct"))
        audio = Take(handler, [case["text"]], request).audio()
    handler.close()
    return np.stack(list(codes.values())), audio


def compare(
    packages: Path, folder: Path, label: str, cases: list[dict[str, Any]], frames: int | None
) -> bool:
    """With no number of `frames`, the model must end each utterance itself."""
    limited = [case | {"max_new_tokens": (frames or 40) + 1} for case in cases]
    peer = run_peer(packages, task="parity", folder=folder, dtype="float32", cases=limited)
    verdicts = []
    for index, case in enumerate(cases):
        codes, audio = ours(folder, case, frames)
        expected = peer[f"audio{index}"][FRAME_SAMPLES if frames else 0 :]
        same_codes = np.array_equal(codes, peer[f"codes{index}"])
        error = np.abs(audio - expected).max() if len(audio) == len(expected) else np.inf
        telling = 0.01 < expected.std() < 0.3 and np.abs(expected).max() < 1
        verdicts.append(same_codes and error < TOLERANCE and telling)
        print(
            f"{'ok  ' if verdicts[-1] else 'FAIL'} {label}, {case['speaker']}, "
            f"{'whole' if case['non_streaming_mode'] else 'streamed'} text: {len(codes)} frames, "
            f"codes {'equal' if same_codes else 'differ'}, waveform within {error:.0e}"
        )
    return all(verdicts)


def main(packages: Path, full_size: bool) -> bool:
    cases = [voice | {"non_streaming_mode": whole} for voice in VOICES for whole in (False, True)]
    verdicts = []
    with tempfile.TemporaryDirectory() as scratch:
        for size in SIZES:
            folder = write_checkpoint(Path(scratch, size), size, small=not full_size, readiness_to_end=0)
            chosen, frames = (cases[1:3], 76) if full_size else (cases, PAST_THE_WINDOW)
            verdicts.append(compare(packages, folder, size, chosen, frames))
        folder = write_checkpoint(Path(scratch, "ending"), readiness_to_end=8)
        verdicts.append(compare(packages, folder, "ending by itself", cases[1::2], None))
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1]), "--full-size" in sys.argv))
