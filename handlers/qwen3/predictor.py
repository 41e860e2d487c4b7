"""The Code Predictor: completes a frame from its first code, one code after another."""

import torch
from torch import Tensor

from .config import LONGEST_CHUNK, Config
from .ops import Ops, Place
from .talker import Talker
from .transformer import Transformer
from .weights import Weights


class Predictor:
    def __init__(self, weights: Weights, config: Config, slots: int, talker: Talker) -> None:
        predictor, self._sampling, self._talker = config.predictor, config.predictor_sampling, talker
        vocab, groups = predictor.vocab_size, predictor.num_code_groups
        self._stack = Transformer(weights / "model", predictor, slots, groups)
        self._heads = [
            self._stack.head(weights.take(f"lm_head.{group}.weight", vocab, predictor.hidden_size))
            for group in range(groups - 1)
        ]
        tables = torch.stack(
            [
                weights.take(f"model.codec_embedding.{group}.weight", vocab, config.talker.hidden_size)
                for group in range(groups - 1)
            ]
        )
        self._tables = tables.to(weights.dtype)
        self._narrow_tables = talker.for_predictor(tables).to(weights.dtype)
        self._counting = torch.arange(groups, device=weights.device)
        self.frames = weights.zeros(slots, LONGEST_CHUNK, groups, dtype=torch.long)
        """Each slot's newest frames, as a ring."""

    @property
    def deepest_cache(self) -> Tensor:
        """Everything that a step computes leaves its mark here."""
        return self._stack.layers[-1].attention.cache

    def columns(self, width: int) -> int:
        return 3 + len(self._heads)

    def step(self, ops: Ops, orders: Tensor, width: int, span: int) -> Tensor:
        """An order's details are one draw for each code. Returns each row's whole frame."""
        slots = orders[:, 0]
        x, start = self._talker.predictor_prompts[slots], 0
        codes = []
        for group, head in enumerate(self._heads):
            starts = self._counting[start].expand(len(slots))
            x = self._stack(ops, x, Place(slots, starts, span))
            start += x.shape[1]
            logits = ops.linear(x[:, -1:], head)
            code, x = ops.sample(logits, orders[:, 3 + group], self._sampling, self._narrow_tables[group])
            codes.append(code)
        return ops.fuse(self._remember)(slots, orders[:, 1], torch.stack(codes, 1))

    def embed(self, frames: Tensor) -> Tensor:
        """What the Talker reads for each of [frame, code group]."""
        return self._talker.code_table[frames[:, 0]] + self._tables[self._counting[:-1], frames[:, 1:]].sum(1)

    def _remember(self, slots: Tensor, index: Tensor, rest: Tensor) -> Tensor:
        frame = torch.cat([self._talker.first_codes[slots][:, None], rest], 1)
        self._talker.code_table[-1 - slots] = self.embed(frame)
        self.frames[slots, index % LONGEST_CHUNK] = frame
        return frame
