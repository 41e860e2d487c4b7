"""One conversation: `step(input, now)` gives the events to send and the work to start."""

from dataclasses import dataclass

from s2s.dialogue import overlap
from s2s.dialogue.commands import (
    AddMessage,
    CancelReply,
    ClearAudio,
    Command,
    CommitAudio,
    Configure,
    CreateReply,
    Delete,
    Mark,
    Pace,
    Retrieve,
    Truncate,
)
from s2s.dialogue.endpoint import FINISHED, UNFINISHED, UNSURE, doubt_from_sound, doubt_from_words, patience
from s2s.dialogue.events import (
    AudioCleared,
    Deleted,
    Event,
    MessageAdded,
    Reached,
    Refused,
    Retrieved,
    TimedOut,
    Transcribed,
    Truncated,
    TurnCommitted,
)
from s2s.dialogue.history import History, Refuse
from s2s.dialogue.item import Item
from s2s.dialogue.listening import Listening
from s2s.dialogue.settings import Options, Rules
from s2s.dialogue.speaking import Speaking
from s2s.dialogue.turn import Turn
from s2s.dialogue.work import Frame, Outbox, Result, Work

LAST_WORDS = 200
"""Characters at the end of a reply that tell what kind of answer to expect."""
TELLS_LANGUAGE = 2.0
"""Seconds that a turn must last before its language becomes the session's usual one."""


@dataclass
class Unread:
    """A committed turn that awaits its transcript."""

    turn: Turn
    item: Item
    answer: bool
    """Whether it is to be answered unasked."""


