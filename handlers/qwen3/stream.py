"""One utterance: its passages in turn, and how soon its listener needs more audio."""

import random
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from .config import SAMPLE_RATE, Config
from .generation import Generation
from .orders import Order, Stage
from .policy import FAR_AHEAD_SECONDS, Urgency, Want, running_dry
from .prompt import Prompt
from .silence import Onset, Samples
from .text import Script


class Listener(Protocol):
    def audio(self, samples: Samples, said: int, waited: float) -> int:
        """Returns how many samples went on to the player.

        `said` is about how many characters have been spoken by the end of `samples`, and `waited` is
        for how many seconds the first audio waited behind other streams.
        """

    def end(self, error: Exception | None) -> None: ...


@dataclass(frozen=True)
class Delivery:
    chunk_frames: Sequence[int]
    """The frames in each chunk; the last number repeats."""
    held: bool = False
    seed: int | None = None
    fixed_frames: int | None = None
    background: bool = False


class Stream:
    def __init__(
        self, config: Config, prompt: Prompt, script: Script, delivery: Delivery, listener: Listener
    ) -> None:
        self.script, self.listener = script, listener
        self._config, self._prompt, self._delivery = config, prompt, delivery
        self._held = delivery.held
        self._seed = random.getrandbits(64) if delivery.seed is None else delivery.seed
        self._generation: Generation | None = None
        self.writing: deque[Callable[[], None]] = deque()
        """Changes to the script, made one a step so that a long text holds nobody up."""
        self._onset = Onset()
        self._under_way: list[Stage] = []
        self._chunks = self._said_before = 0
        self._unplayed = self._waited = 0.0
        self._due = 0.0
        """When the player runs dry or, before the first audio, when the stream began."""

    def begin(self, now: float) -> None:
        self._due = now

    def release(self, now: float) -> None:
        if self._held:
            self._held, self._due = False, now + self._unplayed

    @property
    def over(self) -> bool:
        return self._current() is None and self.script.exhausted

    def _current(self) -> Generation | None:
        if self._generation and self._generation.over and not self._under_way:
            self._said_before += self._generation.passage.characters
            self._generation = None
        if not self._generation and (passage := self.script.take()):
            seed = f"{self._seed} {self._said_before}"
            self._generation = Generation(
                self._config, self._prompt, passage, seed, self._delivery.fixed_frames
            )
        return self._generation

    def want(self, now: float, step_seconds: float) -> "Want[Stream] | None":
        generation = self._current()
        if not generation or Stage.CODEC in self._under_way or (self._held and self._chunks):
            return None
        schedule = self._delivery.chunk_frames
        chunk = schedule[min(self._chunks, len(schedule) - 1)]
        if not self._chunks:
            urgency = Urgency.GUESS if self._held else Urgency.STARTING
        elif running_dry(self._due - now, step_seconds):
            # A short chunk in time beats a whole one late. Once it is late, a whole one refills the player.
            urgency, chunk = Urgency.RUNNING_DRY, 1 if now < self._due else chunk
        else:
            urgency = Urgency.FAR_AHEAD if self._due - now > FAR_AHEAD_SECONDS else Urgency.PLAYING
        step = generation.next_step(chunk)
        return step and Want(self, *step, urgency, self._due, self._delivery.background)

    def order(self, stage: Stage, width: int, slot: int) -> Order:
        assert self._generation
        self._under_way.append(stage)
        return self._generation.order(stage, width, slot)

    def receive(self, order: Order, result: Samples, now: float) -> None:
        """The result of the oldest order under way."""
        assert self._generation
        stage = self._under_way.pop(0)
        if stage is Stage.TALKER:
            self._generation.talked(order, int(result))
        elif stage is Stage.CODEC:
            samples = self._onset.push(self._generation.decoded(order, result))
            self._play(samples, self._said_before + self._generation.said, now)

    def wait(self, seconds: float) -> None:
        """The device has spent this long on a step without this stream."""
        if self._generation and not self._chunks:
            self._waited += seconds

    def flush(self, now: float) -> None:
        self._play(self._onset.flush(), self._said_before, now)

    def _play(self, samples: Samples, said: int, now: float) -> None:
        if len(samples) and (passed := self.listener.audio(samples, said, self._waited)):
            self._chunks += 1
            self._unplayed = max(self._due - now, 0) + passed / SAMPLE_RATE
            self._due = now + self._unplayed
