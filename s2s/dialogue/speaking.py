"""The agent's side of the conversation: which reply is guessed at, open, or due next."""

import math
from dataclasses import replace

from s2s.contracts import SpeechRequest, Transcript
from s2s.dialogue.commands import CreateReply
from s2s.dialogue.events import Refused, ReplyStatus
from s2s.dialogue.history import CROWDED, History, Refuse
from s2s.dialogue.item import Item
from s2s.dialogue.playout import Playout
from s2s.dialogue.prompt import compose
from s2s.dialogue.reply import Reply
from s2s.dialogue.settings import Options, Rules
from s2s.dialogue.timing import Prompting
from s2s.dialogue.work import Cancel, Outbox, Prepare, Result

MAX_ASIDES = 8
JUST_BEGUN = 0.8
"""A user who speaks within this many seconds of a reply is finishing their own turn."""
SIBLING_RESULTS = 0.05
"""Seconds to wait after a tool's result for those of the calls that were made with it."""


class Speaking:
    def __init__(self, out: Outbox, rules: Rules, history: History) -> None:
        self.guess: Reply | None = None
        self.reply: Reply | None = None
        """Open, or ended and still playing."""
        self.latest: Reply | None = None
        """The newest to have been opened, over or not."""
        self.owed = False
        """A turn is waiting to be answered unasked."""
        self.prompting: Prompting | None = None
        self.language: str | None = None
        """The last that the user spoke of those that have a voice."""
        self.extra_lead = 0.0
        self._out, self._rules, self._history = out, rules, history
        self._asides: list[Reply] = []
        self._next: tuple[CreateReply, list[Item] | None] | None = None
        """A request that waits for both sides to be quiet, with its context."""
        self._result_at: float | None = None
        """When a tool's result came that no reply has seen."""
        self._caution = 0
        self._prepared: str | None = None
        """The user's words that the LLM has read ahead; `None` if the history has changed since."""
        self._preparing = 0

    @property
    def idle(self) -> bool:
        return not (self.reply or self.owed or self._next or self._asides)

    def receive(self, result: Result, now: float) -> None:
        for reply in (self.guess, self.reply, *self._asides):
            if reply and reply.job == result.job:
                reply.receive(result.outcome, now)

    def make_guess(self, words: Transcript, options: Options, now: float) -> bool:
        if self.guess or self.reply or self._next:
            return False
        self.guess = self._new_reply(options, self._history, now)
        self._ask(self.guess, now, words)
        return True

    def discard_guess(self, prompting: Prompting | None) -> None:
        guess, self.guess = self.guess, None
        if guess:
            guess.end("cancelled")
            if prompting:
                prompting.discarded_guesses += 1
                prompting.discarded_tokens += guess.usage.output

    def note_change(self) -> None:
        """The history or the options are not what the LLM has read ahead."""
        self._prepared = None

    def note_result(self, now: float) -> None:
        self._result_at = now

    def request(self, request: CreateReply, options: Options, user_speaks: bool, now: float) -> bool:
        """Returns whether its reply is to be opened at once. An aside opens by itself."""
        reply, busy = self.reply, self.reply is not None and not self.reply.ended
        context = None if request.context is None else self._history.select(request.context)
        if request.aside:
            if len(self._asides) >= MAX_ASIDES:
                raise Refuse("too_many_replies")
            self._asides.append(self._new_reply(request.options or options, None, now))
            self._asides[-1].open(request, context, Prompting(ended=now))
            return False
        unseen_result = self._result_at is not None and (reply is None or reply.prompt is not None)
        if self._next or (busy and not unseen_result):
            raise Refuse("reply_active")
        self._next = request, context
        return not (unseen_result and (reply or user_speaks))

    def open(self, options: Options, now: float) -> None:
        """Open the reply that was asked for or, failing that, the one that is owed."""
        request, context = self._next or (None, None)
        if self.reply:
            self.reply.hold(False, now)
        reply = self.guess or self._new_reply((request and request.options) or options, self._history, now)
        reply.open(request, context, self.prompting or Prompting(ended=now))
        self.reply = self.latest = reply
        self.guess, self.prompting, self.owed, self._next = None, None, False, None
        if reply.prompt:
            self._result_at = None

    def cancel(self, reply_id: str | None, now: float) -> None:
        for aside in self._asides:
            if aside.id == reply_id:
                return aside.end("cancelled")
        reply = self.reply
        if reply_id and reply and reply_id != reply.id:
            raise Refuse("unknown_reply")
        active = reply and not reply.ended
        if self._next:
            self._out.put(Refused(self._next[0], "reply_active"))
        self.owed, self._next = False, None
        self.stop("cancelled", now)
        if not active:
            raise Refuse("no_reply")
        return None

    def interrupt(self, now: float) -> None:
        if not (reply := self.reply):
            return
        self.owed |= not reply.audible and reply.options.create_reply  # in case it proves to be a noise
        self.stop("interrupted", now)
        answers_speech = reply.prompting and reply.prompting.stt.asked is not None
        if answers_speech and reply.playout.heard(now) < JUST_BEGUN and reply.item.kept != reply.item.text:
            reply.item.forgotten = True  # so the prompt joins the two parts of the user's turn

    def stop(self, status: ReplyStatus, now: float) -> None:
        if self.reply:
            self.reply.stop(status, now)
            self._retire(self.reply)

    def drop(self, item: Item, now: float) -> None:
        """The client has stopped playing this item."""
        if self.reply and self.reply.item is item:
            self.reply.hold(False, now)
            self.reply.end("cancelled")
            self._retire(self.reply)

    def advance(
        self, options: Options, now: float, *, user_speaks: bool, unread: bool, may_call: bool
    ) -> None:
        if self.reply and self.reply.ended and self.reply.playout.over(now):
            self._retire(self.reply)
        if (self.owed or self._next) and not (self.reply or unread or user_speaks):
            self.open(options, now)
        if self.guess:
            self.guess.advance(now)
        for reply in (self.reply, *self._asides):
            if reply:
                if not (reply.prompt or reply.ended or unread or self._expects_result(now)):
                    self._start(reply, options, now)
                reply.advance(now, may_call or reply is not self.reply)
        self._asides = [aside for aside in self._asides if not aside.ended]

    def read_ahead(self, options: Options, words: str) -> None:
        """While the LLM is free, trim the history and let it read what the next prompt will start with."""
        if self.guess or self.reply or self._prepared == words:
            return
        options = self._instructed(options)
        if self._prepared is None:
            self._history.trim(options, CROWDED)
        self._out.put(Cancel(self._preparing))
        self._prepared, self._preparing = words, self._out.new_job()
        self._out.put(Prepare(self._preparing, self._history.prompt(options, words)))

    def _expects_result(self, now: float) -> bool:
        at = self._result_at
        return at is not None and now - at < SIBLING_RESULTS and self._history.awaits_result

    def _instructed(self, options: Options) -> Options:
        default = self._rules.conversation.instructions
        return replace(options, instructions=default) if options.instructions is None else options

    def _new_reply(self, options: Options, history: History | None, now: float) -> Reply:
        conversation = self._rules.conversation
        paced = history is not None and options.turn_detection != "manual"
        lead = conversation.playback_lead + self.extra_lead if paced else math.inf
        playout = Playout(self._rules.sample_rate, lead, self._caution, options.client_pauses)
        return Reply(self._out, history, self._instructed(options), playout, conversation.reply_timeout, now)

    def _start(self, reply: Reply, options: Options, now: float) -> None:
        if reply is self.reply:
            self._result_at = None
        asked = reply.request.options if reply.request else None
        own_task = reply.context is not None or (asked and asked.instructions != options.instructions)
        if not own_task and self._history.ends_in_noise:
            reply.decline()  # a client committed noise and asked for an answer to it
        else:
            self._ask(reply, now)

    def _ask(self, reply: Reply, now: float, words: Transcript | None = None) -> None:
        options, voices, turn = reply.options, self._rules.conversation.voices, words.text if words else ""
        self._out.put(Cancel(self._preparing))
        if reply.context is None:
            self._history.trim(options, 1.0, turn)
        prompt = (
            self._history.prompt(options, turn) if reply.context is None else compose(options, reply.context)
        )
        language = words.language if words and words.language in voices else self.language
        if options.voice or not language:
            speech = SpeechRequest(options.voice, speed=options.speed)
        else:
            speech = SpeechRequest(voices[language], language, speed=options.speed)
        reply.ask(prompt, speech, now)

    def _retire(self, reply: Reply) -> None:
        self.reply, self._prepared = None, None
        self._caution = reply.playout.next_caution(reply.stopwatch.synthesis_time)
