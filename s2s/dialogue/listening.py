"""The user's side of the conversation: quiet, speaking or pausing."""

import math
from collections import deque

from s2s.contracts import LISTENING_RATE, VAD_FRAME, Audio
from s2s.dialogue.activity import Activity
from s2s.dialogue.events import Caption, SpeechStarted, SpeechStopped
from s2s.dialogue.settings import Options, Rules
from s2s.dialogue.timing import Prompting
from s2s.dialogue.turn import Turn
from s2s.dialogue.work import Frame, Outbox, Result

LEAST_COMMIT = 0.1
BREATH = 0.3
"""Seconds of silence at which a manual turn can be cut without cutting a word."""
ECHO_DOUBT = 2.5
"""Seconds for which a sound that may be our own echo holds a tool call back."""
AUDIO_GAP = 1.5
"""Seconds without any audio after which the gap is taken to be silence."""


class Listening:
    def __init__(self, out: Outbox, rules: Rules) -> None:
        self.turn: Turn | None = None
        self.usual_language: str | None = None
        self._out = out
        self._rules = rules
        self._recent: deque[Frame] = deque()
        self._activity = Activity()
        self._samples = self._recent_samples = 0
        self._heard_at = 0.0
        self._voiced_at = self._voiced_position = -math.inf

    @property
    def position(self) -> float:
        """Seconds of audio heard."""
        return self._samples / LISTENING_RATE

    @property
    def silence(self) -> float:
        """Seconds of audio since the last speech; none while a sound may yet turn out to be speech."""
        return 0.0 if self._activity.sounding else self._activity.quiet / LISTENING_RATE

    def starved(self, now: float) -> bool:
        return now - self._heard_at >= AUDIO_GAP

    def quiet_for(self, now: float) -> float:
        """The silence, with the time since the client stopped sending."""
        return self.silence + (now - self._heard_at if self.starved(now) else 0)

    def unsure(self, options: Options, now: float) -> bool:
        """Whether the user may be interrupting. A speaker that can pause does so at the very first frame."""
        turn = self.turn
        if options.turn_detection == "manual" or (turn and turn.announced):
            return False
        stirring = options.client_pauses and self._activity.unechoed > 0 and not self.starved(now)
        return stirring or bool(turn and turn.surely_user)

    def settled(self, now: float) -> bool:
        """Whether the user has been quiet for long enough that their words can be acted on."""
        if self.turn and (self.turn.surely_user or self.turn.seconds < ECHO_DOUBT):
            return False
        quiet = max(now - self._voiced_at, self.position - self._voiced_position)
        return quiet >= self._rules.turn_taking.tool_silence

    def hear(self, frame: Frame, options: Options, wary: bool, now: float) -> None:
        """A turn that begins while `wary` is not announced."""
        taking, activity = self._rules.turn_taking, self._activity
        threshold = taking.threshold if options.threshold is None else options.threshold
        was_quiet = activity.quiet
        speech = activity.hear(frame, threshold, taking.min_speech)
        breathes = was_quiet < BREATH * LISTENING_RATE <= activity.quiet
        self._samples += len(frame.samples)
        self._heard_at = now
        self._remember(frame, taking.pre_roll if options.pre_roll is None else options.pre_roll)

        manual = options.turn_detection == "manual"
        if turn := self.turn:
            fading = activity.fading and turn.announced and not self._rules.remote_stt
            if (speech and not fading) or manual:
                turn.resume(self._wants_draft(turn, options))
            if speech or manual:
                turn.prompting.ended = frame.at - (0 if manual else activity.quiet / LISTENING_RATE)
            turn.add(frame, now)
            if not manual and (fading or self.silence >= self._reading_silence(turn)):
                self._pause(turn, options, now)
            elif manual and breathes and not self._rules.remote_stt:
                turn.breathe(now)
            elif speech and self._wants_draft(turn, options):
                turn.glance(now)
        elif speech or manual:
            self.turn = self._begin(options)
            self.turn.began_in_echo = frame.echo
            if not (manual or wary):
                self.announce()
        if self.turn and (voice := activity.unechoed / LISTENING_RATE) >= taking.min_speech:
            self.turn.longest_voice = max(self.turn.longest_voice, voice)
            self._voiced_at, self._voiced_position = now, self.position

    def receive(self, result: Result, options: Options, now: float) -> None:
        if turn := self.turn:
            turn.receive(result, now)
            if options.captions and (turn.announced or options.turn_detection == "manual"):
                self._caption(turn)

    def announce(self) -> None:
        if self.turn:
            self.turn.announced = True
            self._out.put(SpeechStarted(self.turn.id, max(0.0, self.position - self.turn.seconds)))

    def end(self, options: Options, now: float, keep_silence: bool) -> Turn | None:
        """Take the turn under way, or else the last moment of audio, unless that is next to nothing."""
        turn = self.turn or (self._begin(options) if self._recent else None)
        if turn is None or (turn.seconds < LEAST_COMMIT and not turn.announced):
            return None
        turn.pause(now)
        self._reset(self._activity.quiet if keep_silence else 0)
        return turn

    def dismiss(self) -> None:
        """The sound was no turn."""
        self.clear(keep=self._activity.quiet)

    def clear(self, keep: int = 0) -> None:
        if self.turn:
            self.turn.abandon()
        self._reset(keep)

    def read(self, item_id: str, audio: Audio, options: Options, now: float) -> Turn:
        """A turn that a client has recorded whole."""
        turn = Turn(item_id, self._out, [], options.language, self.usual_language, Prompting(ended=now))
        for start in range(0, len(audio), VAD_FRAME):
            turn.add(Frame(audio[start : start + VAD_FRAME], 1.0, now), now)
        turn.pause(now)
        return turn

    def _reading_silence(self, turn: Turn) -> float:
        """Early, so that the words are known by the horizon; but each request to a server may cost money."""
        speculation = self._rules.speculation
        if self._rules.remote_stt and turn.pauses >= speculation.max_remote_guesses:
            return self._rules.turn_taking.finished_silence
        return speculation.vad_horizon / 2

    def _wants_draft(self, turn: Turn, options: Options) -> bool:
        doubtful = not turn.announced and options.turn_detection != "manual"
        captioned = options.captions and not self._rules.remote_stt
        return doubtful or captioned or (self._rules.reads_ahead and not options.listen_only)

    def _caption(self, turn: Turn) -> None:
        if turn.draft.text and turn.draft.text != turn.caption:
            turn.caption = turn.draft.text
            self._out.put(Caption(turn.id, turn.caption))

    def _begin(self, options: Options) -> Turn:
        prompting = Prompting(ended=self._recent[-1].at)
        item_id = self._out.new_id("item")
        return Turn(item_id, self._out, list(self._recent), options.language, self.usual_language, prompting)

    def _pause(self, turn: Turn, options: Options, now: float) -> None:
        if not turn.paused:
            turn.pause(now)
            if self._rules.judges_sound and options.turn_detection == "adaptive":
                turn.judge()

    def _remember(self, frame: Frame, pre_roll: float) -> None:
        self._recent.append(frame)
        self._recent_samples += len(frame.samples)
        wanted = max(pre_roll, LEAST_COMMIT) * LISTENING_RATE + (0 if self.turn else self._activity.sounding)
        self._forget(wanted + VAD_FRAME)

    def _reset(self, keep: int) -> None:
        """`keep` is how many samples may serve as the next turn's pre-roll."""
        if self.turn and self.turn.announced:
            self._out.put(SpeechStopped(self.turn.id, self.position))
        self.turn = None
        self._activity.sounding = self._activity.unechoed = 0
        self._forget(keep)

    def _forget(self, keep: float) -> None:
        while self._recent_samples > keep:
            self._recent_samples -= len(self._recent.popleft().samples)
