"""The Codec's decoder: frames in, samples out. Slots keep its state, so no frame is decoded twice.

Everything is laid out as [batch, time, channel], which makes each convolution a matrix product.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from .config import CONTEXT, LONGEST_CHUNK, CodecConfig
from .ops import Ops, Place
from .transformer import Transformer
from .weights import Weights

Snake = Tensor
"""[frequency or amplitude, channel]"""


@dataclass(frozen=True)
class Rows:
    """A batch, padded to `width` frames, of which each row has `widths`."""

    ops: Ops
    slots: Tensor
    starts: Tensor
    widths: Tensor
    width: int


def _read_snake(weights: Weights, channels: int) -> Snake:
    alpha, beta = (weights.take(name, channels).exp() for name in ("alpha", "beta"))
    return torch.stack([alpha, 1 / (beta + 1e-9)])


def _snake(x: Tensor, snake: Snake) -> Tensor:
    return (x + snake[1] * (x * snake[0]).sin().square()).to(x.dtype)


def _continue(
    x: Tensor, snake: Snake | None, past: Tensor, slots: Tensor, starts: Tensor, ends: Tensor, rate: int
) -> Tensor:
    """Activates `x`, puts each row's past in front of it, and keeps the new past."""
    before = torch.where(starts[:, None, None] > 0, past[slots], 0)
    joined = torch.cat([before, x if snake is None else _snake(x, snake)], 1)
    newest = ends[:, None] * rate + torch.arange(past.shape[1], device=x.device)
    past[slots] = joined[torch.arange(len(x), device=x.device)[:, None], newest]
    return joined


class Taps:
    """Gives each time step the inputs that a causal kernel sees, as [batch, time, tap, channel]."""

    def __init__(
        self, weights: Weights, slots: int, channels: int, taps: int, dilation: int, snake: Snake | None
    ) -> None:
        self._past = weights.state(slots, (taps - 1) * dilation, channels)
        self._dilation, self._snake = dilation, snake

    def __call__(self, x: Tensor, rows: Rows) -> Tensor:
        rate = x.shape[1] // rows.width
        joined = rows.ops.fuse(_continue)(
            x, self._snake, self._past, rows.slots, rows.starts, rows.widths, rate
        )
        return joined.unfold(1, self._past.shape[1] + 1, 1)[..., :: self._dilation].transpose(2, 3)


class Conv:
    def __init__(
        self,
        weights: Weights,
        slots: int,
        shape: tuple[int, int, int],
        dilation: int = 1,
        snake: Snake | None = None,
    ) -> None:
        outputs, inputs, taps = shape
        kernel = weights.take("conv.weight", *shape).transpose(1, 2).flatten(1)
        self._linear = weights.linear(kernel, weights.take("conv.bias", outputs))
        self._taps = Taps(weights, slots, inputs, taps, dilation, snake)

    def __call__(self, x: Tensor, rows: Rows) -> Tensor:
        return rows.ops.linear(self._taps(x, rows), self._linear)


class Upsample:
    """A transposed convolution, computed as an ordinary one with `rate` outputs for each input."""

    def __init__(
        self, weights: Weights, slots: int, inputs: int, outputs: int, rate: int, snake: Snake | None = None
    ) -> None:
        taps, self._outputs = 1 if snake is None else 2, outputs
        kernel = weights.take("conv.weight", inputs, outputs, taps * rate).view(inputs, outputs, taps, rate)
        kernel = kernel.flip(2).permute(3, 1, 2, 0).reshape(rate * outputs, taps * inputs)
        self._linear = weights.linear(kernel, weights.take("conv.bias", outputs).repeat(rate))
        self._taps = None if snake is None else Taps(weights, slots, inputs, taps, 1, snake)

    def __call__(self, x: Tensor, rows: Rows) -> Tensor:
        y = rows.ops.linear(self._taps(x, rows) if self._taps else x, self._linear)
        return y.view(len(y), -1, self._outputs)


