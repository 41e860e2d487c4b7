"""One conversation: `step(input, now)` gives the events to send and the work to start."""

import math

from s2s.dialogue.commands import (
    AddMessage,
    CancelReply,
    ClearAudio,
    Command,
    CommitAudio,
    Configure,
    CreateReply,
    Truncate,
)
from s2s.dialogue.endpoint import FINISHED, UNFINISHED, UNSURE, doubt_from_sound, doubt_from_words, patience
from s2s.dialogue.events import (
    AudioCleared,
    Event,
    MessageAdded,
    Refusal,
    Refused,
    ReplyStatus,
    Transcribed,
    Truncated,
    TurnCommitted,
)
from s2s.dialogue.history import CROWDED, History, Item
from s2s.dialogue.listening import Listening
from s2s.dialogue.playout import Playout
from s2s.dialogue.reply import Reply
from s2s.dialogue.settings import Options, Rules
from s2s.dialogue.timing import Prompting
from s2s.dialogue.turn import Turn
from s2s.dialogue.work import Cancel, Frame, Outbox, Prepare, Result, Work

AUDIO_GAP = 1.5
"""Seconds without any audio after which a turn is taken to be over."""
TELLS_LANGUAGE = 2.0
"""Seconds that a turn must last before its language becomes the session's usual one."""


