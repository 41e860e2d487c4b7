"""What our layer adds to mlx-audio's own first audio, on a small random checkpoint."""

import io
import sys
import time
from contextlib import closing, redirect_stdout
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from s2s_handlers.qwen3.handler import Qwen3TTSArguments, Qwen3TTSHandler
from s2s_handlers.qwen3.mlx_runner import mlx_thread
from scripts.qwen3.harness import SENTENCE, first_audio, scratch_folder
from scripts.qwen3.random_checkpoint import write_checkpoint

MOST_ADDED_MS = 5
ROUNDS = 40


def load_theirs(folder: Path) -> Any:
    from mlx_audio.tts import load_model

    # It guesses from a kernel's size whether that is in MLX's layout, wrongly for ones as small as these.
    guess = "mlx_audio.tts.models.qwen3_tts.qwen3_tts.check_array_shape_qwen3"
    with redirect_stdout(io.StringIO()), patch(guess, return_value=False):
        return load_model(Path(folder))


def their_first_audio(model: Any) -> float:
    began = time.perf_counter()
    chunks = model.generate_custom_voice(SENTENCE, "ryan", "english", stream=True, streaming_interval=0.08)
    np.array(next(chunks).audio)
    return time.perf_counter() - began


def main() -> bool:
    with scratch_folder() as scratch:
        folder = write_checkpoint(scratch / "model", readiness_to_end=0)
        settings = Qwen3TTSArguments(
            model=str(folder),
            device="mlx",
            dtype="bfloat16",
            language="en",
            chunk_frames=(1,),
            non_streaming_mode=True,  # the only layout that mlx-audio has
        )
        with closing(Qwen3TTSHandler(settings)) as tts:
            tts.load()
            from s2s_handlers.qwen3.mlx_model import MlxModel

            model, rounds, steps, step = (
                mlx_thread.submit(load_theirs, folder).result(),
                [],
                [],
                MlxModel.step,
            )

            def timed(*arguments: Any) -> Any:
                began = time.perf_counter()
                rows = step(*arguments)
                steps.append(time.perf_counter() - began)
                return rows

            with patch.object(MlxModel, "step", timed):
                for _ in range(ROUNDS):
                    theirs = mlx_thread.submit(their_first_audio, model).result()
                    steps.clear()
                    ours = first_audio(tts)
                    rounds.append((theirs, ours, ours - theirs, ours - sum(steps[:3])))
    theirs, ours, added, outside = np.median(rounds[2:], 0) * 1000
    print(
        f"First audio, one frame: mlx-audio {theirs:.1f} ms, ours {ours:.1f} ms, added {added:+.1f} ms. "
        f"Of ours, {outside:.1f} ms is outside the three MLX steps."
    )
    return bool(max(added, outside) < MOST_ADDED_MS)


if __name__ == "__main__":
    sys.exit(not main())