def _depthwise(taps: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
    mixed = (taps * kernel).sum(2) + bias
    return functional.layer_norm(mixed, mixed.shape[-1:], eps=1e-6).to(taps.dtype)


class ConvNeXt:
    def __init__(self, weights: Weights, slots: int, channels: int) -> None:
        self._taps = Taps(weights, slots, channels, 7, 1, None)
        self._kernel = weights.take("dwconv.conv.weight", channels, 1, 7)[:, 0].T.contiguous()
        self._bias = weights.take("dwconv.conv.bias", channels)
        gain, shift, gamma = (weights.take(name, channels) for name in ("norm.weight", "norm.bias", "gamma"))
        up, up_bias = (weights / "pwconv1").affine(4 * channels, channels)
        down, down_bias = (weights / "pwconv2").affine(channels, 4 * channels)
        self._up = weights.linear(up * gain, up_bias + up @ shift)
        self._down = weights.linear(down * gamma[:, None], down_bias * gamma)

    def __call__(self, x: Tensor, rows: Rows) -> Tensor:
        mixed = rows.ops.fuse(_depthwise)(self._taps(x, rows), self._kernel, self._bias)
        return rows.ops.linear(functional.gelu(rows.ops.linear(mixed, self._up)), self._down, residual=x)


class ResidualUnit:
    def __init__(self, weights: Weights, slots: int, channels: int, dilation: int) -> None:
        first, self._snake = (_read_snake(weights / name, channels) for name in ("act1", "act2"))
        self._conv = Conv(weights / "conv1", slots, (channels, channels, 7), dilation, first)
        kernel = weights.take("conv2.conv.weight", channels, channels, 1)[..., 0]
        self._mix = weights.linear(kernel, weights.take("conv2.conv.bias", channels))

    def __call__(self, x: Tensor, rows: Rows) -> Tensor:
        return rows.ops.linear(rows.ops.fuse(_snake)(self._conv(x, rows), self._snake), self._mix, residual=x)


def _read_codebooks(weights: Weights, config: CodecConfig) -> Tensor:
    """[book, code, channel], with each book's projection applied."""
    size, wide, narrow = config.codebook_size, config.codebook_dim, config.codebook_dim // 2
    books = []
    for part, count in ((weights / "rvq_first", 1), (weights / "rvq_rest", config.num_quantizers - 1)):
        part.stored("input_proj.weight", narrow, wide, 1)  # only encoding uses it
        projection = part.take("output_proj.weight", wide, narrow, 1)[..., 0]
        for book in (part / f"vq.layers.{index}._codebook" for index in range(count)):
            usage = book.take("cluster_usage", size).clamp(min=1e-5)
            books.append(book.take("embedding_sum", size, narrow) / usage[:, None] @ projection.T)
    return torch.stack(books).to(weights.dtype)


class Codec:
    def __init__(self, weights: Weights, config: CodecConfig, slots: int, frames: Tensor) -> None:
        weights = replace(weights, states=[])
        self._frames, self._states = frames, weights.states
        self._books = _read_codebooks(weights / "quantizer", config)
        latent, hidden, channels = config.latent_dim, config.hidden_size, config.decoder_dim
        self._first = Conv(weights / "pre_conv", slots, (latent, config.codebook_dim, 3))

        stack, window = weights / "pre_transformer", config.sliding_window
        self._stack = Transformer(stack, config, slots, CONTEXT, ring=(window, window + LONGEST_CHUNK))
        self._into_stack = weights.linear(*(stack / "input_proj").affine(hidden, latent))
        self._out_of_stack = self._stack.head(*(stack / "output_proj").affine(latent, hidden))

        self._layers: list[Conv | Upsample | ConvNeXt | ResidualUnit] = []
        for index, rate in enumerate(config.upsampling_ratios):
            block = weights / "upsample" / index
            self._layers += [
                Upsample(block / 0, slots, latent, latent, rate),
                ConvNeXt(block / 1, slots, latent),
            ]
        decoder = weights / "decoder"
        self._layers.append(Conv(decoder / 0, slots, (channels, latent, 7)))
        for index, rate in enumerate(config.upsample_rates, 1):
            block = decoder / index / "block"
            snake = _read_snake(block / 0, channels)
            self._layers.append(Upsample(block / 1, slots, channels, channels // 2, rate, snake))
            channels //= 2
            self._layers += [ResidualUnit(block / (2 + unit), slots, channels, 3**unit) for unit in range(3)]
        snake = _read_snake(decoder / (index + 1), channels)
        self._layers.append(Conv(decoder / (index + 2), slots, (1, channels, 7), snake=snake))

    @staticmethod
    def columns(width: int) -> int:
        return 3

    def step(self, ops: Ops, orders: Tensor, width: int, span: int) -> Tensor:
        """Returns each row's samples; those past the row's own width mean nothing."""
        slots, starts, widths = orders.unbind(1)
        rows = Rows(ops, slots, starts, widths, width)
        x = ops.linear(self._first(ops.fuse(self._look_up)(slots, starts, width), rows), self._into_stack)
        x = ops.linear(self._stack(ops, x, Place(slots, starts, span)), self._out_of_stack)
        for layer in self._layers:
            x = layer(x, rows)
        return x[..., 0].float().clamp(-1, 1)

    def copy(self, sources: Tensor, slots: Tensor) -> None:
        """The slots carry on from where the sources are."""
        for state in self._states:
            state[slots] = state[sources]

    def _look_up(self, slots: Tensor, starts: Tensor, width: int) -> Tensor:
        books, size, _ = self._books.shape
        index = (starts[:, None] + torch.arange(width, device=slots.device)) % LONGEST_CHUNK
        # The end code has no sound. Its frame may be decoded before the host sees it, and is then dropped.
        codes = self._frames[slots[:, None], index].clamp(max=size - 1)
        return self._books[torch.arange(books, device=slots.device), codes].sum(2)
