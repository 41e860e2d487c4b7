"""The user's side of the conversation: quiet, speaking or pausing."""

from collections import deque

from s2s.contracts import LISTENING_RATE, VAD_FRAME
from s2s.dialogue.activity import Activity
from s2s.dialogue.events import SpeechStarted, SpeechStopped
from s2s.dialogue.settings import Options, Rules
from s2s.dialogue.timing import Prompting
from s2s.dialogue.turn import Turn
from s2s.dialogue.work import Frame, Outbox

LEAST_COMMIT = 0.1


class Listening:
    def __init__(self, out: Outbox, rules: Rules) -> None:
        self.turn: Turn | None = None
        self.usual_language: str | None = None
        self.heard_at = 0.0
        """When audio last arrived."""
        self._out = out
        self._rules = rules
        self._recent: deque[Frame] = deque()
        self._announced = False
        self._activity = Activity()
        self._position = self._recent_samples = 0

    @property
    def silence(self) -> float:
        """Seconds since the last speech; none while a sound may yet turn out to be speech."""
        return 0.0 if self._activity.sounding else self._activity.quiet / LISTENING_RATE

    def hear(self, frame: Frame, options: Options, over_reply: bool, now: float) -> bool:
        """Returns whether the user has just begun to speak."""
        taking = self._rules.turn_taking
        threshold = taking.threshold if options.threshold is None else options.threshold
        least = taking.min_interruption if over_reply and not self.turn else taking.min_speech
        speech = self._activity.hear(frame, threshold, least)
        self._position += len(frame.samples)
        self.heard_at = now
        self._remember(frame, taking.pre_roll if options.pre_roll is None else options.pre_roll)

        manual = options.turn_detection == "manual"
        if self.turn:
            if speech or manual:
                self.turn.resume()
                self.turn.prompting.ended = frame.at - (
                    0 if manual else self._activity.quiet / LISTENING_RATE
                )
            self.turn.add(frame, now)
            if speech and self._rules.reads_ahead:
                self.turn.glance(now)
            elif not manual and self.silence >= self._rules.speculation.vad_horizon / 2:
                self._pause(self.turn, options, now)  # early, so that the words are known by the horizon
        elif speech or manual:
            self.turn = self._begin(options)
            self._announced = not manual
            if self._announced:
                start = (self._position - self._recent_samples) / LISTENING_RATE
                self._out.put(SpeechStarted(self.turn.id, start))
            return self._announced
        return False

    def end(self, options: Options, now: float, keep_silence: bool) -> Turn | None:
        """Take the turn under way, or else the last moment of audio, unless that is next to nothing."""
        turn = self.turn or (self._begin(options) if self._recent else None)
        if turn is None or (turn.seconds < LEAST_COMMIT and not self._announced):
            return None
        turn.pause(now)
        self._reset(self._activity.quiet if keep_silence else 0)
        return turn

    def clear(self) -> None:
        if self.turn:
            self.turn.abandon()
        self._reset(0)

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
        if self.turn and self._announced:
            self._out.put(SpeechStopped(self.turn.id, self._position / LISTENING_RATE))
        self.turn, self._announced = None, False
        self._activity.sounding = 0
        self._forget(keep)

    def _forget(self, keep: float) -> None:
        while self._recent_samples > keep:
            self._recent_samples -= len(self._recent.popleft().samples)
