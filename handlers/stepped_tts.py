"""The plumbing of a local TTS handler: one thread speaks for every utterance, the most urgent first."""

import math
import queue
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from s2s.contracts import (
    Audio,
    Busy,
    S2SError,
    SpeechChunk,
    SpeechEnd,
    SpeechListener,
    SpeechRequest,
    TTSArguments,
    Urgency,
    Utterance,
)
from s2s.cores import Claim
from s2s.machine import all_cores
from s2s.text.languages import language_code

from .outlet import Filter, Outlet

_NEARLY_DRY_S = 0.3
_PATIENCE_S = 0.1
_RETRY_S = 0.01

Message = Callable[[], object]


class Reader(ABC):
    """Reads one text aloud in short steps, while it is still being written. The handler's thread calls it."""

    through: Filter | None = None
    """What its sound must pass through, such as `at_speed` gives."""
    takes_cores = False
    """Its steps are short, and each waits for `all_cores`."""

    @abstractmethod
    def write(self, text: str) -> None: ...

    @abstractmethod
    def finish(self) -> None: ...

    @abstractmethod
    def has_more(self, hurry: bool) -> bool:
        """Whether `read` can go on. In a `hurry` the sound is about to run out, or has not begun."""

    @abstractmethod
    def read(self) -> tuple[Audio, Sequence[float]]:
        """The next sound, which may be empty, and the characters said, as `Outlet.push` takes them."""

    def rehearse(self) -> bool:
        """Use an idle moment. False if there is nothing to do."""
        return False

    def holds_the_model(self) -> bool:
        """Whether serving another utterance now would undo some of this one's work."""
        return False


def at_speed(speed: float, sample_rate: int) -> Filter | None:
    """For a model that has no such control."""
    if speed == 1:
        return None
    from s2s.audio.tempo import Tempo

    return Tempo(speed, sample_rate)


class SteppedTTSHandler(ABC):
    """A subclass gives `sample_rate`, `voices`, `languages`, `load_model` and `reader`."""

    Arguments: type[TTSArguments] = TTSArguments
    capacity = 40

    def __init__(self, arguments: TTSArguments | None = None) -> None:
        self.arguments = arguments or self.Arguments()
        self._inbox: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self._places = threading.Semaphore(self.capacity)
        self._utterances: list[_Utterance] = []
        self._worker: threading.Thread | None = None

    @property
    @abstractmethod
    def sample_rate(self) -> int: ...

    @property
    @abstractmethod
    def voices(self) -> Sequence[str]: ...

    @abstractmethod
    def languages(self, voice: str) -> Sequence[str]:
        """The codes of the languages that a voice speaks."""

    def download(self) -> None:  # noqa: B027
        """For a model that has files to fetch."""

    @abstractmethod
    def load_model(self) -> None:
        """Load it and run it once. This happens on the thread of the caller of `load`."""

    @abstractmethod
    def reader(self, voice: str, request: SpeechRequest) -> Reader:
        """Called on any thread, so it must not touch the model. `voice` is the one chosen for the request."""

    def load(self) -> None:
        if not self._worker:
            self.download()
            self.load_model()
            self._worker = threading.Thread(target=self._work, name="tts", daemon=True)
            self._worker.start()

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            self._inbox.put(None)
            worker.join()

    def speak(self, request: SpeechRequest, listener: SpeechListener) -> Utterance:
        if not self._worker:
            raise S2SError("The voice is not loaded.")
        reader = self.reader(self._voice_for(request), request)
        if not self._places.acquire(blocking=False):
            raise Busy(f"The voice is already speaking {self.capacity} utterances.")

        def listen(item: SpeechChunk | SpeechEnd) -> None:
            if isinstance(item, SpeechEnd):
                self._places.release()
            listener(item)

        outlet = Outlet(listen, self.arguments.streaming_chunk_size, self.sample_rate, reader.through)
        utterance = _Utterance(reader, outlet, request, self._inbox.put)
        self._inbox.put(lambda: self._utterances.append(utterance))
        return utterance

    def _voice_for(self, request: SpeechRequest) -> str:
        """The voice that is named, or else the first that speaks the language."""
        voices = self.voices
        if request.voice not in (None, *voices):
            raise S2SError(f"There is no voice {request.voice!r}. The voices are {', '.join(voices)}.")
        voices = [request.voice] if request.voice else voices
        for voice in voices:
            if not request.language or language_code(request.language) in self.languages(voice):
                return voice
        offers = "; ".join(f"{voice} speaks {', '.join(self.languages(voice))}" for voice in voices)
        raise S2SError(f"Cannot speak the language {request.language!r}: {offers}.")

    def _work(self) -> None:
        while True:
            try:
                message = self._inbox.get_nowait()
            except queue.Empty:
                if self._step():
                    continue
                try:
                    message = self._inbox.get(timeout=self._time_to_retry())
                except queue.Empty:
                    continue
            if message is None:
                break
            message()
        for utterance in self._utterances:
            utterance.outlet.end(S2SError("The voice was closed."))

    def _step(self) -> bool:
        """Advance the most urgent utterance that has work to do, if any has."""
        now = time.monotonic()
        self._utterances = [each for each in self._utterances if not each.outlet.ended]
        in_turn = sorted(self._utterances, key=lambda each: each.urgency(now))
        calls = [each for each in in_turn if not each.background]
        # A step of background speech would hold up a call's first words, which may come at any moment.
        allowed = in_turn if all(each.outlet.seconds for each in calls) else calls
        due_in = _time_to_hurry((each for each in calls if not each.held), now)
        others_due = now + (due_in or math.inf)
        served = next((each for each in allowed if each.step(now, bool(calls), others_due)), None)
        for each in in_turn:
            if served and each is not served:
                each.wait(time.monotonic() - now)
        return served is not None

    def _time_to_retry(self) -> float | None:
        gave_way = any(each.gave_way for each in self._utterances)
        return _RETRY_S if gave_way else _time_to_hurry(self._utterances, time.monotonic())


