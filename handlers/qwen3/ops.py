"""The three operations that all the modules are made of, in plain PyTorch.

This is the definition: `kernels.FastOps` computes the same things on CUDA and is checked against it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ParamSpec, TypeVar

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
            y = functional.silu(y[..., 0::2]) * y[..., 1::2]
        return y if residual is None else y + residual

    def attend(self, qkv: Tensor, layer: Attention, place: Place) -> Tensor:
        """Add the new keys and values to the cache, and attend causally over it."""
        _, _, kv_heads, capacity, dim = layer.cache.shape
        positions = place.starts[:, None] + torch.arange(qkv.shape[1], device=qkv.device)
        query, key, value = torch.split(
            qkv.view(*qkv.shape[:2], -1, dim), [layer.heads, kv_heads, kv_heads], 2
        )
        cos, sin = layer.rotation[positions, :, None].unbind(2)

        def rotated(x: Tensor, index: int) -> Tensor:
            if layer.gains is not None:
                x = functional.rms_norm(x.float(), (dim,), layer.gains[index], layer.eps)
            return (x * cos + x.roll(dim // 2, -1) * sin).to(qkv.dtype)

        entries = torch.stack([rotated(key, 1), value], 2)
        layer.cache[place.slots[:, None], :, :, positions % capacity] = entries

        span = min(place.span, capacity)
        keys, values = layer.cache[place.slots, :, :, :span].unbind(1)
        age = (positions[..., None] - torch.arange(span, device=qkv.device)) % capacity
        visible = (age < layer.window) & (age <= positions[..., None])
        mixed = functional.scaled_dot_product_attention(
            rotated(query, 0).transpose(1, 2), keys, values, visible[:, None], enable_gqa=True
        )
        return mixed.transpose(1, 2).flatten(2)

    def sample(self, logits: Tensor, draws: Tensor, how: Sampling, table: Tensor) -> tuple[Tensor, Tensor]:
        """A code for each row of [batch, 1, vocabulary], and its row of `table`.

        Each stream brings its own random `draws`, so its codes do not depend on its batch.
        """
        logits = logits[:, 0].float()
        if how.temperature == 0:
            codes = logits.argmax(1)
        else:
            best = logits.topk(how.top_k).values
            odds = ((logits - best[:, :1]) / how.temperature).exp() * (logits >= best[:, -1:])
            running = odds.cumsum(1)
            passed = (running > running[:, -1:] * (draws[:, None] / DRAWS)) & (odds > 0)
            codes = passed.int().argmax(1)
        return codes, table[codes, None]

    def fuse(self, function: Callable[P, R]) -> Callable[P, R]:
        """Marks element-wise work that is worth compiling."""
        return function
