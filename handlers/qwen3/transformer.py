"""The decoder stack that the Talker, the Code Predictor and the Codec all use."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .config import TransformerConfig
from .ops import Attention, Linear, Ops, Place
from .weights import Weights


@dataclass(frozen=True)
class Layer:
    qkv: Linear
    attention: Attention
    output: Linear
    up: Linear
    down: Linear


class Transformer:
    def __init__(
        self,
        weights: Weights,
        config: TransformerConfig,
        slots: int,
        positions: int,
        ring: tuple[int, int] | None = None,
    ) -> None:
        """`ring` is the (window, capacity) of the Codec's kind, which scales layers and norms no heads."""
        self._weights, self._eps = weights, config.rms_norm_eps
        self._final_gain = weights.take("norm.weight", config.hidden_size)
        rotation = _rotation(config, positions).to(weights.device)
        self.layers = [
            _layer(weights / "layers" / index, config, slots, rotation, ring)
            for index in range(config.num_hidden_layers)
        ]

    def head(self, weight: Tensor, bias: Tensor | None = None) -> Linear:
        """A layer that reads this stack's output, with the final norm folded in."""
        return self._weights.linear(weight * self._final_gain, bias, self._eps)

    def __call__(self, ops: Ops, x: Tensor, place: Place) -> Tensor:
        for layer in self.layers:
            mixed = ops.attend(ops.linear(x, layer.qkv), layer.attention, place)
            x = ops.linear(mixed, layer.output, residual=x)
            x = ops.linear(ops.linear(x, layer.up), layer.down, residual=x)
        return x


def _rotation(config: TransformerConfig, positions: int) -> Tensor:
    frequencies = 1 / config.rope_theta ** (torch.arange(0, config.head_dim, 2) / config.head_dim)
    angles = torch.arange(positions)[:, None] * frequencies
    return torch.stack([angles.cos().repeat(1, 2), torch.cat([-angles.sin(), angles.sin()], 1)], 1)


def _layer(
    weights: Weights, config: TransformerConfig, slots: int, rotation: Tensor, ring: tuple[int, int] | None
) -> Layer:
    hidden, inner, dim = config.hidden_size, config.intermediate_size, config.head_dim
    heads, kv_heads, eps = config.num_attention_heads, config.num_key_value_heads, config.rms_norm_eps
    attention, mlp = weights / "self_attn", weights / "mlp"

    counts = {"q": heads, "k": kv_heads, "v": kv_heads}
    qkv = torch.cat([attention.take(f"{x}_proj.weight", n * dim, hidden) for x, n in counts.items()])
    output = attention.take("o_proj.weight", hidden, heads * dim)
    up = torch.stack([mlp.take(f"{x}_proj.weight", inner, hidden) for x in ("gate", "up")], 1).flatten(0, 1)
    down = mlp.take("down_proj.weight", hidden, inner)
    if ring:
        gains = None
        output = output * weights.take("self_attn_layer_scale.scale", hidden)[:, None]
        down = down * weights.take("mlp_layer_scale.scale", hidden)[:, None]
    else:
        gains = torch.stack([attention.take(f"{x}_norm.weight", dim) for x in "qk"])

    window, capacity = ring or (len(rotation), len(rotation))
    cache = weights.state(slots, 2, kv_heads, capacity, dim)
    return Layer(
        qkv=weights.linear(qkv * weights.take("input_layernorm.weight", hidden), norm_eps=eps),
        attention=Attention(heads, window, cache, rotation, gains, eps),
        output=weights.linear(output),
        up=weights.linear(
            up * weights.take("post_attention_layernorm.weight", hidden), None, eps, gated=True
        ),
        down=weights.linear(down),
    )
