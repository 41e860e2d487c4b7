"""One reply, from the request to the last sound. Until it is opened it is a guess, and shows nothing."""

import math

from s2s.contracts import Message, SpeechChunk, SpeechEnd, SpeechRequest
from s2s.dialogue.commands import CreateReply
from s2s.dialogue.events import (
    ReplyAudio,
    ReplyEnded,
    ReplyStarted,
    ReplyStatus,
    ReplyText,
    Silenced,
    TurnReport,
)
from s2s.dialogue.history import History, Item
from s2s.dialogue.playout import Playout
from s2s.dialogue.script import Script
from s2s.dialogue.settings import Options
from s2s.dialogue.timing import Onset, Prompting, Span, between
from s2s.dialogue.work import (
    Answer,
    Began,
    Cancel,
    Finish,
    Generated,
    Outbox,
    Outcome,
    Prioritize,
    Release,
    Urgency,
    Write,
    describe,
)

LOW_BUFFER = 0.5
FULL_BUFFER = 20.0
COMFORTABLE_SPEED = 1.2
"""Synthesis this much quicker than real time lets the next reply be less cautious."""


class Reply:
    def __init__(self, out: Outbox, playout: Playout, timeout: float, now: float) -> None:
        self.id = out.new_id("resp")
        self.item = Item(out.new_id("item"), "assistant", spoken=True)
        self.job = out.new_job()
        self.playout = playout
        self.request: CreateReply | None = None
        self.messages: list[Message] | None = None
        """What the LLM was asked, once it has been."""
        self.tokens = 0
        self.ended = False
        self._out = out
        self._timeout = timeout
        self._script = Script(now)
        self._prompting: Prompting | None = None
        self._urgency = Urgency.AWAITED
        self._written = self._synthesised = False
        self._error: str | None = None
        self._llm, self._tts = Span(), Span()
        self._tts_wait: float | None = None
        self._onset = Onset(playout.rate)
        self._first_sent_at: float | None = None
        self._last_chunk_at = self._progress_at = now

    @property
    def ready(self) -> bool:
        """Whether opening it would have an effect at once."""
        return not self.playout.empty or self._synthesised

    @property
    def audible(self) -> bool:
        return self.playout.sent > 0

    @property
    def next_caution(self) -> int:
        made, took = (
            self.playout.sent + self.playout.waiting,
            between(self._tts.answered, self._last_chunk_at),
        )
        comfortable = took is not None and made > COMFORTABLE_SPEED * took and not self.playout.underruns
        return max(0, self.playout.caution - comfortable)

    def over(self, now: float) -> bool:
        """Whether it has ended and been played. A client that takes audio unpaced keeps its own time."""
        return self.ended and (self.playout.lead == math.inf or not self.playout.unplayed(now))

    def ask(self, messages: list[Message], options: Options, now: float) -> None:
        held = self._prompting is None
        max_tokens = (self.request and self.request.max_tokens) or options.max_tokens
        speech = SpeechRequest(voice=options.voice, speed=options.speed, held=held)
        self.messages, self._llm.asked, self._progress_at = messages, now, now
        self._urgency = Urgency.GUESS if held else Urgency.AWAITED
        self._out.put(Answer(self.job, messages, max_tokens, speech))

    def open(self, history: History, request: CreateReply | None, prompting: Prompting) -> None:
        """Make the reply known to the client and the history."""
        self.request, self._prompting = request, prompting
        if self.messages is not None:
            self._out.put(Release(self.job))
        self._out.put(ReplyStarted(self.id, self.item.id, history.append(self.item), request))

    def receive(self, outcome: Outcome, now: float) -> None:
        match outcome:
            case Began():
                self._llm.began = now
            case str(piece):
                self.tokens += 1
                self._script.add(piece)
                if self._script.text and self._llm.answered is None:
                    self._llm.answered = now
            case Generated():
                self._script.end()
            case Exception():  # what the LLM wrote before it failed is still spoken
                self._error = describe(outcome)
                self._script.end()
            case SpeechChunk():
                self.playout.push(outcome, self._script.passes_sentence_end(outcome.spoken))
                self._onset.push(outcome.samples)
                self._last_chunk_at = now
                if self._tts.answered is None:
                    self._tts.answered, self._tts_wait = now, outcome.waited
            case SpeechEnd(error):
                self._synthesised = True
                self._error = describe(error) if error else self._error
        self._progress_at = now

    def advance(self, now: float) -> None:
        if self.ended:
            return
        self._write(now)
        if self._prompting is None:
            return
        self._show()
        self._play(now)
        if self._synthesised and self.playout.empty:
            self._finish(self._error)
        elif now - self._progress_at > self._timeout:
            stage = "TTS" if self._written else "LLM" if self.messages is not None else "STT"
            self._finish(
                f"The {stage} made no progress for {self._timeout:g} s (conversation.reply_timeout)."
            )
        else:
            self._prioritize()

    def decline(self) -> None:
        """End without a word, because the turn gave nothing to answer."""
        self._finish(self._prompting.error if self._prompting else None)

    def stop(self, status: ReplyStatus, now: float) -> None:
        """Fall silent, and keep only what has been heard."""
        self.item.truncate(self.playout.sent - self.playout.unplayed(now))
        if self.audible:
            self._out.put(Silenced(self.item.id, self.playout.sent))
        self.end(status)

    def end(self, status: ReplyStatus, error: str | None = None) -> None:
        if self.ended:
            return
        self.ended = True
        self._out.put(Cancel(self.job))
        if self._prompting is not None:
            self._out.put(ReplyEnded(self.id, status, self.item.kept, error))
            self._out.put(self._report(status, self._prompting))

    def _finish(self, error: str | None) -> None:
        if error:
            self.item.truncate(self.playout.sent)
        self.end("failed" if error else "completed", error)

    def _write(self, now: float) -> None:
        if self.playout.waiting < FULL_BUFFER and (text := self._script.take(now)):
            self._tts.asked = now if self._tts.asked is None else self._tts.asked
            self._out.put(Write(self.job, text))
        if self._script.whole and not self._script.unwritten and not self._written:
            self._written = True
            self._out.put(Finish(self.job))

    def _show(self) -> None:
        if fresh := self._script.text[len(self.item.text) :]:
            self.item.text = self._script.text
            self._out.put(ReplyText(self.id, fresh))

    def _play(self, now: float) -> None:
        while chunk := self.playout.pop(now, self._synthesised):
            self._first_sent_at = now if self._first_sent_at is None else self._first_sent_at
            self._progress_at = now
            self.item.mark(self.playout.sent, self._script.written_offset(chunk.spoken))
            self._out.put(ReplyAudio(self.id, chunk.samples))

    def _prioritize(self) -> None:
        playing = Urgency.RUNNING_DRY if self.playout.waiting < LOW_BUFFER else Urgency.AHEAD
        urgency = playing if self.audible else Urgency.AWAITED
        if urgency != self._urgency:
            self._urgency = urgency
            self._out.put(Prioritize(self.job, urgency))

    def _report(self, status: ReplyStatus, prompting: Prompting) -> TurnReport:
        return TurnReport(
            reply_id=self.id,
            status=status,
            vad_latency=between(prompting.ended, prompting.stt.asked),
            stt_latency=prompting.stt.latency,
            stt_wait=prompting.stt.wait,
            llm_latency=self._llm.latency,
            llm_wait=self._llm.wait,
            tts_latency=between(self._tts.asked, self._onset.after(self._tts.answered)),
            tts_wait=self._tts_wait,
            hold_latency=between(self._tts.answered, self._first_sent_at),
            first_audio_latency=between(prompting.ended, self._onset.after(self._first_sent_at)),
            discarded_guesses=prompting.discarded_guesses,
            discarded_tokens=prompting.discarded_tokens,
            underruns=self.playout.underruns,
            heard=self.messages[-1].content if self.messages and self.messages[-1].role == "user" else "",
            said=self.item.kept,
        )
