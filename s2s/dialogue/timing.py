"""The moments of one turn, from which its report is made."""

from dataclasses import dataclass, field

import numpy as np

from s2s.contracts import Audio, SpeechChunk
from s2s.dialogue.events import ReplyStatus, TurnReport

AUDIBLE = 10 ** (-45 / 20)


def between(start: float | None, end: float | None) -> float | None:
    return None if start is None or end is None else max(0.0, end - start)


@dataclass
class Span:
    """One job: when it was asked for, when it left the queue, and when its first result came."""

    asked: float | None = None
    began: float | None = None
    answered: float | None = None

    @property
    def latency(self) -> float | None:
        return between(self.asked, self.answered)

    @property
    def wait(self) -> float | None:
        return between(self.asked, self.began)


@dataclass
class Prompting:
    """What led up to a reply."""

    ended: float
    """When the user's last speech sample, or a typed request, arrived."""
    stt: Span = field(default_factory=Span)
    error: str | None = None
    """Why some of the turn could not be transcribed."""
    discarded_guesses: int = 0
    discarded_tokens: int = 0


class Onset:
    """Measures the silence at the start of a stream, which a listener waits through like any delay."""

    def __init__(self, rate: int) -> None:
        self.silence = 0.0
        self._rate = rate
        self._found = False

    def push(self, samples: Audio) -> None:
        if not self._found:
            audible = np.flatnonzero(np.abs(samples) >= AUDIBLE)
            self._found = bool(len(audible))
            self.silence += int(audible[0] if self._found else len(samples)) / self._rate

    def after(self, start: float | None) -> float | None:
        """When the stream is first audible if it starts at this moment."""
        return start + self.silence if start is not None and self._found else None


class Stopwatch:
    """The moments of one reply."""

    def __init__(self, rate: int) -> None:
        self.llm, self.tts = Span(), Span()
        self._onset = Onset(rate)
        self._tts_wait: float | None = None
        self._first_sent_at: float | None = None
        self._last_chunk_at: float | None = None

    @property
    def synthesis_time(self) -> float | None:
        return between(self.tts.answered, self._last_chunk_at)

    def synthesised(self, chunk: SpeechChunk, now: float) -> None:
        self._onset.push(chunk.samples)
        self._last_chunk_at = now
        if self.tts.answered is None:
            self.tts.answered, self._tts_wait = now, chunk.waited

    def sent(self, now: float) -> None:
        if self._first_sent_at is None:
            self._first_sent_at = now

    def report(
        self, reply_id: str, status: ReplyStatus, prompting: Prompting, underruns: int, heard: str, said: str
    ) -> TurnReport:
        return TurnReport(
            reply_id=reply_id,
            status=status,
            vad_latency=between(prompting.ended, prompting.stt.asked),
            stt_latency=prompting.stt.latency,
            stt_wait=prompting.stt.wait,
            llm_latency=self.llm.latency,
            llm_wait=self.llm.wait,
            tts_latency=between(self.tts.asked, self._onset.after(self.tts.answered)),
            tts_wait=self._tts_wait,
            hold_latency=between(self.tts.answered, self._first_sent_at),
            first_audio_latency=between(prompting.ended, self._onset.after(self._first_sent_at)),
            discarded_guesses=prompting.discarded_guesses,
            discarded_tokens=prompting.discarded_tokens,
            underruns=underruns,
            heard=heard,
            said=said,
        )
