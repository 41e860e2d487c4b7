"""Our engine beside the official package on the CPU, at the full 0.6B size with random weights."""

import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from s2s_handlers.qwen3.config import FRAME_SAMPLES
from s2s_handlers.qwen3.handler import Qwen3TTSArguments, Qwen3TTSHandler
from scripts.qwen3.harness import FRAMES, SENTENCE, Take, run_peer
from scripts.qwen3.random_checkpoint import write_checkpoint

STREAMS = (1, 8)


def compare(packages: Path, folder: Path, dtype: str) -> bool:
    peer = run_peer(
        packages,
        task="whole_batches",
        folder=folder,
        dtype=dtype,
        text=SENTENCE,
        frames=FRAMES,
        streams=STREAMS,
    )
    settings = Qwen3TTSArguments.model_validate(
        {"model": str(folder), "device": "cpu", "dtype": dtype, "slots": max(STREAMS), "fixed_frames": FRAMES}
    )
    verdicts = []
    with closing(Qwen3TTSHandler(settings)) as tts:
        tts.load()
        for streams in STREAMS:
            began = time.perf_counter()
            takes = [Take(tts, [SENTENCE]) for _ in range(streams)]
            frames = sum(len(take.audio()) // FRAME_SAMPLES + 1 for take in takes)  # the first is withheld
            rate, first = frames / (time.perf_counter() - began), max(take.arrivals[0] for take in takes)
            peer_first, peer_samples = peer[str(streams)]
            peer_rate = peer_samples / FRAME_SAMPLES / peer_first
            print(
                f"{dtype}, {streams} at once: first audio {first:.2f} s against {peer_first:.2f} s "
                f"({peer_first / first:.1f} times sooner); "
                f"{rate:.1f} frames a second against {peer_rate:.1f} "
                f"({rate / peer_rate:.2f} times)",
                flush=True,
            )
            verdicts.append(rate >= peer_rate and (streams > 1 or peer_first >= 10 * first))
    return all(verdicts)


def main(packages: Path) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_checkpoint(Path(scratch), "0.6B", small=False, readiness_to_end=0)
        verdicts = [compare(packages, folder, dtype) for dtype in ("float32", "bfloat16")]
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1])))
