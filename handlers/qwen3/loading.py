"""From a checkpoint's folder to a warm engine on the best path that this device passes."""

import gc
import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import torch

from .config import Config
from .engine import Engine
from .model import Model
from .ops import CompiledOps, Ops
from .policy import Shapes, shapes_for
from .rehearsal import check_against_plain, real_time_streams
from .runners import GraphRunner, PlainRunner
from .scheduler import Device
from .sizing import FEWEST_SLOTS, Card, default_dtype, default_slots
from .voice import Clone, in_context

log = logging.getLogger(__name__)


def current_card() -> Card:
    return Card(*torch.cuda.mem_get_info(), torch.cuda.get_device_capability())


def checked_runner(model: Model, shapes: Shapes) -> Device:
    """Compiling needs Triton and a C compiler; graphs alone need neither."""
    log.info("Preparing Qwen3-TTS for this GPU; the first time, that takes a few minutes")
    for name, ops in (("compiled graphs", CompiledOps()), ("graphs", Ops())):
        try:
            runner = GraphRunner(model, shapes, ops)
            check_against_plain(model, runner)
        except Exception as error:
            log.warning("Qwen3-TTS takes a slower path, because its %s failed: %s", name, error)
        else:
            return runner
    return PlainRunner(model, shapes)


def start_engine(
    folder: Path,
    config: Config,
    card: Card | None,
    dtype: str | None,
    slots: int | None,
    chunks: Sequence[int],
    clones: Sequence[Clone],
    cores: AbstractContextManager[object],
) -> Engine:
    """Without a card it runs on the CPU. `dtype` and `slots` follow the card unless they are given."""
    precision: torch.dtype = getattr(torch, dtype or default_dtype(card))
    weight_bytes = sum(file.stat().st_size for file in folder.glob("*.safetensors")) * precision.itemsize // 2
    capacity = slots or default_slots(card, config, weight_bytes, precision.itemsize)
    model = Model.load(folder, config, torch.device("cuda" if card else "cpu"), precision, capacity, clones)
    shapes = shapes_for(capacity, chunks, references=bool(in_context(clones)))
    if not card:
        return Engine(PlainRunner(model, shapes, cores=cores), capacity)
    runner = checked_runner(model, shapes)
    capacity = slots or max(FEWEST_SLOTS, real_time_streams(model, runner))
    torch.cuda.empty_cache()
    gc.collect()
    gc.freeze()  # a full collection of what torch has imported outlasts a chunk of audio
    return Engine(runner, capacity)
