"""Everything about the engine that needs a GPU, on random weights. Without one, a small size on the CPU."""

import argparse
import sys
import tempfile
import time
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import torch

from s2s.bench.tts import chart, sweep
from s2s_handlers.qwen3 import loading
from s2s_handlers.qwen3.engine import Engine
from s2s_handlers.qwen3.handler import Qwen3TTSArguments, Qwen3TTSHandler
from s2s_handlers.qwen3.model import Model
from s2s_handlers.qwen3.ops import CompiledOps
from s2s_handlers.qwen3.rehearsal import check_against_plain, step_seconds
from s2s_handlers.qwen3.runners import GraphRunner, PlainRunner, every_shape
from s2s_handlers.qwen3.scheduler import Device
from scripts.qwen3.harness import FRAMES, SENTENCE, run_peer
from scripts.qwen3.random_checkpoint import SIZES, write_checkpoint

RATES = (1, 6, 10, 20)
LEADING_SILENCE_MS = 10
"""In Nari Labs' audio at p95. Random weights are audible at once."""


def load(tts: Qwen3TTSHandler) -> tuple[Model, GraphRunner | PlainRunner]:
    """Loads the handler as the product does, and finds the model and the runner that it chose."""
    began = time.monotonic()
    with patch.object(loading, "Engine", wraps=Engine) as engine:
        tts.load()
    runner, capacity = engine.call_args.args
    path = f"{type(runner).__name__} and {type(runner.ops).__name__}"
    print(f"Ready in {time.monotonic() - began:.0f} s with {path}, for {capacity} streams")
    return runner.model, runner


def show_steps(model: Model, runner: Device) -> None:
    print("\nMilliseconds a step, from launch to result")
    rows: dict[str, list[str]] = {}
    for stage, width, batch in every_shape(runner.shapes):
        seconds = step_seconds(model, runner, stage, width, batch, start=0, repeats=9)
        rows.setdefault(f"{stage.value} x{width}", []).append(f"{batch}: {seconds * 1000:.2f}")
    for label, cells in rows.items():
        print(f"{label:14} batch {'  '.join(cells)}")


def show_peer(folder: Path, packages: Path | None) -> None:
    if not torch.cuda.is_available() or not (packages or find_spec("faster_qwen3_tts")):
        print("\nfaster-qwen3-tts was not run: it needs a GPU, and to be installed or given with --peer")
        return
    times = run_peer(packages, task="faster", folder=folder, text=SENTENCE, frames=FRAMES, chunks=[2, 8])
    print("\nfaster-qwen3-tts, one caller, in its own process with no HTTP")
    for chunk, (first, last) in times.items():
        print(f"chunks of {chunk} frames: first audio {first * 1000:.1f} ms, last {last * 1000:.0f} ms")


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES, default="1.7B")
    parser.add_argument("--seconds", type=float, help="at each rate; 30 on a GPU, else 2")
    parser.add_argument("--peer", type=Path, help="a folder into which faster-qwen3-tts is installed")
    options = parser.parse_args()
    cuda = torch.cuda.is_available()
    print(torch.cuda.get_device_name() if cuda else "No GPU: a small model on the CPU", torch.__version__)

    with tempfile.TemporaryDirectory() as scratch:
        folder = write_checkpoint(
            Path(scratch), options.size, small=not cuda, device="cuda" if cuda else "cpu"
        )
        torch.cuda.empty_cache()
        settings = Qwen3TTSArguments(model=scratch, language="en", fixed_frames=FRAMES if cuda else 6)
        with closing(Qwen3TTSHandler(settings)) as tts:
            model, runner = load(tts)
            if cuda:
                print(f"GPU memory: {torch.cuda.memory_reserved() / 2**30:.1f} GB")
            errors = check_against_plain(model, runner)
            print("Against the plain path:", ", ".join(f"{name} {x:.3f}" for name, x in errors.items()))
            show_steps(model, runner)
            points = list(sweep(tts, None, RATES, options.seconds or (30 if cuda else 2)))
        print(f"\n{chart(points)}")
        for point in points:
            first, last = point["first_audio"]["p95_ms"], point["last_audio"]["p95_ms"]
            print(
                f"At {point['rps']}: p95 {first} ms, or {first + LEADING_SILENCE_MS:.1f} ms with "
                f"{LEADING_SILENCE_MS} ms of silence added; last audio {last:.0f} ms"
            )
        show_peer(folder, options.peer)
    faults = ("failed", "refused", "underruns") if cuda else ("failed",)
    on_the_fast_path = isinstance(runner.ops, CompiledOps) or not cuda
    return on_the_fast_path and not any(point[fault] for point in points for fault in faults)


if __name__ == "__main__":
    sys.exit(not main())
