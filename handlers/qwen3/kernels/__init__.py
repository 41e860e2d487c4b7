"""`Ops` for CUDA. A frame is about 550 small kernels in a row, so their number and latency set its time."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..config import Sampling
from ..ops import Attention, Linear, Ops, P, Place, R
from . import attention, linear, sampling


class FastOps(Ops):
    def __init__(self, overlap: bool) -> None:
        """`overlap` lets a kernel start before the one ahead of it has ended. It needs Hopper or later."""
        self._overlap = overlap
        self._compiled: dict[Callable[..., Any], Callable[..., Any]] = {}

    def linear(self, x: Tensor, layer: Linear, residual: Tensor | None = None) -> Tensor:
        return linear.launch(x, layer, residual, self._overlap)

    def attend(self, qkv: Tensor, layer: Attention, place: Place) -> Tensor:
        return attention.launch(qkv, layer, place, self._overlap)

    def sample(self, logits: Tensor, draws: Tensor, how: Sampling, table: Tensor) -> tuple[Tensor, Tensor]:
        return sampling.launch(logits, draws, how, table, self._overlap)

    def fuse(self, function: Callable[P, R]) -> Callable[P, R]:
        if function not in self._compiled:
            self._compiled[function] = torch.compile(function, dynamic=True, fullgraph=True)
        return self._compiled[function]
