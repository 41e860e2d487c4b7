"""The Codec's encoder, half of a Mimi: samples in, frames out. It runs once for a voice, on the CPU."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from .config import stated_section
from .silence import Samples
from .voice import Frames
from .weights import Weights, strictly


@dataclass(frozen=True)
class EncoderConfig:
    num_filters: int = 64
    upsampling_ratios: tuple[int, ...] = (8, 6, 5, 4)
    hidden_size: int = 512
    intermediate_size: int = 2048
    num_hidden_layers: int = 8
    num_attention_heads: int = 8
    rope_theta: float = 10_000
    num_quantizers: int = 32
    codebook_size: int = 2048
    codebook_dim: int = 256

    @classmethod
    def read(cls, folder: Path) -> "EncoderConfig":
        return stated_section(cls, folder / "speech_tokenizer/config.json", "encoder_config")


@torch.no_grad()
def encode_frames(folder: Path, samples: Samples, groups: int) -> Frames:
    with strictly(folder / "speech_tokenizer/model.safetensors", unused_prefixes=("decoder.",)) as source:
        weights = Weights(source, torch.device("cpu"), torch.float32)
        return encode(weights, EncoderConfig.read(folder), torch.tensor(samples))[:, :groups].numpy()


def encode(weights: Weights, config: EncoderConfig, samples: Tensor) -> Tensor:
    weights /= "encoder"
    x = _convolutions(weights / "encoder.layers", config, samples[None]).T
    for index in range(config.num_hidden_layers):
        x = _transformer_layer(weights / "encoder_transformer.layers" / index, config, x)
    kernel = weights.take("downsample.conv.weight", config.hidden_size, config.hidden_size, 4)
    x = functional.conv1d(functional.pad(x.T, (2, len(x) % 2), "replicate"), kernel, stride=2).T
    parts = {"semantic": 1, "acoustic": config.num_quantizers - 1}
    return torch.cat(
        [
            _quantise(weights / f"quantizer.{part}_residual_vector_quantizer", config, x, books)
            for part, books in parts.items()
        ],
        1,
    )


def _conv(weights: Weights, x: Tensor, outputs: int, taps: int, stride: int = 1) -> Tensor:
    kernel, bias = weights.take("conv.weight", outputs, len(x), taps), weights.take("conv.bias", outputs)
    return functional.conv1d(functional.pad(x, (taps - stride, -x.shape[1] % stride)), kernel, bias, stride)


def _convolutions(weights: Weights, config: EncoderConfig, x: Tensor) -> Tensor:
    """Over [channel, time]."""
    x = _conv(weights / 0, x, config.num_filters, 7)
    for stage, ratio in enumerate(reversed(config.upsampling_ratios), 1):
        block = weights / (3 * stage - 2) / "block"
        x = x + _conv(
            block / 3, functional.elu(_conv(block / 1, functional.elu(x), len(x) // 2, 3)), len(x), 1
        )
        x = _conv(weights / (3 * stage), functional.elu(x), 2 * len(x), 2 * ratio, ratio)
    return _conv(weights / (3 * stage + 2), functional.elu(x), config.hidden_size, 3)


def _transformer_layer(weights: Weights, config: EncoderConfig, x: Tensor) -> Tensor:
    """Over [time, channel]. The config states a window, which the official package does not apply."""
    hidden, inner, heads = config.hidden_size, config.intermediate_size, config.num_attention_heads

    def normed(name: str, x: Tensor) -> Tensor:
        gain, shift = (weights.take(f"{name}_layernorm.{part}", hidden) for part in ("weight", "bias"))
        return functional.layer_norm(x, (hidden,), gain, shift)

    def project(name: str, x: Tensor, outputs: int = hidden) -> Tensor:
        return x @ weights.take(f"{name}.weight", outputs, x.shape[1]).T

    y, half = normed("input", x), hidden // heads // 2
    query, key, value = (
        project(f"self_attn.{part}_proj", y).view(len(y), heads, -1).transpose(0, 1) for part in "qkv"
    )
    angles = (torch.arange(len(x))[:, None] / config.rope_theta ** (torch.arange(half) / half)).to(x.device)
    cos, sin = angles.cos().repeat(1, 2), torch.cat([-angles.sin(), angles.sin()], 1)
    query, key = (part * cos + part.roll(half, -1) * sin for part in (query, key))
    y = functional.scaled_dot_product_attention(query, key, value, is_causal=True).transpose(0, 1).flatten(1)
    x = x + project("self_attn.o_proj", y) * weights.take("self_attn_layer_scale.scale", hidden)
    y = functional.gelu(project("mlp.fc1", normed("post_attention", x), inner))
    return x + project("mlp.fc2", y) * weights.take("mlp_layer_scale.scale", hidden)


def _quantise(weights: Weights, config: EncoderConfig, x: Tensor, books: int) -> Tensor:
    """Each book's code is for the entry nearest to what the books before it have left."""
    size, narrow, wide = config.codebook_size, config.codebook_dim, config.hidden_size
    weights.stored("output_proj.weight", wide, narrow, 1)  # only decoding uses it
    x, codes = x @ weights.take("input_proj.weight", narrow, wide, 1)[..., 0].T, []
    for book in (weights / f"layers.{index}.codebook" for index in range(books)):
        book.stored("initialized", 1)
        entries = (
            book.take("embed_sum", size, narrow) / book.take("cluster_usage", size).clamp(min=1e-5)[:, None]
        )
        codes.append(torch.cdist(x, entries).argmin(1))
        x = x - entries[codes[-1]]
    return torch.stack(codes, 1)
