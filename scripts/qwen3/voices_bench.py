"""How soon cloned voices start beside a built-in one, on random weights, on the best device."""

import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from s2s.contracts import NamedVoice, SpeechRequest
from s2s_handlers.qwen3.handler import Qwen3TTSArguments, Qwen3TTSHandler
from scripts.qwen3.harness import SENTENCE, first_audio, scratch_folder, write_recording
from scripts.qwen3.random_checkpoint import write_checkpoint


def show(folder: Path, voices: dict[str, NamedVoice], rounds: int) -> None:
    settings = Qwen3TTSArguments(model=str(folder), voices=voices, language="en", fixed_frames=2, slots=1)
    with closing(Qwen3TTSHandler(settings)) as tts:
        tts.download()
        for start in ("first", "later") if voices else ():
            began = time.perf_counter()
            tts._prepare_voices()
            print(f"Preparing {len(voices)} voices at the {start} start: {time.perf_counter() - began:.2f} s")
        tts.load()
        names = list(voices) or ["ryan"]
        times = [[first_audio(tts, SpeechRequest(name)) for name in names] for _ in range(rounds)]
    for name, seconds in zip(names, np.median(times, 0), strict=True):
        print(f"{name}: first audio in {seconds * 1000:.1f} ms", flush=True)


def main(full_size: bool) -> None:
    rounds = 5 if full_size else 40
    with scratch_folder() as scratch:
        short, long = (write_recording(scratch / f"{seconds}.wav", seconds) for seconds in (3, 8))
        voices = {
            "by embedding": NamedVoice(recording=short, cloning="embedding"),
            "in context, 3 s": NamedVoice(recording=short, transcript="Hello there how are we today."),
            "in context, 8 s": NamedVoice(recording=long, transcript=f"{SENTENCE} {SENTENCE}"),
        }
        for kind, named in (("custom_voice", {}), ("base", voices)):
            show(write_checkpoint(scratch / "model", "0.6B", not full_size, kind=kind), named, rounds)


if __name__ == "__main__":
    main("--full-size" in sys.argv)
