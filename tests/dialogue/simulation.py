"""A dialogue on a simulated clock, with models whose timing a test sets."""

import heapq
import re
from collections import defaultdict
from itertools import count

import numpy as np

from s2s.contracts import LISTENING_RATE, VAD_FRAME, Message, SpeechChunk, SpeechEnd
from s2s.dialogue import work
from s2s.dialogue.commands import AddMessage, CreateReply
from s2s.dialogue.dialogue import Dialogue
from s2s.dialogue.events import ReplyAudio, ReplyEnded
from s2s.dialogue.settings import ConversationArguments, Options, Rules, SpeculativeTurns, TurnTakingArguments
from tests.fakes import FakeLLM, FakeSTT, FakeUtterance, FakeVAD, silence, speech

FRAME = VAD_FRAME / LISTENING_RATE
RATE = 1000
WORD = 0.3
CHUNKS_PER_WORD = 10
COUNT = "one two three four five. six seven eight nine ten. eleven twelve thirteen fourteen fifteen."
ASK = (AddMessage(Message("user", "Count.")), CreateReply())


class Simulation:
    """Its models never notice a cancel, so every test also shows that stale results are dropped."""

    def __init__(self, answer="Here is my answer.", *, remote=False, sound=None, room=10_000, **settings):
        self.stt, self.llm, self.sound = FakeSTT(), FakeLLM(answer, room=room), sound
        self.stt_delay, self.llm_delay, self.token_delay = 0.1, 0.1, 0.01
        self.chunk_delay = lambda: 0.001
        self.now = 0.0
        self.log = []
        self._due, self._order = [], count()
        self._utterances, self._tts_free_at = {}, defaultdict(float)
        self._detect = settings.get("vad", FakeVAD()).detector()
        rules = Rules(
            settings.get("turn_taking", TurnTakingArguments()),
            settings.get("speculation", SpeculativeTurns()),
            settings.get("conversation", ConversationArguments(instructions="Be brief.")),
            RATE,
            remote,
            settings.get("remote_stt", False),
            sound is not None,
            self.llm.fullness,
        )
        self.dialogue = Dialogue("s", rules, settings.get("options", Options()))

    def say(self, text, seconds=0.64):
        return self.feed(speech(text, seconds))

    def pause(self, seconds):
        return self.feed(silence(seconds))

    def feed(self, audio, echo=False):
        for frame in np.pad(audio, (0, -len(audio) % VAD_FRAME)).reshape(-1, VAD_FRAME):
            self._pass(FRAME)
            self.send(work.Frame(frame, self._detect(frame), self.now, echo))
        return self

    def wait(self, seconds):
        """Let time pass with no audio."""
        for _ in range(round(seconds / 0.01)):
            self._pass(0.01)
            self.send(None)
        return self

    def until(self, kind):
        seen = len(self.all(kind))
        for _ in range(1000):
            if len(self.all(kind)) > seen:
                return self
            self.pause(FRAME)
        raise AssertionError(f"no {kind.__name__}")

    def send(self, *inputs):
        for item in inputs:
            for effect in self.dialogue.step(item, self.now):
                self.log.append((self.now, effect))
                self._carry_out(effect)
        return self

    def all(self, kind):
        return [effect for _, effect in self.log if isinstance(effect, kind)]

    def times(self, kind):
        return [at for at, effect in self.log if isinstance(effect, kind)]

    @property
    def statuses(self):
        return [reply.status for reply in self.all(ReplyEnded)]

    @property
    def prompt(self):
        """The newest request to the LLM, without the instructions."""
        return [message.content for message in self.llm.requests[-1] if message.role != "system"]

    @property
    def sent(self):
        return sum(len(audio.samples) for audio in self.all(ReplyAudio)) / RATE

    def _pass(self, seconds):
        end = self.now + seconds
        while self._due and self._due[0][0] <= end:
            self.now, _, result = heapq.heappop(self._due)
            self.send(result)
        self.now = end

    def _later(self, delay, job, outcome):
        heapq.heappush(self._due, (self.now + delay, next(self._order), work.Result(job, outcome)))

    def _carry_out(self, effect):
        match effect:
            case work.Transcribe(job, audio, language, usual):
                self._later(0, job, work.Began())
                self._later(self.stt_delay, job, _attempt(self.stt.transcribe, audio, language, usual))
            case work.Judge(job, audio):
                self._later(
                    self.stt_delay + 0.03, job, self.sound(audio) if callable(self.sound) else self.sound
                )
            case work.Answer(job, prompt, request):
                self._answer(job, prompt, request)
            case work.Write(job, text):
                self._utterances[job].write(text)
            case work.Finish(job):
                self._utterances[job].finish()

    def _answer(self, job, prompt, request):
        self._later(0, job, work.Began())
        for index, piece in enumerate([*self.llm.reply(prompt), work.Generated()]):
            if piece is None:  # the model stalls for good
                break
            self._later(self.llm_delay + index * self.token_delay, job, piece)
            if isinstance(piece, Exception):
                break

        def synthesise(word):
            pieces = [word]
            if not isinstance(word, SpeechEnd):
                start = re.search(r"\S+$", utterance.text[: word.spoken]).start()
                marks = np.linspace(start + 1, word.spoken, CHUNKS_PER_WORD).astype(int)
                chunks = word.samples.reshape(CHUNKS_PER_WORD, -1)
                pieces = [SpeechChunk(chunk, int(mark)) for chunk, mark in zip(chunks, marks, strict=True)]
            for piece in pieces:
                self._tts_free_at[job] = max(self._tts_free_at[job], self.now) + self.chunk_delay()
                self._later(self._tts_free_at[job] - self.now, job, piece)

        # The samples carry the job's number, so that a test can tell whose sound it is.
        word = np.full(round(WORD * RATE), job, np.float32)
        utterance = self._utterances[job] = FakeUtterance(request, synthesise, word)


def counting(answer=COUNT, **settings):
    """A call whose reply has just begun to sound, and the moment when it did."""
    call = Simulation(answer, **settings)
    call.token_delay = 0
    return call.send(*ASK).until(ReplyAudio), call.times(ReplyAudio)[0]


def _attempt(call, *arguments):
    try:
        return call(*arguments)
    except Exception as error:
        return error


def assert_paired(messages):
    """What LLM servers demand: each call is followed at once by its result, and no result stands alone."""
    expected = []
    for message in messages:
        if message.role == "tool":
            assert message.call_id == expected.pop(0)
        else:
            assert not expected
            expected = [call.id for call in message.calls]
    assert not expected
