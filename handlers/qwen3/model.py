"""The three modules together, with the state of every slot."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from .codec import Codec
from .config import Config
from .ops import Ops
from .orders import Order, Stage
from .predictor import Predictor
from .talker import Talker
from .weights import Weights, can_pack, strictly


class Model:
    def __init__(self, config: Config, weights: Weights, codec_weights: Weights, slots: int) -> None:
        self.config, self.device, self.dtype = config, weights.device, weights.dtype
        self.slots = slots
        with_spare = slots + 1  # the rows that pad a batch write to the spare slot
        self.talker = Talker(weights / "talker", config, with_spare)
        self.predictor = Predictor(weights / "talker.code_predictor", config, with_spare, self.talker)
        self.codec = Codec(codec_weights / "decoder", config.codec, with_spare, self.predictor.frames)
        self._modules: dict[Stage, Talker | Predictor | Codec] = {
            Stage.TALKER: self.talker,
            Stage.PREDICTOR: self.predictor,
            Stage.CODEC: self.codec,
        }

    @classmethod
    def load(cls, folder: Path, config: Config, device: torch.device, dtype: torch.dtype, slots: int) -> Self:
        with (
            strictly(folder / "model.safetensors") as main,
            strictly(folder / "speech_tokenizer/model.safetensors", unused_prefixes=("encoder.",)) as codec,
        ):
            weights = Weights(main, device, dtype, packed=can_pack(device, dtype))
            return cls(config, weights, replace(weights, source=codec), slots)

    def table(self, stage: Stage, orders: Sequence[Order], batch: int, width: int) -> Tensor:
        """The orders as a tensor on the host, padded to `batch` rows of `width` positions."""
        columns = self._modules[stage].columns(width)
        padded = [*orders, *[Order(self.slots, 0, 1)] * (batch - len(orders))]
        return torch.tensor([order.row(columns) for order in padded], pin_memory=self.device.type == "cuda")

    def step(self, stage: Stage, ops: Ops, table: Tensor, width: int, span: int) -> Tensor:
        """One stage for one batch. Its shapes follow from its arguments, and it reads nothing back."""
        return self._modules[stage].step(ops, table, width, span)
