"""Made-up steps, run at warm-up to check the fast path and to measure the device."""

import random
import time
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from .config import FRAME_SAMPLES, FRAME_SECONDS, Qwen3Error, Sampling
from .model import Model
from .ops import Ops
from .orders import DRAWS, Order, Stage
from .policy import WIDEST_PREFILL, Shapes
from .runners import PlainRunner, batch_sizes
from .scheduler import Device

_TOLERANCE = 0.25
"""Rounding to bfloat16 gives a few hundredths, and a wrong step about 1."""
_FAINT = 0.01
"""An utterance starts with silence, in which there is nothing but rounding to compare."""
_USUAL_CONTEXT = 300
_USABLE_SHARE = 0.5
"""Of a frame's time. The rest is for newcomers, long contexts and the other models."""


def made_up(model: Model, stage: Stage, slots: range, start: int, width: int, frame: int = 0) -> list[Order]:
    dice, talker = random.Random(start), model.config.talker

    def order(slot: int) -> Order:
        if stage is Stage.TALKER:
            codes = [talker.last_frame_id(slot)] if frame else [talker.codec_pad_id] * width
            tokens = [(dice.randrange(256), code) for code in codes]
            return Order.talk(slot, start, tokens, frame, False, dice.randrange(DRAWS))
        draws = model.config.predictor.num_code_groups - 1 if stage is Stage.PREDICTOR else 0
        return Order(slot, start, width, [dice.randrange(DRAWS) for _ in range(draws)])

    return [order(slot) for slot in slots]


def _opening(model: Model, shapes: Shapes, streams: int) -> Iterator[tuple[Stage, list[Order]]]:
    """The start of an utterance in each of the first slots, through every width of step."""
    prefills = [width for width in shapes[Stage.TALKER] if 1 < width < WIDEST_PREFILL or streams == 1]
    steps = [(Stage.TALKER, sum(prefills[:i]), width, 0) for i, width in enumerate(prefills)]
    steps += [(Stage.PREDICTOR, 0, 1, 0), (Stage.TALKER, sum(prefills), 1, 1), (Stage.PREDICTOR, 1, 1, 1)]
    chunks = list(shapes[Stage.CODEC])
    steps += [(Stage.CODEC, sum(chunks[:i]), width, 0) for i, width in enumerate(chunks)]
    if Stage.RECALL in shapes:  # the audio after it shows whether it worked
        steps += [(Stage.RECALL, 0, 1, 0), (Stage.CODEC, 1, chunks[0], 0)]
    for stage, start, width, frame in steps:
        largest = shapes[stage][width]
        for first in range(0, streams, largest):
            yield stage, made_up(model, stage, range(streams)[first : first + largest], start, width, frame)


class _Following(Ops):
    """Takes the codes that the fast path chose, since one near tie would part the two for good."""

    def __init__(self) -> None:
        self.codes: list[Tensor] = []
        self.unlikely: list[Tensor] = []

    def sample(self, logits: Tensor, draws: Tensor, how: Sampling, table: Tensor) -> tuple[Tensor, Tensor]:
        codes = self.codes.pop(0)
        better = (logits[:, 0] > logits[:, 0].gather(1, codes[:, None])).sum(1)
        self.unlikely.append(better >= (2 * how.top_k if how.temperature else 5))
        return codes, table[codes, None]


def check_against_plain(model: Model, fast: Device) -> dict[str, float]:
    """The worst relative errors of `fast`. Raises if rounding cannot explain them."""
    following, errors = _Following(), {stage.value: 0.0 for stage in fast.shapes}
    plain = PlainRunner(model, fast.shapes, following)
    frames, dice = model.predictor.frames, torch.Generator(model.device).manual_seed(0)
    frames.random_(model.config.codec.codebook_size, generator=dice)  # so that the Codec has sound to make

    def run(device: Device, stage: Stage, orders: list[Order]) -> tuple[Tensor, Tensor]:
        output = torch.from_numpy(device.launch(stage, orders).wait()).to(model.device)
        slots = [order.slot for order in orders]
        if stage is Stage.TALKER:
            return output[:, None], model.talker.predictor_prompts[slots].cpu()
        if stage is Stage.PREDICTOR:
            return output[:, 1:], model.predictor.deepest_cache[slots].cpu()
        return output[:, :0], output[:, : orders[0].width * FRAME_SAMPLES].cpu()

    for streams in batch_sizes(fast.shapes[Stage.PREDICTOR][1]):
        steps = list(_opening(model, fast.shapes, streams))
        for (stage, orders), (codes, got) in zip(steps, [run(fast, *step) for step in steps], strict=True):
            following.codes = list(codes.unbind(1))
            expected = run(plain, stage, orders)[1].float()
            error = float(
                (got - expected).norm() / expected.norm().clamp(min=_FAINT * expected.numel() ** 0.5)
            )
            errors[stage.value] = float(np.maximum(errors[stage.value], error))  # keeps a NaN
    errors["unlikely codes"] = float(torch.cat(following.unlikely).float().mean())
    for name, error in errors.items():
        if not error < _TOLERANCE:
            raise Qwen3Error(f"it disagrees with the plain path ({name}: {error:.2f})")
    return errors


def step_seconds(
    model: Model,
    device: Device,
    stage: Stage,
    width: int,
    batch: int,
    start: int = _USUAL_CONTEXT,
    repeats: int = 3,
) -> float:
    orders, times = made_up(model, stage, range(batch), start, width), []
    for _ in range(repeats):
        began = time.perf_counter()
        device.launch(stage, orders).wait()
        times.append(time.perf_counter() - began)
    return float(np.median(times))


def real_time_streams(model: Model, device: Device) -> int:
    """How many streams the device keeps playing with time to spare."""
    frames, together = max(device.shapes[Stage.CODEC].items())
    decoding = step_seconds(model, device, Stage.CODEC, frames, together) / (frames * together)
    for batch in reversed(batch_sizes(device.shapes[Stage.PREDICTOR][1])):
        coding = sum(
            step_seconds(model, device, stage, 1, batch) for stage in (Stage.TALKER, Stage.PREDICTOR)
        )
        if coding + batch * decoding < _USABLE_SHARE * FRAME_SECONDS:
            return batch
    return 1
