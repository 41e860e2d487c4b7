"""A conversation on loudspeakers in a `Room`, on a simulated clock: real canceller, VAD, STT and dialogue."""

import heapq
from collections import deque
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from s2s.audio.capture import Capture
from s2s.audio.chunks import Chunker
from s2s.audio.playback import FADE_SECONDS, Playback
from s2s.contracts import LISTENING_RATE as RATE
from s2s.contracts import VAD_FRAME, Message, SpeechChunk, SpeechEnd
from s2s.dialogue import events, work
from s2s.dialogue.commands import AddMessage, CreateReply
from s2s.dialogue.dialogue import Dialogue
from s2s.dialogue.settings import ConversationArguments, Options, Rules, SpeculativeTurns, TurnTakingArguments
from tests.audio.room import BLOCK, SPEECH_DB, at_level

OUTPUT_BLOCKS, INPUT_BLOCKS = 3, 1
"""The devices' latency, on top of the room's delay."""
STT_SECONDS = 0.2
SETTLE_SECONDS = 1.5


def as_chunks(text, speech):
    parts = enumerate(np.array_split(at_level(speech, SPEECH_DB), 100), 1)
    return [*(SpeechChunk(part, len(text) * percent // 100) for percent, part in parts), SpeechEnd()]


@dataclass
class Outcome:
    """What became of one reply."""

    paused: bool = False
    stopped: bool = False
    quiet_after: float | None = None
    """Seconds from the user's first sample until the speaker fell quiet."""
    transcripts: list[str] = field(default_factory=list)

    def note(self, event):
        self.paused |= isinstance(event, events.ReplyPaused)
        self.stopped |= isinstance(event, events.Silenced)
        if isinstance(event, events.Transcribed):
            self.transcripts.append(event.text)


class Call:
    def __init__(self, room, vad, stt, cancel_echo=True):
        self.room, self.skips, self._stt, self._detect = room, 0, stt, vad.detector()
        settings = TurnTakingArguments(), SpeculativeTurns(), ConversationArguments()
        rules = Rules(
            *settings,
            RATE,
            remote_llm=False,
            remote_stt=False,
            judges_sound=False,
            fullness=lambda _prompt: 0,
        )
        self._dialogue = Dialogue(
            "s", rules, Options(create_reply=False, listen_only=True, client_pauses=True)
        )
        self._playback, self._frames = Playback(RATE, RATE), Chunker(VAD_FRAME)
        self._capture = Capture(RATE, RATE, (OUTPUT_BLOCKS + INPUT_BLOCKS) * BLOCK / RATE, cancel_echo)
        self._output, self._input = (deque(np.zeros((n, BLOCK), "f4")) for n in (OUTPUT_BLOCKS, INPUT_BLOCKS))
        self._now, self._due, self._order = 0.0, [], count()

    def reply(self, text, speech, user=(), at=0.0, meanwhile=lambda _seconds: None):
        """Say `text`. The `user`'s samples begin `at` seconds into it."""
        self._reply, self._outcome = (text, speech), Outcome()
        began, self._user_began = self._now, self._now + at
        self._step(AddMessage(Message("user", "Tell me.")))
        self._step(CreateReply())
        user, busy_at = np.pad(np.asarray(user, "f4"), (round(at * RATE), 0)), began
        while self._now - busy_at < SETTLE_SECONDS:
            meanwhile(self._now - began)
            self._exchange(np.pad(user[:BLOCK], (0, max(0, BLOCK - len(user)))))
            user = user[BLOCK:]
            if len(user) or not self._dialogue.idle:
                busy_at = self._now
        return self._outcome

    def close(self):
        pass

    def _exchange(self, user):
        played = self._playback.take(BLOCK)
        self._output.append(played := np.pad(played, (0, BLOCK - len(played))))
        self._input.append(self.room.echo(self._output.popleft()) + user)
        self._now += BLOCK / RATE
        for samples, echo in self._capture.push(self._input.popleft(), [played], self.skips):
            for frame in self._frames.push(samples):
                self._step(work.Frame(frame, self._detect(frame), self._now, echo))
        while self._due and self._due[0][0] <= self._now:
            _, _, job, outcome = heapq.heappop(self._due)
            self._step(work.Result(job, outcome() if callable(outcome) else outcome))
        self._step(None)

    def _later(self, seconds, job, *outcomes):
        for outcome in outcomes:
            heapq.heappush(self._due, (self._now + seconds, next(self._order), job, outcome))

    def _step(self, item):
        text, speech = self._reply
        for effect in self._dialogue.step(item, self._now):
            self._outcome.note(effect)
            match effect:
                case work.Transcribe(job, audio):
                    self._later(STT_SECONDS, job, lambda audio=audio: self._stt.transcribe(audio))
                case work.Cancel(job):
                    self._due = sorted(due for due in self._due if due[2] != job)
                case work.Answer(job):
                    self._later(0, job, work.Began(), text, work.Generated())
                case work.Finish(job):
                    self._later(0, job, *as_chunks(text, speech))
                case events.ReplyAudio(_, samples):
                    self._playback.play(samples)
                case events.ReplyResumed():
                    self._playback.resume()
                case events.ReplyPaused():
                    self._fall_quiet(self._playback.pause)
                case events.Silenced():
                    self._fall_quiet(self._playback.silence)

    def _fall_quiet(self, how):
        how()
        if self._outcome.quiet_after is None:
            quiet_at = self._now + OUTPUT_BLOCKS * BLOCK / RATE + FADE_SECONDS
            self._outcome.quiet_after = quiet_at - self._user_began