class Dialogue:
    def __init__(self, session_id: str, rules: Rules, options: Options) -> None:
        self._rules = rules
        self._options = options
        self._out = Outbox(session_id)
        self._history = History(rules.fullness)
        self._listening = Listening(self._out, rules)
        self._speaking = Speaking(self._out, rules, self._history)
        self._unread: list[Unread] = []
        self._idle_since = 0.0
        """In seconds of audio heard."""

    @property
    def options(self) -> Options:
        return self._options

    @property
    def idle(self) -> bool:
        """Nothing will happen until there is more input."""
        return self._speaking.idle and not (self._detected_turn or self._unread)

    def step(self, input: Frame | Command | Result | None, now: float) -> list[Work | Event]:
        """`None` only lets time pass; it is needed every few milliseconds unless the dialogue is idle."""
        match input:
            case Frame():
                self._hear(input, now)
            case Command():
                try:
                    self._obey(input, now)
                except Refuse as refusal:
                    self._out.put(Refused(input, refusal.reason))
            case Result():
                self._receive(input, now)
        self._weigh_overlap(now)
        self._advance_turn(now)
        self._collect_transcripts()
        self._advance_replies(now)
        return self._out.take()

    @property
    def _detected_turn(self) -> Turn | None:
        return None if self._options.turn_detection == "manual" else self._listening.turn

    def _hear(self, frame: Frame, now: float) -> None:
        options, listening = self._options, self._listening
        wary = frame.echo or (self._speaking.reply is not None and options.interrupt_reply)
        listening.hear(frame, options, wary, now)
        if not (options.idle_timeout and self.idle) or self._history.awaits_result:
            self._idle_since = listening.position
        elif listening.position - self._idle_since >= options.idle_timeout:
            item = Item(self._out.new_id("item"), "user", spoken=True, timed_out=True)
            self._out.put(TimedOut(item.id, self._idle_since, listening.position))
            self._out.put(TurnCommitted(item.id, self._history.add(item)))
            self._out.put(Transcribed(item.id, "", listening.position - self._idle_since))
            self._speaking.owed, self._idle_since = options.create_reply, listening.position

    def _receive(self, result: Result, now: float) -> None:
        self._speaking.receive(result, now)
        self._listening.receive(result, self._options, now)
        for unread in self._unread:
            unread.turn.receive(result, now)

    def _obey(self, command: Command, now: float) -> None:
        listening, speaking = self._listening, self._speaking
        if not isinstance(command, Retrieve | Pace | Mark):
            self._discard_guess()
            speaking.note_change()
        match command:
            case Configure(options):
                if (options.turn_detection == "manual") != (self._options.turn_detection == "manual"):
                    listening.clear()
                self._options = options
            case Mark():
                self._out.put(Reached(command))
            case Pace(extra):
                speaking.extra_lead = extra
            case ClearAudio():
                listening.clear()
                self._out.put(AudioCleared())
            case CommitAudio():
                if not (turn := listening.end(self._options, now, keep_silence=False)):
                    raise Refuse("no_audio")
                self._commit(turn, answer=False)
            case AddMessage():
                self._add(command, now)
            case Retrieve(item_id):
                item = self._history.find(item_id)
                self._out.put(Retrieved(item_id, item.message, item.spoken, item.status))
            case Delete(item_id):
                item = self._history.find(item_id)
                speaking.drop(item, now)
                self._history.remove(item)
                self._out.put(Deleted(item_id))
            case Truncate(item_id, seconds):
                item = self._history.find(item_id)
                if not (item.spoken and item.role == "assistant"):
                    raise Refuse("not_speech")
                item.truncate(seconds)
                self._out.put(Truncated(item_id, min(seconds, item.seconds), item.kept))
                speaking.drop(item, now)
            case CreateReply():
                self._create_reply(command, now)
            case CancelReply(reply_id):
                speaking.cancel(reply_id, now)

    def _add(self, command: AddMessage, now: float) -> None:
        message, item_id = command.message, command.item_id or self._out.new_id("item")
        item, previous_id = self._history.add_message(message, item_id, command.after)
        item.spoken = command.audio is not None
        self._out.put(MessageAdded(item_id, previous_id, message, item.spoken))
        self._speaking.prompting = None
        if message.role == "tool":
            self._speaking.note_result(now)
        if command.audio is not None and len(command.audio):
            turn = self._listening.read(item_id, command.audio, self._options, now)
            self._unread.append(Unread(turn, item, answer=False))

    def _create_reply(self, request: CreateReply, now: float) -> None:
        self._speaking.request(request, self._options, now)
        turn = self._detected_turn
        if turn and turn.announced and turn.paused and not (request.aside or self._speaking.has_result):
            self._end_turn(turn, now)  # the client knows better than we do that it is over

    def _weigh_overlap(self, now: float) -> None:
        """Speech pauses the reply at once, and stops it only when it proves to be an interruption."""
        turn, speaking = self._detected_turn, self._speaking
        if turn and not turn.announced:
            if self._listening.starved(now):
                turn.pause(now)
            silence = self._listening.quiet_for(now)
            match overlap.judge(turn, speaking.latest, silence, self._rules.turn_taking, now):
                case "interruption":
                    self._listening.announce()
                    if self._options.interrupt_reply:
                        speaking.interrupt(now)
                case "nothing":
                    self._listening.dismiss()
                case "din":
                    self._listening.dismiss()
                    if speaking.reply:
                        speaking.reply.over_din = True
        if speaking.reply:
            unsure = self._listening.unsure(self._options, now)
            speaking.reply.hold(unsure and self._options.interrupt_reply and not speaking.reply.over_din, now)

    def _advance_turn(self, now: float) -> None:
        """Guess at the reply during a pause, and end the turn once the pause is long enough."""
        turn, taking = self._detected_turn, self._rules.turn_taking
        if turn is None or not turn.announced:
            return
        if not turn.paused:
            self._discard_guess()
        silence, doubt = self._listening.quiet_for(now), UNFINISHED
        if transcript := turn.transcript:
            latest = self._speaking.latest
            wording = doubt_from_words(transcript, latest.item.kept[-LAST_WORDS:] if latest else "")
            doubt = wording + doubt_from_sound(transcript, turn.sound)
            if transcript.text and self._worth_a_guess(turn, wording, doubt):
                turn.guesses += self._speaking.make_guess(transcript, self._options, now)
        guess, needed = self._speaking.guess, self._patience(doubt)
        if guess and silence >= needed:
            guess.hasten()
            if not guess.ready:  # with nothing to play yet, waiting costs nothing
                needed = self._patience(max(doubt, UNSURE))
            if guess.calls:
                needed = max(needed, taking.tool_silence)
        if (silence and silence >= needed) or turn.seconds >= taking.max_turn:
            self._end_turn(turn, now)

    def _patience(self, doubt: float) -> float:
        options = self._options
        fixed = options.turn_detection == "silence"
        return options.silence if fixed else patience(doubt, self._rules.turn_taking) * options.patience

    def _worth_a_guess(self, turn: Turn, wording: float, doubt: float) -> bool:
        speculation, silence = self._rules.speculation, self._listening.silence
        wanted = speculation.enable and self._options.create_reply and not self._unread
        if not wanted or silence < speculation.vad_horizon:
            return False
        if not self._rules.remote_llm:
            return True
        # Someone who has gone on once may do so again, so the few guesses left are kept for longer pauses.
        likely = not turn.guesses or silence >= self._patience(doubt) / 2
        return likely and wording == FINISHED and turn.guesses < speculation.max_remote_guesses

    def _discard_guess(self) -> None:
        turn = self._listening.turn
        self._speaking.discard_guess(turn.prompting if turn else None)

    def _end_turn(self, turn: Turn, now: float) -> None:
        transcript = turn.transcript
        self._listening.end(self._options, now, keep_silence=True)
        if not transcript or transcript.text or turn.prompting.error:  # else it was only a noise
            self._commit(turn, answer=self._options.create_reply)

    def _commit(self, turn: Turn, answer: bool) -> None:
        item = Item(turn.id, "user", spoken=True)
        self._out.put(TurnCommitted(turn.id, self._history.add(item)))
        self._unread.append(Unread(turn, item, answer))
        self._speaking.prompting = turn.prompting

    def _collect_transcripts(self) -> None:
        while self._unread and (transcript := self._unread[0].turn.transcript):
            unread = self._unread.pop(0)
            turn, unread.item.text = unread.turn, f"{unread.item.text} {transcript.text}".strip()
            self._out.put(Transcribed(turn.id, transcript.text, turn.seconds, turn.prompting.error))
            self._speaking.note_change()
            if not transcript.text:
                continue
            if unread.answer and unread.item in self._history:
                self._speaking.owe()
            if transcript.language in self._rules.conversation.voices:
                self._speaking.language = transcript.language
            if turn.seconds >= TELLS_LANGUAGE:
                self._listening.usual_language = transcript.language

    def _advance_replies(self, now: float) -> None:
        options = self._options
        may_call = options.turn_detection == "manual" or self._listening.settled(now)
        self._speaking.advance(
            options, now, turn=self._detected_turn, unread=bool(self._unread), may_call=may_call
        )
        if not (self._unread or options.listen_only):
            turn = self._listening.turn
            self._speaking.read_ahead(options, turn.draft.text if turn and self._rules.reads_ahead else "")
