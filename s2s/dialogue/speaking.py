"""The agent's side of the conversation: which reply is guessed at, open, or due next."""

import math
from dataclasses import replace

from s2s.contracts import SpeechRequest, Transcript
from s2s.dialogue.commands import CreateReply
from s2s.dialogue.events import Refused, ReplyStatus
from s2s.dialogue.history import History, Refuse
from s2s.dialogue.item import Item
from s2s.dialogue.playout import Playout
from s2s.dialogue.prompt import compose
from s2s.dialogue.reply import Reply
from s2s.dialogue.settings import Options, Rules
from s2s.dialogue.timing import Prompting
from s2s.dialogue.turn import Turn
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
        self._caution = 0
        self._prepared: str | None = None
        """The user's words that the LLM has read ahead; `None` if the history has changed since."""
        self._preparing = 0

    @property
    def idle(self) -> bool:
        return not (self.reply or self.owed or self._next or self._asides)

    @property
    def has_result(self) -> bool:
        """A tool's result has come that no reply has seen."""
        return self._result_at is not None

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

    def owe(self) -> None:
        """A turn is to be answered, unless the open reply has waited for it."""
        reply = self.reply
        self.owed |= not (reply and reply.unasked and reply.context is None)

    def request(self, request: CreateReply, options: Options, now: float) -> None:
        """An aside opens at once, and any other reply as soon as it would talk over nobody."""
        reply = self.reply
        context = None if request.context is None else self._history.select(request.context)
        if request.aside:
            if len(self._asides) >= MAX_ASIDES:
                raise Refuse("too_many_replies")
            self._asides.append(self._new_reply(request.options or options, None, now))
            self._asides[-1].open(request, context, Prompting(ended=now))
        elif self._next or (reply and not reply.ended and (reply.unasked or not self.has_result)):
            raise Refuse("reply_active")
        else:
            self._next = request, context

    def cancel(self, reply_id: str | None, now: float) -> None:
        if aside := next((aside for aside in self._asides if aside.id == reply_id), None):
            aside.end("cancelled")
            return
        reply = self.reply
        if reply_id and not (reply and reply.id == reply_id):
            raise Refuse("unknown_reply" if reply else "no_reply")
        active = reply and not reply.ended
        if self._next:
            self._out.put(Refused(self._next[0], "reply_active"))
        self.owed, self._next = False, None
        self.stop("cancelled", now)
        if not active:  # what was still playing has been stopped all the same
            raise Refuse("no_reply")

    def interrupt(self, now: float) -> None:
        if not (reply := self.reply):
            return
        self.stop("interrupted", now)
        item, answers_speech = reply.item, reply.prompting and reply.prompting.stt.asked is not None
        if answers_speech and reply.playout.heard(now) < JUST_BEGUN and item.kept != item.text.strip():
            item.forgotten = True  # so the prompt joins the two parts of the user's turn
        if item.forgotten or not reply.audible:
            self.owed |= reply.options.create_reply  # in case the interruption proves to be a noise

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
        self, options: Options, now: float, *, turn: Turn | None, unread: bool, may_call: bool
    ) -> None:
        """`turn` is the user's, if one is under way."""
        if self.reply and self.reply.ended and self.reply.playout.over(now):
            self._retire(self.reply)
        if self._next:
            user_speaks = turn and turn.announced and (options.interrupt_reply or self.has_result)
            if not user_speaks and (self.reply is None or self.reply.nearly_over(now)):
                self._open(options, now)
        elif self.owed and not (self.reply or unread or turn):
            self._open(options, now)
        if self.guess:
            self.guess.advance(now)
        for reply in (self.reply, *self._asides):
            if reply:
                if reply.unasked and not (unread or self._expects_result(now)):
                    self._start(reply, options, now)
                reply.advance(now, may_call or reply is not self.reply)
        self._asides = [aside for aside in self._asides if not aside.ended]

    def read_ahead(self, options: Options, words: str) -> None:
        """While the LLM is free, trim the history and let it read what the next prompt will start with."""
        if self.guess or self.reply or self._prepared == words:
            return
        options = self._instructed(options)
        if self._prepared is None:
            self._history.trim(options)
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

    def _open(self, options: Options, now: float) -> None:
        """Open the reply that was asked for or, failing that, the one that is owed."""
        request, context = self._next or (None, None)
        reply = self.guess or self._new_reply((request and request.options) or options, self._history, now)
        reply.open(request, context, self.prompting or Prompting(ended=now))
        self.reply = self.latest = reply
        self.guess, self.prompting, self._next = None, None, None
        self.owed &= context is not None
        if not reply.unasked:
            self._result_at = None

    def _start(self, reply: Reply, options: Options, now: float) -> None:
        if reply is self.reply and reply.context is None:
            self._result_at = None
        asked = reply.request.options if reply.request else None
        own_task = reply.context is not None or (asked and asked.instructions != options.instructions)
        if not own_task and self._history.forget_closing_noise():
            reply.decline()  # a client committed noise and asked for an answer to it
        else:
            self._ask(reply, now)

    def _ask(self, reply: Reply, now: float, words: Transcript | None = None) -> None:
        options, voices, turn = reply.options, self._rules.conversation.voices, words.text if words else ""
        self._out.put(Cancel(self._preparing))
        if reply.context is None:
            prompt = self._history.fitting_prompt(options, turn)
        else:
            prompt = compose(options, reply.context)
        language = words.language if words and words.language in voices else self.language
        if options.voice or not language:
            speech = SpeechRequest(options.voice, speed=options.speed)
        else:
            speech = SpeechRequest(voices[language], language, speed=options.speed)
        reply.ask(prompt, speech, now)

    def _retire(self, reply: Reply) -> None:
        self.reply, self._prepared = None, None
        self._caution = reply.playout.next_caution(reply.stopwatch.synthesis_time)