class Dialogue:
    def __init__(self, session_id: str, rules: Rules, options: Options) -> None:
        self._rules = rules
        self._options = options
        self._out = Outbox(session_id)
        self._history = History(rules.fullness)
        self._listening = Listening(self._out, rules)
        self._unread: list[tuple[Turn, Item, bool]] = []
        """Committed turns that await their transcript, and whether each is to be answered unasked."""
        self._guess: Reply | None = None
        self._reply: Reply | None = None
        """Open, or ended and still playing."""
        self._owed = False
        self._prompting: Prompting | None = None
        self._caution = 0
        self._prepared: str | None = None
        """The user's words that the LLM has read ahead; `None` if the history has changed since."""
        self._preparing = 0

    @property
    def idle(self) -> bool:
        """Nothing will happen until there is more input."""
        return not (self._user_speaks or self._unread or self._reply or self._owed)

    def step(self, input: Frame | Command | Result | None, now: float) -> list[Work | Event]:
        """`None` only lets time pass; it is needed every few milliseconds unless the dialogue is idle."""
        match input:
            case Frame():
                self._hear(input, now)
            case Command():
                self._discard_guess()
                self._prepared = None
                if refusal := self._obey(input, now):
                    self._out.put(Refused(input, refusal))
            case Result():
                self._receive(input, now)
        self._advance_turn(now)
        self._collect_transcripts()
        self._advance_reply(now)
        self._read_ahead()
        return self._out.take()

    def _hear(self, frame: Frame, now: float) -> None:
        over_reply = self._reply is not None and self._reply.audible
        began = self._listening.hear(frame, self._options, over_reply, now)
        if began and self._options.interrupt_reply and self._reply:
            # If the sound proves to be a cough, a reply of which nothing was heard is still due.
            self._owed |= not over_reply and self._options.create_reply
            self._stop_reply("interrupted", now)

    def _receive(self, result: Result, now: float) -> None:
        for reply in (self._guess, self._reply):
            if reply and reply.job == result.job:
                reply.receive(result.outcome, now)
        for turn in (self._listening.turn, *(turn for turn, _, _ in self._unread)):
            if turn:
                turn.receive(result, now)

    def _obey(self, command: Command, now: float) -> Refusal | None:
        reply = self._reply
        active = reply if reply and not reply.ended else None
        match command:
            case Configure(options):
                if (options.turn_detection == "manual") != (self._options.turn_detection == "manual"):
                    self._listening.clear()
                self._options = options
            case ClearAudio():
                self._listening.clear()
                self._out.put(AudioCleared())
            case CommitAudio():
                turn = self._listening.end(self._options, now, keep_silence=False)
                if turn is None:
                    return "no_audio"
                self._commit(turn, answer=False)
            case AddMessage(message, item_id):
                if item_id and self._history.get(item_id):
                    return "duplicate_item"
                added = Item(item_id or self._out.new_id("item"), message.role, message.content)
                self._prompting = None
                self._out.put(MessageAdded(added.id, self._history.append(added), message))
            case CreateReply():
                if active:
                    return "reply_active"
                if self._user_speaks and (turn := self._listening.turn) and turn.paused:
                    self._end_turn(turn, now)  # the client knows better than we do that it is over
                self._open(self._new_reply(now), command, now)
            case CancelReply(reply_id):
                if reply_id and reply and reply_id != reply.id:
                    return "unknown_reply"
                self._owed = False
                self._stop_reply("cancelled", now)
                return None if active else "no_reply"
            case Truncate(item_id, seconds):
                item = self._history.get(item_id)
                if item is None or not item.spoken:
                    return "not_speech" if item else "unknown_item"
                item.truncate(seconds)
                self._out.put(Truncated(item_id, min(seconds, item.seconds), item.kept))
                if reply and reply.item is item:
                    reply.end("cancelled")
                    self._retire(reply)
        return None

    def _advance_turn(self, now: float) -> None:
        """Guess at the reply during a pause, and end the turn once the pause is long enough."""
        turn, options, taking = self._listening.turn, self._options, self._rules.turn_taking
        if turn is None or not self._user_speaks:
            return
        if not turn.paused:
            self._discard_guess()
        transcript = turn.transcript
        doubt = UNFINISHED
        if transcript:
            doubt = doubt_from_words(transcript)
            if transcript.text and (doubt == FINISHED or not self._rules.remote_llm):
                self._make_guess(turn, transcript.text, now)
            doubt += doubt_from_sound(transcript, turn.sound)
        if self._guess and not self._guess.ready:
            doubt = max(doubt, UNSURE)  # with nothing to play yet, waiting costs nothing
        needed = options.silence if options.turn_detection == "silence" else patience(doubt, taking)
        silence = self._listening.silence
        starved = now - self._listening.heard_at >= max(AUDIO_GAP, needed - silence)
        if (silence and silence >= needed) or starved or turn.seconds >= taking.max_turn:
            self._end_turn(turn, now)

    def _end_turn(self, turn: Turn, now: float) -> None:
        transcript = turn.transcript
        self._listening.end(self._options, now, keep_silence=True)
        if not transcript or transcript.text or turn.prompting.error:  # else it was only a noise
            self._commit(turn, answer=self._options.create_reply)

    def _commit(self, turn: Turn, answer: bool) -> None:
        item = Item(turn.id, "user")
        self._out.put(TurnCommitted(turn.id, self._history.append(item)))
        self._unread.append((turn, item, answer))
        self._prompting = turn.prompting

    def _collect_transcripts(self) -> None:
        while self._unread and (transcript := self._unread[0][0].transcript):
            turn, item, answer = self._unread.pop(0)
            item.text = transcript.text
            self._out.put(Transcribed(turn.id, transcript.text, turn.seconds, turn.prompting.error))
            self._prepared = None
            self._owed |= answer and bool(transcript.text)
            if transcript.text and turn.seconds >= TELLS_LANGUAGE:
                self._listening.usual_language = transcript.language

    def _make_guess(self, turn: Turn, words: str, now: float) -> None:
        speculation = self._rules.speculation
        allowed = speculation.max_remote_guesses if self._rules.remote_llm else math.inf
        wanted = speculation.enable and self._options.create_reply and turn.guesses < allowed
        due = self._listening.silence >= speculation.vad_horizon
        if wanted and due and not (self._guess or self._reply or self._unread):
            turn.guesses += 1
            self._guess = self._new_reply(now)
            self._ask(self._guess, self._instructions, words, now)

    def _discard_guess(self) -> None:
        guess, self._guess = self._guess, None
        if guess:
            guess.end("cancelled")
            if turn := self._listening.turn:
                turn.prompting.discarded_guesses += 1
                turn.prompting.discarded_tokens += guess.tokens

    def _advance_reply(self, now: float) -> None:
        if self._reply and self._reply.over(now):
            self._retire(self._reply)
        if self._owed and not (self._reply or self._unread or self._user_speaks):
            self._open(self._guess or self._new_reply(now), None, now)
            self._guess = None
        if self._guess:
            self._guess.advance(now)
        if reply := self._reply:
            if reply.messages is None and not self._unread and not reply.ended:
                self._start(reply, now)
            reply.advance(now)

    def _new_reply(self, now: float) -> Reply:
        conversation = self._rules.conversation
        lead = math.inf if self._options.turn_detection == "manual" else conversation.playback_lead
        playout = Playout(self._rules.sample_rate, lead, self._caution)
        return Reply(self._out, playout, conversation.reply_timeout, now)

    def _open(self, reply: Reply, request: CreateReply | None, now: float) -> None:
        reply.open(self._history, request, self._prompting or Prompting(ended=now))
        self._reply, self._prompting, self._owed = reply, None, False
        self._unread = [(turn, item, False) for turn, item, _ in self._unread]  # this reply answers them

    def _start(self, reply: Reply, now: float) -> None:
        asked = reply.request.instructions if reply.request else None
        if asked is None and self._history.only_noise_before(reply.item):
            reply.decline()  # a client committed noise and asked for an answer to it
        else:
            self._ask(reply, self._instructions if asked is None else asked, "", now)

    def _ask(self, reply: Reply, instructions: str, words: str, now: float) -> None:
        self._out.put(Cancel(self._preparing))
        self._history.trim(instructions, 1.0, words)
        reply.ask(self._history.messages(instructions, words), self._options, now)

    def _stop_reply(self, status: ReplyStatus, now: float) -> None:
        if self._reply:
            self._reply.stop(status, now)
            self._retire(self._reply)

    def _retire(self, reply: Reply) -> None:
        self._reply, self._prepared, self._caution = None, None, reply.next_caution

    def _read_ahead(self) -> None:
        """While the LLM is free, trim the history and let it read what the next prompt will start with."""
        turn = self._listening.turn
        words = turn.draft if turn and self._rules.reads_ahead else ""
        if self._guess or self._reply or self._unread or self._prepared == words:
            return
        if self._prepared is None:
            self._history.trim(self._instructions, CROWDED)
        self._out.put(Cancel(self._preparing))
        self._prepared, self._preparing = words, self._out.new_job()
        self._out.put(Prepare(self._preparing, self._history.messages(self._instructions, words)))

    @property
    def _user_speaks(self) -> bool:
        return self._listening.turn is not None and self._options.turn_detection != "manual"

    @property
    def _instructions(self) -> str:
        chosen = self._options.instructions
        return self._rules.conversation.instructions if chosen is None else chosen
