"""The three operations that all the modules are made of."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from .config import Sampling
from .orders import DRAWS

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True)
class Linear:
    weight: Tensor
    bias: Tensor | None
    norm_eps: float | None
    """If set, the input is RMS-normalised first. The norm's gain is already folded into `weight`."""
    gated: bool
    """If set, rows alternate between gate and value: the output is silu(gate) * value, with no residual."""


@dataclass(frozen=True)
class Attention:
    heads: int
    window: int
    cache: Tensor
    """[slot, key or value, head, position, channel]; positions wrap round."""
    rotation: Tensor
    """[position, cosine or signed sine, channel]"""
    gains: Tensor | None
    """[query or key, channel], for an RMS norm of each head."""
    eps: float


@dataclass(frozen=True)
class Place:
    """Where each row of a batch stands."""

    slots: Tensor
    starts: Tensor
    """The position of each row's first new token."""
    span: int
    """No row reaches this position."""


class Ops:
    def linear(self, x: Tensor, layer: Linear, residual: Tensor | None = None) -> Tensor:
        """`x` is [batch, time, channel], or [batch, time, tap, channel] for a convolution."""
        x = x.flatten(2)
        if layer.norm_eps is not None:
            x = functional.rms_norm(x, x.shape[-1:], eps=layer.norm_eps)
        y: Tensor
        if layer.weight.is_mkldnn:
            y = torch.ops.mkldnn._linear_pointwise(x.contiguous(), layer.weight, layer.bias, "none", [], "")
        else:
            y = functional.linear(x.contiguous(), layer.weight, layer.bias)
        if layer.gated:
            return self.fuse(_gate)(y)
        return y if residual is None else y + residual

    def attend(self, qkv: Tensor, layer: Attention, place: Place) -> Tensor:
        """Add the new keys and values to the cache, and attend causally over it."""
        batch, width, _ = qkv.shape
        capacity, dim = layer.cache.shape[3:]
        span = min(place.span, capacity)
        heads = qkv.view(batch, width, -1, dim)
        query, entries, at, mask = self.fuse(_position)(heads, layer, place.starts, span)
        layer.cache[place.slots[:, None], :, :, at] = entries
        keys, values = layer.cache[place.slots, :, :, :span].unbind(1)
        mixed = functional.scaled_dot_product_attention(query, keys, values, mask)
        return mixed.reshape(batch, layer.heads, width, dim).transpose(1, 2).flatten(2)

    def sample(self, logits: Tensor, draws: Tensor, how: Sampling, table: Tensor) -> tuple[Tensor, Tensor]:
        """A code for each row of [batch, 1, vocabulary], and its row of `table`.

        Each stream brings its own random `draws`, so its codes do not depend on its batch.
        """
        logits = logits[:, 0]
        if how.temperature == 0:
            codes = logits.argmax(1)
        else:
            best = logits.topk(how.top_k, sorted=False).values
            codes = self.fuse(_draw)(logits, best, draws, how.temperature)
        return codes, table[codes, None]

    def fuse(self, function: Callable[P, R]) -> Callable[P, R]:
        """Marks a run of small operations that is worth compiling."""
        return function


class CompiledOps(Ops):
    """A frame is thousands of small kernels in a row, so on a GPU their number sets its time."""

    def __init__(self) -> None:
        self._compiled: dict[Callable[..., Any], Callable[..., Any]] = {}

    def fuse(self, function: Callable[P, R]) -> Callable[P, R]:
        if function not in self._compiled:
            self._compiled[function] = torch.compile(function, dynamic=True, fullgraph=True)
        return self._compiled[function]


def _gate(y: Tensor) -> Tensor:
    return functional.silu(y[..., 0::2]) * y[..., 1::2]


def _position(heads: Tensor, layer: Attention, starts: Tensor, span: int) -> tuple[Tensor, ...]:
    """The queries, the new cache entries and their places, and the mask of what each query sees.

    Queries that share a key head are stacked like extra time steps, which every attention kernel accepts.
    """
    batch, width, _, dim = heads.shape
    _, _, kv_heads, capacity, _ = layer.cache.shape
    positions = starts[:, None] + torch.arange(width, device=heads.device)
    query, key, value = torch.split(heads, [layer.heads, kv_heads, kv_heads], 2)
    cos, sin = layer.rotation[positions, :, None].unbind(2)

    def rotated(x: Tensor, index: int) -> Tensor:
        if layer.gains is not None:
            x = functional.rms_norm(x.float(), (dim,), layer.gains[index], layer.eps)
        return (x * cos + x.roll(dim // 2, -1) * sin).to(heads.dtype)

    query = rotated(query, 0).transpose(1, 2).reshape(batch, kv_heads, -1, dim)
    asking = positions.repeat(1, layer.heads // kv_heads)[:, None, :, None]
    age = (asking + capacity - torch.arange(span, device=heads.device)) % capacity
    mask = torch.where((age < layer.window) & (age <= asking), 0, -torch.inf).to(heads.dtype)
    return query, torch.stack([rotated(key, 1), value], 2), positions % capacity, mask


def _draw(logits: Tensor, best: Tensor, draws: Tensor, temperature: float) -> Tensor:
    lead = logits.float() - best.amax(1, keepdim=True)
    odds = (lead / temperature).exp() * (logits >= best.amin(1, keepdim=True))
    passed = (odds.cumsum(1) > odds.sum(1, keepdim=True) * (draws[:, None] / DRAWS)) & (odds > 0)
    # If rounding leaves the sum short of the highest draw, the likeliest code is taken.
    return torch.where(passed.any(1), passed.int().argmax(1), logits.argmax(1))
