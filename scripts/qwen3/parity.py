"""Our codes and waveform against the official package's, on small random checkpoints."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from s2s.contracts import NamedVoice, SpeechRequest
from s2s_handlers.qwen3 import named_voices
from s2s_handlers.qwen3.config import FRAME_SAMPLES
from s2s_handlers.qwen3.handler import Qwen3TTSArguments, Qwen3TTSHandler
from s2s_handlers.qwen3.orders import Order, Stage
from s2s_handlers.qwen3.runners import Arriving, PlainRunner
from scripts.qwen3.harness import SENTENCE, Take, run_peer, scratch_folder, write_recording
from scripts.qwen3.random_checkpoint import SIZES, write_checkpoint

TOLERANCE = 1e-3
PAST_THE_WINDOW = 110
LONG_STYLE = "Speak slowly and warmly, as if to a tired friend who has had a long day and wants no news."
VOICES = [
    {"text": SENTENCE, "speaker": "ryan", "language": "english"},
    {"text": "It's 20°C by the water, 你好", "speaker": "aiden", "language": "auto", "instruct": LONG_STYLE},
    {"text": "今天很冷", "speaker": "eric", "language": "chinese"},
]


def named_voice(case: dict[str, Any]) -> NamedVoice | None:
    """Our settings for the voice that these arguments of the official package give."""
    if "ref_audio" in case:
        cloning = "embedding" if case["x_vector_only_mode"] else "context"
        return NamedVoice(recording=case["ref_audio"], transcript=case["ref_text"], cloning=cloning)
    return None if "speaker" in case else NamedVoice(description=case["instruct"])


def ours(folder: Path, case: dict[str, Any], frames: int | None) -> tuple[np.ndarray, np.ndarray]:
    """The frames, with those of any reference in front, and the audio."""
    voice = named_voice(case)
    settings = Qwen3TTSArguments(
        model=str(folder),
        voices={"own": voice} if voice else {},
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
        request = SpeechRequest(
            case.get("speaker"), case["language"], None if voice else case.get("instruct")
        )
        audio = Take(handler, [case["text"]], request).audio()
    handler.close()
    reference = [frame for clone in handler._prepare_voices() for frame in clone.frames]
    return np.stack([*reference, *codes.values()]), audio


def describe(case: dict[str, Any]) -> str:
    if not (voice := named_voice(case)):
        return str(case["speaker"])
    return f"{voice.recording.name} by {voice.cloning}" if voice.recording else "described"


def compare(
    packages: Path, folder: Path, label: str, cases: list[dict[str, Any]], frames: int | None
) -> bool:
    """With no number of `frames`, the model must end each utterance itself."""
    limited = [case | {"max_new_tokens": (frames or 40) + 1} for case in cases]
    for index, case in enumerate(limited):
        if (voice := named_voice(case)) and voice.recording:  # both hear it trimmed and padded
            case["ref_audio"] = folder / f"reference{index}.npy"
            np.save(case["ref_audio"], named_voices.read(voice))
    peer = run_peer(packages, task="parity", folder=folder, dtype="float32", cases=limited)
    verdicts = []
    for index, case in enumerate(cases):
        codes, audio = ours(folder, case, frames)
        expected = peer[f"audio{index}"]
        stray = len(expected) % FRAME_SAMPLES  # its rounding may leave the last sample of a reference
        expected = expected[min(stray, 1) + (FRAME_SAMPLES if frames else 0) :]
        same_codes = np.array_equal(codes, peer[f"codes{index}"])
        error = np.abs(audio - expected).max() if len(audio) == len(expected) else np.inf
        telling = 0.01 < expected.std() < 0.3 and np.abs(expected).max() < 1
        verdicts.append(same_codes and error < TOLERANCE and telling)
        print(
            f"{'ok  ' if verdicts[-1] else 'FAIL'} {label}, {describe(case)}, "
            f"{'whole' if case['non_streaming_mode'] else 'streamed'} text: {len(codes)} frames, "
            f"codes {'equal' if same_codes else 'differ'}, waveform within {error:.0e}"
        )
    return all(verdicts)


def in_both_layouts(*voices: dict[str, Any]) -> list[dict[str, Any]]:
    return [voice | {"non_streaming_mode": whole} for voice in voices for whole in (False, True)]


def clones(folder: Path) -> list[dict[str, Any]]:
    """The text outlasts the short recording's frames. The long one outlasts the encoder's stated window."""
    short, long = (write_recording(folder / f"{seconds}s.wav", seconds) for seconds in (2, 12))
    base = {"text": SENTENCE, "language": "english", "ref_text": "Hello there.", "x_vector_only_mode": False}
    return in_both_layouts(
        base | {"ref_audio": short, "x_vector_only_mode": True},
        base
        | {"ref_audio": short, "text": "Quizzical vexing jackdaws gobble fizzy kumquats", "language": "auto"},
        base | {"ref_audio": long},
    )


def main(packages: Path, full_size: bool) -> bool:
    cases = in_both_layouts(*VOICES)
    verdicts = []
    with scratch_folder() as scratch:
        for size in SIZES:
            folder = write_checkpoint(Path(scratch, size), size, small=not full_size, readiness_to_end=0)
            chosen, frames = (cases[1:3], 76) if full_size else (cases, PAST_THE_WINDOW)
            verdicts.append(compare(packages, folder, size, chosen, frames))
        folder = write_checkpoint(Path(scratch, "ending"), readiness_to_end=8)
        verdicts.append(compare(packages, folder, "ending by itself", cases[1::2], None))
        frames = 30 if full_size else 90
        folder = write_checkpoint(scratch / "base", small=not full_size, readiness_to_end=0, kind="base")
        verdicts.append(compare(packages, folder, "Base", clones(scratch), frames))
        folder = write_checkpoint(
            scratch / "design", small=not full_size, readiness_to_end=0, kind="voice_design"
        )
        described = in_both_layouts({"text": SENTENCE, "language": "english", "instruct": LONG_STYLE})
        verdicts.append(compare(packages, folder, "VoiceDesign", described, frames))
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1]), "--full-size" in sys.argv))