class _Utterance:
    """The contract's four methods post to the handler's thread, where everything else runs."""

    def __init__(
        self, reader: Reader, outlet: Outlet, request: SpeechRequest, post: Callable[[Message], None]
    ) -> None:
        self.outlet, self.background, self.held = outlet, request.background, request.held
        self._reader, self._post = reader, post
        self._has_text = self._finished = self.gave_way = False

    def write(self, text: str) -> None:
        self._post(partial(self._guarded, partial(self._write, text, time.monotonic())))

    def finish(self) -> None:
        self._post(partial(self._guarded, self._finish))

    def release(self) -> None:
        self._post(self._release)

    def cancel(self) -> None:
        self._post(self.outlet.end)

    def slack(self, now: float) -> float:
        """Seconds until more sound must be under way."""
        return self.outlet.dry_at - _NEARLY_DRY_S - now

    def urgency(self, now: float) -> tuple[bool, bool, bool, float]:
        """Lowest first: about to run dry, no audio yet, the rest, guesses; then the background likewise."""
        slack = self.slack(now) if self.outlet.seconds else 0
        return self.background, self.held, not self._reader.holds_the_model(), slack

    def wait(self, seconds: float) -> None:
        """The thread has spent this long on another utterance."""
        if self._has_text and not self.outlet.seconds:
            self.outlet.waited += seconds

    def step(self, now: float, calls_open: bool, others_due: float) -> bool:
        """Do the next piece of work. False if there is none yet."""
        return self._guarded(partial(self._advance, now, calls_open, others_due)) is not False

    def _advance(self, now: float, calls_open: bool, others_due: float) -> bool:
        resting = self.held and self.outlet.seconds > 0
        hurry = self.slack(now) <= 0 and not resting
        due = Urgency.RUNNING_DRY if self.outlet.seconds else Urgency.AWAITED
        if self.background:
            urgency = Urgency.AHEAD if calls_open else Urgency.SPARE
        else:
            urgency = Urgency.GUESS if self.held else due if hurry else Urgency.AHEAD
        all_cores.claim(Claim(partial(_with_those_behind, urgency, now, others_due)))
        more = self._reader.has_more(hurry)
        self.gave_way = more and not resting and self._gives_way(urgency, now)
        if more:
            if reading := not (resting or self.gave_way):
                self.outlet.push(*self._reader.read())
            return reading
        if self._finished:
            self.outlet.finish()
            return True
        if hurry:
            self.outlet.flush()
        return self._reader.rehearse()

    def _gives_way(self, urgency: Urgency, now: float) -> bool:
        """Begun behind more urgent work, a call's step that can wait would soon be overdue and push in."""
        can_wait = not self.background and (self.held or self.slack(now) > _NEARLY_DRY_S)
        return can_wait and self._reader.takes_cores and all_cores.outranks(urgency)

    def _guarded(self, work: Callable[[], bool | None]) -> bool | None:
        """A failure of the model or of the listener ends this utterance alone."""
        try:
            return None if self.outlet.ended else work()
        except Exception as error:
            self.outlet.end(error)
            return None

    def _write(self, text: str, posted: float) -> None:
        if text and not self._has_text:
            self._has_text, self.outlet.waited = True, time.monotonic() - posted
        if not self._finished:
            self._reader.write(text)

    def _finish(self) -> None:
        if not self._finished:
            self._finished = True
            self._reader.finish()

    def _release(self) -> None:
        if self.held:
            self.held = False
            self.outlet.dry_at = time.monotonic() + self.outlet.seconds


def _time_to_hurry(utterances: Iterable[_Utterance], now: float) -> float | None:
    return min((wait for each in utterances if (wait := each.slack(now)) > 0), default=None)


def _with_those_behind(urgency: Urgency, began: float, others_due: float) -> Urgency:
    """While a step waits for the cores, so do the other utterances, and messages that may be urgent."""
    now = time.monotonic()
    if now >= others_due:
        return Urgency.RUNNING_DRY
    return urgency if now < began + _PATIENCE_S else min(urgency, Urgency.AWAITED)
