"""One turn of the user's: its audio, and its transcript so far."""

from dataclasses import dataclass, field

import numpy as np

from s2s.contracts import LISTENING_RATE, VAD_FRAME, Audio, Transcript, Urgency
from s2s.dialogue.timing import Prompting, Span
from s2s.dialogue.work import (
    Began,
    Cancel,
    Frame,
    Judge,
    Outbox,
    Prioritize,
    Result,
    Transcribe,
    describe,
)


def _frames(seconds: float) -> int:
    return round(seconds * LISTENING_RATE / VAD_FRAME)


# A long turn is transcribed in segments, so that only its last few seconds are left to do when it ends.
SEGMENT_AT_PAUSE = _frames(8)
LATER_SEGMENT_AT_PAUSE = _frames(4)
BETWEEN_WORDS = _frames(0.1)
UNNOTICED = _frames(0.2)  # for this long, a word may have begun without the VAD saying so
LONGEST_SEGMENT = _frames(20)
CUT_SEARCH = _frames(3)
GLANCE_EVERY = _frames(1)
GLANCE_OVER_REPLY = _frames(0.6)
NO_WORDS = Transcript("", "")


@dataclass
class Reading:
    """A transcription of the first `frames` of a segment."""

    job: int
    frames: int
    span: Span
    transcript: Transcript | None = None
    error: str | None = None


@dataclass
class Turn:
    id: str
    out: Outbox
    frames: list[Frame]
    """The open segment."""
    language: str | None
    usual: str | None
    prompting: Prompting
    seconds: float = 0.0
    sound: float = 1.0
    """The turn model's chance that this pause is the end: none until it answers, and full without one."""
    announced: bool = False
    """The client has been told of it. Until then, speech over a reply may come to nothing."""
    longest_voice: float = 0.0
    """Seconds in its longest run of speech that cannot have been our own echo."""
    began_in_echo: bool = False
    draft: Transcript = NO_WORDS
    """The newest words known, while the user goes on."""
    caption: str = ""
    pauses: int = 0
    guesses: int = 0
    _sealed: list[Reading] = field(default_factory=list)
    _final: Reading | None = None
    _glance: Reading | None = None
    _judging: int | None = None

    def __post_init__(self) -> None:
        self.seconds = sum(len(frame.samples) for frame in self.frames) / LISTENING_RATE

    @property
    def surely_user(self) -> bool:
        return self.longest_voice > 0

    @property
    def wordless(self) -> bool:
        """It has been read, and held no words so far."""
        return self.draft is not NO_WORDS and not self.draft.text

    @property
    def paused(self) -> bool:
        return self._final is not None

    @property
    def transcript(self) -> Transcript | None:
        """Everything that was said, once the user has paused and every segment is read."""
        parts = [reading.transcript for reading in (*self._sealed, self._final) if reading]
        known = [part for part in parts if part]
        if not self.paused or len(known) < len(parts):
            return None
        language = max(known, key=lambda part: len(part.text)).language
        return Transcript(self._join(self._final), language, known[-1].last_word)

    def add(self, frame: Frame, now: float) -> None:
        self.frames.append(frame)
        self.seconds += len(frame.samples) / LISTENING_RATE
        if len(self.frames) >= LONGEST_SEGMENT and not self.paused:
            levels = [float(np.square(frame.samples).sum()) for frame in self.frames[-CUT_SEARCH:]]
            quietest = len(self.frames) - CUT_SEARCH + int(np.argmin(levels))
            self._seal(self._read(quietest, Urgency.AHEAD, now))

    def glance(self, now: float) -> None:
        """Transcribe what there is so far, now and then."""
        last = self._glance
        due = last.frames + (GLANCE_EVERY if self.announced else GLANCE_OVER_REPLY) if last else GLANCE_EVERY
        if len(self.frames) >= due and (not last or last.transcript):
            self._glance = self._read(
                len(self.frames), Urgency.SPARE if self.announced else Urgency.AHEAD, now
            )

    def pause(self, now: float) -> None:
        if not self.paused:
            self.pauses += 1
            self._final = self._read(len(self.frames), Urgency.AWAITED, now)
            self.prompting.stt = self._final.span

    def judge(self) -> None:
        self._judging, self.sound = self.out.new_job(), 0.0
        self.out.put(Judge(self._judging, self._audio(len(self.frames))))

    def resume(self, wants_draft: bool) -> None:
        if reading := self._final:
            self._final = None
            self._stop_judging()
            if reading.frames >= self._enough and len(self.frames) - reading.frames >= BETWEEN_WORDS:
                self._seal(reading)
            elif wants_draft or reading.transcript:
                self._glance = reading
                if self.announced and not reading.transcript:
                    self.out.put(Prioritize(reading.job, Urgency.SPARE))
            else:
                self.out.put(Cancel(reading.job))

    def breathe(self, now: float) -> None:
        """A pause that cannot end the turn may still end a segment. A commit is likely to follow it."""
        if len(self.frames) >= self._enough:
            self._seal(self._read(len(self.frames) - UNNOTICED, Urgency.AWAITED, now))

    def abandon(self) -> None:
        self._stop_judging()
        for reading in self._readings():
            self.out.put(Cancel(reading.job))

    def receive(self, result: Result, now: float) -> None:
        outcome = result.outcome
        if result.job == self._judging and isinstance(outcome, float):
            self.sound = outcome
        reading = next((reading for reading in self._readings() if reading.job == result.job), None)
        if reading is None:
            return
        if isinstance(outcome, Began):
            reading.span.began = now
            return
        reading.error = describe(outcome) if isinstance(outcome, Exception) else None
        counted = (reading for reading in (*self._sealed, self._final) if reading)
        self.prompting.error = next((reading.error for reading in counted if reading.error), None)
        reading.transcript = outcome if isinstance(outcome, Transcript) else NO_WORDS
        reading.span.answered = now
        self.draft = Transcript(self._join(self._final or self._glance), reading.transcript.language)

    @property
    def _enough(self) -> int:
        """Frames that make a segment."""
        return LATER_SEGMENT_AT_PAUSE if self._sealed else SEGMENT_AT_PAUSE

    def _readings(self) -> list[Reading]:
        return [reading for reading in (*self._sealed, self._glance, self._final) if reading]

    def _join(self, last: Reading | None) -> str:
        parts = (reading.transcript for reading in (*self._sealed, last) if reading)
        return " ".join(part.text for part in parts if part and part.text)

    def _audio(self, frames: int) -> Audio:
        return np.concatenate([frame.samples for frame in self.frames[:frames]])

    def _read(self, frames: int, urgency: Urgency, now: float) -> Reading:
        if self._glance and not self._glance.transcript:
            self.out.put(Cancel(self._glance.job))
        self._glance = None
        job = self.out.new_job()
        self.out.put(Transcribe(job, self._audio(frames), self.language, self.usual, urgency))
        return Reading(job, frames, Span(asked=now))

    def _seal(self, reading: Reading) -> None:
        self._sealed.append(reading)
        del self.frames[: reading.frames]

    def _stop_judging(self) -> None:
        if self._judging is not None:
            self.out.put(Cancel(self._judging))
            self._judging = None
