"""The three modules together, with the state of every slot."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from .codec import Codec
from .config import CONTEXT, LONGEST_CHUNK, Config
from .ops import Ops
from .orders import Order, Stage
from .predictor import Predictor
from .talker import Talker
from .voice import Clone, cloned, in_context
from .weights import Weights, can_pack, strictly


class _Recall:
    """The Codec's saved states stand in slots of their own, from `first` on."""

    def __init__(self, codec: Codec, first: int) -> None:
        self._codec, self._first = codec, first

    @staticmethod
    def columns(width: int) -> int:
        return 3

    def step(self, ops: Ops, orders: Tensor, width: int, span: int) -> Tensor:
        sources = self._first + orders[:, 1:2]
        self._codec.copy(sources[:, 0], orders[:, 0])
        return sources


class Model:
    def __init__(
        self,
        config: Config,
        weights: Weights,
        codec_weights: Weights,
        slots: int,
        clones: Sequence[Clone] = (),
    ) -> None:
        self.config, self.device, self.dtype = config, weights.device, weights.dtype
        self.slots = slots
        with_spare = slots + 1  # the rows that pad a batch write to the spare slot
        references = in_context(clones)
        self.talker = Talker(weights / "talker", config, with_spare, len(clones) + sum(map(len, references)))
        self.predictor = Predictor(weights / "talker.code_predictor", config, with_spare, self.talker)
        self.codec = Codec(
            codec_weights / "decoder", config.codec, with_spare + len(references), self.predictor.frames
        )
        self._modules: dict[Stage, Talker | Predictor | Codec | _Recall] = {
            Stage.TALKER: self.talker,
            Stage.PREDICTOR: self.predictor,
            Stage.CODEC: self.codec,
            Stage.RECALL: _Recall(self.codec, with_spare),
        }
        for clone, voice in zip(clones, cloned(config, clones), strict=True):
            self.talker.code_table[voice.speaker_id] = torch.tensor(clone.embedding, device=self.device)
            if reference := voice.reference:
                frames = torch.tensor(clone.frames, device=self.device)
                self.talker.code_table[list(reference.frame_ids)] = self.predictor.embed(frames)
                self._save_codec_state(frames, with_spare + reference.number)

    @torch.no_grad()
    def _save_codec_state(self, frames: Tensor, slot: int) -> None:
        """A clone's audio follows on from its reference, which is decoded now and never again."""
        spare = self.slots
        for index, chunk in enumerate(torch.split(frames, LONGEST_CHUNK)):
            self.predictor.frames[spare, : len(chunk)] = chunk
            table = self.table(Stage.CODEC, [Order(spare, index * LONGEST_CHUNK, len(chunk))], 1, len(chunk))
            self.step(Stage.CODEC, Ops(), table.to(self.device), len(chunk), CONTEXT)
        self.codec.copy(*torch.tensor([[spare], [slot]], device=self.device))

    @classmethod
    def load(
        cls,
        folder: Path,
        config: Config,
        device: torch.device,
        dtype: torch.dtype,
        slots: int,
        clones: Sequence[Clone] = (),
    ) -> Self:
        with (
            strictly(folder / "model.safetensors", unused_prefixes=("speaker_encoder.",)) as main,
            strictly(folder / "speech_tokenizer/model.safetensors", unused_prefixes=("encoder.",)) as codec,
        ):
            weights = Weights(main, device, dtype, packed=can_pack(device, dtype))
            return cls(config, weights, replace(weights, source=codec), slots, clones)

    def table(self, stage: Stage, orders: Sequence[Order], batch: int, width: int) -> Tensor:
        """The orders as a tensor on the host, padded to `batch` rows of `width` positions."""
        columns = self._modules[stage].columns(width)
        padded = [*orders, *[Order(self.slots, 0, 1)] * (batch - len(orders))]
        return torch.tensor([order.row(columns) for order in padded], pin_memory=self.device.type == "cuda")

    def step(self, stage: Stage, ops: Ops, table: Tensor, width: int, span: int) -> Tensor:
        """One stage for one batch. Its shapes follow from its arguments, and it reads nothing back."""
        return self._modules[stage].step(ops, table, width, span)
