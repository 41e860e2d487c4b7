"""One passage on its way through the three stages.

The counts move when a step is ordered, not when its result is back, so the device never waits for the host.
"""

import logging
import math
import random

from .config import CONTEXT, FRAME_SAMPLES, FRAME_SECONDS, Config
from .orders import DRAWS, Order, Stage
from .policy import WIDEST_PREFILL, WIDEST_REFERENCE
from .prompt import Prompt
from .silence import Samples, audible
from .text import SECONDS_A_BEAT, Passage

log = logging.getLogger(__name__)

_FEWEST_FRAMES = 2
_SILENT_FRAMES_AT_THE_END = 25


class Generation:
    def __init__(
        self, config: Config, prompt: Prompt, passage: Passage, seed: str, fixed_frames: int | None
    ) -> None:
        self.passage = passage
        self._config, self._prompt, self._fixed_frames = config, prompt, fixed_frames
        self._unread = prompt.opening(passage)
        self._widest = WIDEST_REFERENCE if prompt.reference else WIDEST_PREFILL
        self._to_recall = prompt.reference
        self._first = len(prompt.reference.frame_ids) if prompt.reference else 0
        """On the device, frames are counted from the start of the reference."""
        self._room = CONTEXT - len(self._unread) - WIDEST_PREFILL
        self._random = random.Random(seed)
        self._position = self._talked = self._predicted = self._decoded = self._silent = 0
        self._end = fixed_frames

    @property
    def _limit(self) -> int:
        """The frame at which the passage ends or, until that is known, the cap."""
        if self._end is not None:
            return self._end
        # Twice the longest that sound generations take, and more for a style, which may be slow.
        seconds = (3 if self._prompt.instructed else 2) * (1.38 + 0.39 * self.passage.beats)
        return min(math.ceil(seconds / FRAME_SECONDS), self._room)

    @property
    def over(self) -> bool:
        return self._decoded >= self._limit

    @property
    def said(self) -> int:
        """About how many characters the decoded frames hold. The model gives no alignment."""
        share = min(self._decoded * FRAME_SECONDS / (self.passage.beats * SECONDS_A_BEAT), 1)
        return self.passage.characters if self.over else int(share * self.passage.characters)

    def next_step(self, chunk: int) -> tuple[Stage, int] | None:
        """The stage and width that lead soonest to `chunk` frames of audio."""
        if self._to_recall:
            return Stage.RECALL, 1
        limit = self._limit
        ready = min(self._predicted, limit) - self._decoded
        if ready < chunk and self._predicted < limit:
            if self._predicted < self._talked:
                return Stage.PREDICTOR, 1
            if self.passage.closed or self._prompt.reads_text(self.passage, self._talked):
                return Stage.TALKER, min(len(self._unread), self._widest) or 1
        return (Stage.CODEC, ready) if ready > 0 else None

    def order(self, stage: Stage, width: int, slot: int) -> Order:
        if reference := self._to_recall:
            self._to_recall = None
            return Order(slot, reference.number, 1)
        if stage is Stage.CODEC:
            self._decoded += width
            return Order(slot, self._first + self._decoded - width, width)
        if stage is Stage.PREDICTOR:
            self._predicted += 1
            draws = [self._draw() for _ in range(self._config.predictor.num_code_groups - 1)]
            return Order(slot, self._first + self._predicted - 1, 1, draws)
        frame = self._talked
        tokens = self._unread[:width] or [self._prompt.before_frame(self.passage, frame, slot)]
        del self._unread[:width]
        self._position += width
        self._talked += not self._unread
        return Order.talk(slot, self._position - width, tokens, frame, self._may_end(frame), self._draw())

    def _draw(self) -> int:
        return int(self._random.random() * DRAWS)

    def _may_end(self, frame: int) -> bool:
        """Left to itself, the model sometimes stops while there is text to come."""
        text_is_read = not self._prompt.reads_text(self.passage, frame)
        return text_is_read and frame >= _FEWEST_FRAMES and self._fixed_frames is None

    def talked(self, order: Order, code: int) -> None:
        if code == self._config.talker.codec_eos_token_id:
            self._end = min(order.details[0], self._limit)

    def decoded(self, order: Order, samples: Samples) -> Samples:
        """The part of the Codec's output that belongs to the passage."""
        start = order.start - self._first
        frames = max(min(order.width, self._limit - start), 0)
        for frame, loud in enumerate(audible(samples[: frames * FRAME_SAMPLES], FRAME_SAMPLES), start):
            self._silent = 0 if loud else self._silent + 1
            if self._silent >= _SILENT_FRAMES_AT_THE_END and self._may_end(frame):
                self._end, frames = frame, frame - start
                log.warning("Qwen3-TTS fell silent without ending, so its passage was ended")
                break
        if self.over and self._end is None:
            log.warning(
                "Qwen3-TTS did not stop, so its passage was cut at %.1f s", self._limit * FRAME_SECONDS
            )
        withheld = int(self._fixed_frames is not None and start == 0)
        return samples[withheld * FRAME_SAMPLES : frames * FRAME_SAMPLES]
