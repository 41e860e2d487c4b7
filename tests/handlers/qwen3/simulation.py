"""The real scheduler and streams, on a clock and a device that are made up."""

from dataclasses import dataclass, field

import numpy as np

from s2s_handlers.qwen3.config import FRAME_SAMPLES, SAMPLE_RATE
from s2s_handlers.qwen3.orders import Stage
from s2s_handlers.qwen3.policy import shapes_for
from s2s_handlers.qwen3.prompt import Prompt
from s2s_handlers.qwen3.scheduler import Scheduler
from s2s_handlers.qwen3.stream import Delivery, Stream
from s2s_handlers.qwen3.text import Script
from s2s_handlers.qwen3.voice import Voice

CHUNKS = (2, 4, 8)
TONE = (0.1 * np.sin(np.arange(FRAME_SAMPLES) * np.pi / 20)).astype(np.float32)


@dataclass
class Player:
    simulation: "Simulation"
    began: float
    first: float | None = None
    dry_at: float = 0
    waited: float = 0
    underruns: int = 0
    chunks: list = field(default_factory=list)
    said: list = field(default_factory=list)
    endings: list = field(default_factory=list)

    def audio(self, samples, said, waited):
        now, self.waited = self.simulation.now, waited
        assert not self.endings
        self.underruns += bool(self.chunks) and now > self.dry_at
        self.first = self.first or now - self.began
        self.dry_at = max(self.dry_at, now) + len(samples) / SAMPLE_RATE
        self.chunks.append(samples)
        self.said.append(said)
        return len(samples)

    def end(self, error):
        self.endings.append(error)

    @property
    def frames(self):
        return sum(map(len, self.chunks)) / FRAME_SAMPLES


@dataclass
class Outcome:
    simulation: "Simulation"
    done: float
    rows: list

    def ready(self):
        return self.simulation.now >= self.done

    def wait(self):
        self.simulation.now = max(self.simulation.now, self.done)
        return self.rows


class Simulation:
    """Its model says `sound(frame)`, and ends at frame `ends_at` or as soon after as it may."""

    def __init__(
        self,
        config,
        vocabulary,
        step_seconds=0.002,
        slots=64,
        ends_at=54,
        sound=lambda _: TONE,
        reference=None,
    ):
        self.config, self.vocabulary, self.voice = config, vocabulary, Voice(3061, reference=reference)
        self.step_seconds, self.ends_at, self.sound = step_seconds, ends_at, sound
        self.now = self.busy_until = 0.0
        self.shapes, self.steps = shapes_for(slots, CHUNKS, bool(reference)), []
        self.scheduler = Scheduler(self, slots, lambda: self.now, on_free=lambda _: None)

    def launch(self, stage, orders):
        self.steps.append((stage, orders))
        self.busy_until = max(self.busy_until, self.now) + self.step_seconds * (1 + len(orders) / 64)
        return Outcome(self, self.busy_until, [self._compute(stage, order) for order in orders])

    def _compute(self, stage, order):
        if stage is Stage.CODEC:
            return np.concatenate([self.sound(order.start + frame) for frame in range(order.width)])
        if stage is Stage.RECALL:
            return 0
        frame, may_end = order.details[:2]
        return self.config.talker.codec_eos_token_id if may_end and frame >= self.ends_at else 7

    def open(self, text="It will be cold by the water", finish=True, by_sentence=False, style="", **delivery):
        prompt = Prompt(self.config, self.vocabulary, self.voice, "english", style, by_sentence)
        script = Script(self.vocabulary, prompt.by_sentence)
        stream = Stream(self.config, prompt, script, Delivery(CHUNKS, **delivery), Player(self, self.now))
        self.scheduler.add(stream)
        script.write(text)
        if finish:
            script.finish()
        return stream

    def run(self, until=None):
        while (until is None or self.now < until) and self.scheduler.step():
            pass
        self.now = max(self.now, until or 0)
