"""Runs the official qwen-tts, or faster-qwen3-tts, in a process whose path holds that package.

The job comes as JSON on the command line; the results go to an .npz file.
"""

import json
import sys
import time
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from typing import Any
from unittest.mock import MagicMock

import numpy as np
import torch

# The packages import these to read files and for an older codec, and use none of them here.
UNUSED = "sox soundfile numba pooch einops torchaudio.compliance torchaudio.compliance.kaldi"
MISSING = [name for name in ("torchaudio", "librosa") if not find_spec(name)]
for unused in [*UNUSED.split(), *MISSING, *(["librosa.filters"] if "librosa" in MISSING else [])]:
    sys.modules[unused] = MagicMock(__spec__=ModuleSpec(unused, None))


def official(job: dict[str, Any]) -> Any:
    from qwen_tts import Qwen3TTSModel

    return Qwen3TTSModel.from_pretrained(job["folder"], dtype=getattr(torch, job["dtype"]))


def parity(job: dict[str, Any]) -> dict[str, Any]:
    peer, results = official(job), {}
    codec = peer.model.speech_tokenizer
    decode = codec.decode
    for index, case in enumerate(job["cases"]):

        def keeping_codes(items: list[dict[str, torch.Tensor]], name: str = f"codes{index}") -> Any:
            results[name] = items[0]["audio_codes"].numpy()
            return decode(items)

        codec.decode = keeping_codes
        if "ref_audio" in case:
            case["ref_audio"] = np.load(case["ref_audio"]), 24_000
        generate = {"base": "generate_voice_clone", "voice_design": "generate_voice_design"}.get(
            peer.model.tts_model_type, "generate_custom_voice"
        )
        audio, _ = getattr(peer, generate)(**case, do_sample=False, subtalker_dosample=False)
        results[f"audio{index}"] = audio[0]
    return results


def whole_batches(job: dict[str, Any]) -> dict[str, Any]:
    """It streams nothing, so its first audio comes with its last."""
    peer, results = official(job), {}

    def speak(streams: int, frames: int) -> int:
        audio, _ = peer.generate_custom_voice(
            [job["text"]] * streams, "ryan", "english", non_streaming_mode=False, max_new_tokens=frames + 1
        )
        return sum(map(len, audio))

    speak(1, 2)
    for streams in job["streams"]:
        began = time.perf_counter()
        samples = speak(streams, job["frames"])
        results[str(streams)] = time.perf_counter() - began, samples
    return results


def faster(job: dict[str, Any]) -> dict[str, Any]:
    from faster_qwen3_tts import FasterQwen3TTS

    peer = FasterQwen3TTS.from_pretrained(job["folder"])
    results: dict[str, Any] = {}
    for chunk in job["chunks"]:
        times = []
        for _ in range(4):
            began = time.perf_counter()
            chunks = peer.generate_custom_voice_streaming(
                job["text"],
                "ryan",
                "english",
                non_streaming_mode=False,
                max_new_tokens=job["frames"],
                min_new_tokens=job["frames"],
                chunk_size=chunk,
            )
            arrivals = [time.perf_counter() - began for _ in chunks]
            times.append((arrivals[0], arrivals[-1]))
        results[str(chunk)] = np.median(times[1:], 0)
    return results


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    task = {"parity": parity, "whole_batches": whole_batches, "faster": faster}[job["task"]]
    with torch.inference_mode():
        np.savez(job["output"], **task(job))
