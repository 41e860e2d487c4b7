"""One reply, from the request to the last sound. Until it is opened it is a guess, and shows nothing."""

import math
from dataclasses import replace

from s2s.contracts import Prompt, SpeechChunk, SpeechEnd, SpeechRequest, ToolCall, Urgency, Usage
from s2s.dialogue.commands import CreateReply
from s2s.dialogue.events import (
    ReplyAudio,
    ReplyEnded,
    ReplyItemAdded,
    ReplyPaused,
    ReplyResumed,
    ReplyStarted,
    ReplyStatus,
    ReplyText,
    Silenced,
    ToolCalled,
)
from s2s.dialogue.history import History
from s2s.dialogue.item import Item
from s2s.dialogue.playout import Playout
from s2s.dialogue.script import Script
from s2s.dialogue.settings import Options
from s2s.dialogue.timing import Prompting, Stopwatch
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
    Write,
    describe,
)

LOW_BUFFER = 0.5
FULL_BUFFER = 20.0


class Reply:
    """`history` is where it is kept: an aside has none."""

    def __init__(
        self,
        out: Outbox,
        history: History | None,
        options: Options,
        playout: Playout,
        timeout: float,
        now: float,
    ) -> None:
        self.id = out.new_id("resp")
        self.item = Item(out.new_id("item"), "assistant", spoken=options.speak, status="in_progress")
        self.job = out.new_job()
        self.options = options
        self.playout = playout
        self.stopwatch = Stopwatch(playout.rate)
        self.prompting: Prompting | None = None
        """What led up to it, once it is open."""
        self.prompt: Prompt | None = None
        """What the LLM was asked, once it has been."""
        self.request: CreateReply | None = None
        self.context: list[Item] | None = None
        """What it answers, if not the history."""
        self.calls: list[ToolCall] = []
        """Those that have not been released."""
        self.ended = False
        self.over_din = False
        """It plays on through sounds until their words are known."""
        self._out, self._history, self._timeout = out, history, timeout
        self._script = Script(now)
        self._after: Item | None = None
        self._urgency = Urgency.AWAITED
        self._usage, self._pieces = Usage(), 0
        self._written = self._synthesised = False
        self._error: str | None = None
        self._progress_at = now

    @property
    def ready(self) -> bool:
        """Whether opening it would have an effect at once."""
        return self._made or (not self.playout.empty if self.options.speak else bool(self._script.text))

    @property
    def unasked(self) -> bool:
        return self.prompt is None and not self.ended

    @property
    def audible(self) -> bool:
        return self.playout.sent > 0

    @property
    def usage(self) -> Usage:
        """A server counts only at the end, so a reply that is abandoned is counted by its pieces."""
        return self._usage if self._usage.output else replace(self._usage, output=self._pieces)

    def nearly_over(self, now: float) -> bool:
        """Whether it will have been played by the time that another reply has its first sound."""
        return self.ended and not self.playout.paused and self.playout.unplayed(now) < LOW_BUFFER

    def ask(self, prompt: Prompt, speech: SpeechRequest, now: float) -> None:
        self.prompt, self.stopwatch.llm.asked, self._progress_at = prompt, now, now
        self._after = self._history.last if self._history else None
        self._urgency = self._wanted_urgency()
        speech = replace(speech, held=self.prompting is None)
        spoken = speech if self.options.speak else None
        self._out.put(Answer(self.job, prompt, spoken, self._urgency, apart=self._history is None))

    def open(self, request: CreateReply | None, context: list[Item] | None, prompting: Prompting) -> None:
        """Make the reply known to the client."""
        self.request, self.context, self.prompting = request, context, prompting
        self._after = self._history.last if self._history else None
        self.hasten()
        self._out.put(ReplyStarted(self.id, request, self.options))

    def hasten(self) -> None:
        """The user is waiting for it, so it no longer gives way to other sessions' replies."""
        if self._urgency == Urgency.GUESS:
            self._urgency = Urgency.AWAITED
            self._out.put(Release(self.job))
            self._out.put(Prioritize(self.job, self._urgency))

    def receive(self, outcome: Outcome, now: float) -> None:
        match outcome:
            case Began():
                self.stopwatch.llm.began = now
            case str(piece):
                self._pieces += 1
                self._script.add(piece)
            case ToolCall():
                self.calls.append(replace(outcome, id=self._out.new_id("call")))
            case Usage():
                self._usage = outcome
            case Generated():
                self._script.end()
            case Exception():  # what the LLM wrote before it failed is still spoken, but not acted on
                self._error, self.calls = describe(outcome), []
                self._script.end()
            case SpeechChunk():
                self.playout.push(outcome, self._script.passes_sentence_end(outcome.spoken))
                self.stopwatch.synthesised(outcome, now)
            case SpeechEnd(error):
                self._synthesised = True
                self._error = describe(error) if error else self._error
        if (self._script.text or self.calls) and self.stopwatch.llm.answered is None:
            self.stopwatch.llm.answered = now
        self._progress_at = now

    def advance(self, now: float, may_call: bool = False) -> None:
        if self.ended:
            return
        if self.options.speak:
            self._write(now)
        if self.prompting is None:
            return
        if self.playout.paused:
            self._progress_at = now
            return
        self._show()
        if self.calls and self._script.whole:
            self._progress_at = now
            if may_call:
                self._release_calls()
        while chunk := self.playout.pop(now, self._synthesised):
            self._send(chunk, now)
        if self._made and self.playout.empty and not (self.calls and self._script.whole):
            self._finish(self._error)
        elif now - self._progress_at > self._timeout:
            stage = "TTS" if self._written else "LLM" if self.prompt else "STT"
            self._finish(
                f"The {stage} made no progress for {self._timeout:g} s (conversation.reply_timeout)."
            )
        elif (urgency := self._wanted_urgency()) != self._urgency:
            self._urgency = urgency
            self._out.put(Prioritize(self.job, urgency))

    def hold(self, paused: bool, now: float) -> None:
        """Pause, or go on from the same place."""
        if paused and not self.playout.paused:
            if fading := self.playout.pause(now):
                self._send(fading, now)
            self._out.put(ReplyPaused(self.id))
        elif self.playout.paused and not paused:
            self.playout.resume(now)
            self._out.put(ReplyResumed(self.id))

    def decline(self) -> None:
        """End without a word, because the turn gave nothing to answer."""
        self._finish(self.prompting.error if self.prompting else None)

    def stop(self, status: ReplyStatus, now: float) -> None:
        """Fall silent, and keep only what has been heard."""
        if self.options.speak:
            self.item.truncate(self.playout.heard(now))
        if self.audible:
            self._out.put(Silenced(self.item.id, self.playout.sent))
        else:
            self.hold(False, now)
        self.end(status)

    def end(self, status: ReplyStatus, error: str | None = None) -> None:
        if self.ended:
            return
        self.ended = True
        self.item.status = "completed" if status == "completed" else "incomplete"
        self._out.put(Cancel(self.job))
        if self.prompting:
            last = self.prompt.messages[-1] if self.prompt and self.prompt.messages else None
            heard, said = last.content if last and last.role == "user" else "", self.item.message.content
            self._out.put(ReplyEnded(self.id, status, said, self.usage, error))
            self._out.put(
                self.stopwatch.report(self.id, status, self.prompting, self.playout.underruns, heard, said)
            )

    @property
    def _made(self) -> bool:
        return self._synthesised if self.options.speak else self._script.whole

    def _finish(self, error: str | None) -> None:
        if error and self.options.speak:
            self.item.truncate(self.playout.sent)
        self.end("failed" if error else "cut_short" if self._usage.cut_short else "completed", error)

    def _write(self, now: float) -> None:
        if self.playout.waiting < FULL_BUFFER and (text := self._script.take(now)):
            if self.stopwatch.tts.asked is None:
                self.stopwatch.tts.asked = now
            self._out.put(Write(self.job, text))
        if self._script.whole and not self._script.unwritten and not self._written:
            self._written = True
            self._out.put(Finish(self.job))

    def _keep(self, item: Item) -> str | None:
        """It goes after what it answers, even if more has been added since. Returns the id before it."""
        after, self._after = self._after, item
        return self._history.add(item, after) if self._history else None

    def _show(self) -> None:
        shown, text = self.item.text, self._script.text
        if len(text) > len(shown) and not text.isspace():
            if not shown:
                self._out.put(ReplyItemAdded(self.id, self.item.id, self._keep(self.item)))
            self.item.text = text
            self._out.put(ReplyText(self.id, text[len(shown) :]))

    def _release_calls(self) -> None:
        """All at once, so that no result can come back before its siblings are known."""
        for call in self.calls:
            item = Item(self._out.new_id("item"), "assistant", call=call, reply_id=self.id)
            self._out.put(ToolCalled(self.id, item.id, self._keep(item), call))
        self.calls, self.playout.lead = [], math.inf

    def _send(self, chunk: SpeechChunk, now: float) -> None:
        self.stopwatch.sent(now)
        self._progress_at = now
        self.item.mark(self.playout.sent, self._script.written_offset(chunk.spoken))
        self._out.put(ReplyAudio(self.id, chunk.samples))

    def _wanted_urgency(self) -> Urgency:
        if self.prompting is None:
            return Urgency.GUESS
        if self._history is None:
            return Urgency.AHEAD
        if not self.audible:
            return Urgency.AWAITED
        return Urgency.RUNNING_DRY if self.playout.waiting < LOW_BUFFER else Urgency.AHEAD
