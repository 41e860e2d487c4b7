"""Voice-to-voice latency: recordings go through real sessions in real time, one session to a recording."""

import threading
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from s2s.audio.recording import RecordingStreamer
from s2s.bench.figures import bars, percentiles
from s2s.contracts import Audio, S2SError
from s2s.dialogue.commands import CancelReply
from s2s.dialogue.events import Event, ReplyAudio, ReplyEnded, SpeechStarted, Transcribed, TurnReport
from s2s.runtime.runtime import Runtime

STAGES = {
    "vad_latency": "pause",
    "stt_latency": "stt",
    "llm_latency": "llm",
    "tts_latency": "tts",
    "hold_latency": "hold",
}
"""The fields of a `TurnReport` that lie between the user's last word and the first sound, by their labels."""

_TOTAL = "first_audio_latency"


@dataclass(frozen=True)
class Trial:
    report: TurnReport | None
    """Of the reply to the recording's last words, if there was one."""
    cut_in: bool
    """A reply sounded before the speaker had finished."""


class _Observer:
    def __init__(self) -> None:
        self.answered = self.cut_in = False
        self.report: TurnReport | None = None
        self.error: str | None = None

    def __call__(self, event: Event) -> None:
        match event:
            case SpeechStarted():
                self.cut_in |= self.answered
                self.answered = False
            case ReplyAudio():
                self.answered = True
            case TurnReport():
                self.report = event
            case ReplyEnded(error=str(error)) | Transcribed(error=str(error)):
                self.error = error


def measure(runtime: Runtime, recording: Audio) -> Trial:
    seen, played = _Observer(), threading.Event()
    with closing(runtime.open(seen)) as session, closing(RecordingStreamer(recording)) as streamer:
        streamer.start(session.hear, lambda _error: played.set(), runtime.handlers.tts.sample_rate)
        played.wait()
        while not session.wait_idle(0.1):
            if seen.answered:
                session.send(CancelReply())
    if seen.error:
        raise S2SError(seen.error)
    return Trial(seen.report if seen.answered else None, seen.cut_in)


def summary(trials: Sequence[Trial]) -> dict[str, Any]:
    reports = [trial.report for trial in trials if trial.report]
    figures: dict[str, Any] = {
        "turns": len(trials),
        "unanswered": len(trials) - len(reports),
        "cut_in": sum(trial.cut_in for trial in trials),
    }
    for key in (*STAGES, _TOTAL):
        figures[key] = percentiles(getattr(report, key) or 0.0 for report in reports)
    return figures


def chart(figures: dict[str, Any]) -> str:
    rows = {label: figures[key] for key, label in (STAGES | {_TOTAL: "voice to voice"}).items()}
    counts = "{turns} turns, {unanswered} unanswered, {cut_in} cut in on".format_map(figures)
    return "\n".join([*bars(rows), counts])


def milliseconds(seconds: float | None) -> int:
    return round((seconds or 0) * 1000)
