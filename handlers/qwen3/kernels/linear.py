"""`Ops.linear` as one kernel: norm, product, bias, gate and residual."""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from ..ops import Linear
from .overlap import await_inputs, prefetch


@triton.jit
def _addends(
    bias: tl.tensor, residual: tl.tensor, m: tl.tensor, n: tl.tensor, rows: tl.tensor, outputs: tl.tensor
) -> tl.tensor:
    """Loaded before the product, so that nothing waits for memory after it."""
    total = tl.zeros((m.shape[0], n.shape[0]), tl.float32)
    if bias is not None:
        total += tl.load(bias + n, n < outputs)[None, :]
    if residual is not None:
        total += tl.load(residual + m[:, None] * outputs + n, (m < rows)[:, None] & (n < outputs))
    return total


@triton.jit
def _store(
    out: tl.tensor, y: tl.tensor, m: tl.tensor, rows: tl.tensor, outputs: tl.tensor, GATED: tl.constexpr
) -> None:
    if GATED:
        gate, value = tl.split(tl.reshape(y, (y.shape[0], y.shape[1] // 2, 2)))
        y, outputs = gate * tl.sigmoid(gate) * value, outputs // 2
    n = tl.program_id(1) * y.shape[1] + tl.arange(0, y.shape[1])
    tl.store(out + m[:, None] * outputs + n, y, (m < rows)[:, None] & (n < outputs))


@triton.jit
def _add_pairs(a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    return a + c, b + d


@triton.jit(do_not_specialize=["rows", "length"])
def _vector(
    x: tl.tensor, weight: tl.tensor, bias: tl.tensor, residual: tl.tensor, out: tl.tensor,
    rows: tl.tensor, length: tl.tensor, outputs: tl.tensor, inputs: tl.constexpr,
    batch_stride: tl.tensor, time_stride: tl.tensor, eps: tl.tensor,
    GATED: tl.constexpr, N: tl.constexpr, K: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    """For a row or two: the weights wait in registers until the input is there."""
    row = tl.program_id(0)
    m, n, k = row + tl.arange(0, 1), tl.program_id(1) * N + tl.arange(0, N), tl.arange(0, K)[None, :]
    inside = (n < outputs)[:, None] & (k < inputs)
    held = tl.load(weight + n[:, None] * inputs + k, inside, 0.0, eviction_policy="evict_first")
    x += row // length * batch_stride + row % length * time_stride

    await_inputs(OVERLAP)
    values = tl.load(x + k, k < inputs, 0.0).to(tl.float32)
    addends = _addends(bias, residual, m, n, rows, outputs)
    if eps is None:
        y = tl.sum(held * values, 1)
    else:
        y, squares = tl.reduce((held * values, tl.broadcast_to(values * values, held.shape)), 1, _add_pairs)
        y *= tl.rsqrt(squares / inputs + eps)
    _store(out, y + addends, m, rows, outputs, GATED)


@triton.jit(do_not_specialize=["rows", "length"])
def _matrix(
    x: tl.tensor, weight: tl.tensor, bias: tl.tensor, residual: tl.tensor, out: tl.tensor,
    rows: tl.tensor, length: tl.tensor, outputs: tl.tensor, channels: tl.tensor, taps: tl.tensor,
    batch_stride: tl.tensor, time_stride: tl.tensor, tap_stride: tl.tensor, eps: tl.tensor,
    GATED: tl.constexpr, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, SPLIT: tl.constexpr,
    OVERLAP: tl.constexpr, PREFETCH: tl.constexpr,
) -> None:  # fmt: skip
    """With `SPLIT`, each warp sums its own share of the channels, which shortens a small tile's work."""
    m, first = tl.program_id(0) * M + tl.arange(0, M), tl.program_id(1) * N
    inputs = taps * channels
    if PREFETCH:  # noqa: SIM102 - the outer test is decided when compiling
        if tl.program_id(0) == 0:
            size = tl.minimum(N, outputs - first) * inputs * (weight.dtype.element_ty.primitive_bitwidth // 8)
            prefetch(weight + first * inputs, size // 16 * 16)
    if SPLIT > 1:
        share = tl.arange(0, SPLIT)[:, None, None] * K
        x_m, x_k = m[None, :, None], share + tl.arange(0, K)[None, None, :]
        w_n, w_k = first + tl.arange(0, N)[None, None, :], share + tl.arange(0, K)[None, :, None]
        y, gram = tl.zeros((SPLIT, M, N), tl.float32), tl.zeros((SPLIT, M, M), tl.float32)
    else:
        x_m, x_k = m[:, None], tl.arange(0, K)[None, :]
        w_n, w_k = first + tl.arange(0, N)[None, :], tl.arange(0, K)[:, None]
        y, gram = tl.zeros((M, N), tl.float32), tl.zeros((M, M), tl.float32)
    x += x_m // length * batch_stride + x_m % length * time_stride + x_k
    weight += w_n * inputs + w_k
    blocks = tl.cdiv(channels, SPLIT * K)

    await_inputs(OVERLAP)
    addends = _addends(bias, residual, m, first + tl.arange(0, N), rows, outputs)
    for step in range(taps * blocks):
        tap, k = step // blocks, step % blocks * (SPLIT * K)
        values = tl.load(x + tap * tap_stride + k, (x_m < rows) & (x_k < channels - k), 0.0)
        block = tl.load(weight + tap * channels + k, (w_n < outputs) & (w_k < channels - k), 0.0)
        y = tl.dot(values, block, y)
        if eps is not None:
            gram = tl.dot(values, tl.trans(values), gram)  # its diagonal is each row's sum of squares
    if SPLIT > 1:
        y, gram = tl.sum(y, 0), tl.sum(gram, 0)
    if eps is not None:
        y *= tl.rsqrt(tl.sum(tl.where(m[:, None] == m, gram, 0.0), 1, keep_dims=True) / inputs + eps)
    _store(out, y + addends, m, rows, outputs, GATED)


class Tile(NamedTuple):
    m: int
    n: int
    k: int
    split: int
    warps: int
    stages: int
    prefetch: bool = True


def choose_tile(rows: int, outputs: int, channels: int, taps: int) -> Tile:
    if rows <= 2 and taps == 1:
        return Tile(1, 8 if channels <= 1024 else 4, 0, 1, 4, 1)
    if rows <= 32:
        return Tile(16, 16 if outputs <= 4096 else 32, 64, 4, 4, 4)
    if rows * outputs <= 128 * 64 * 64:
        return Tile(32, 32, 64, 1, 4, 4)
    return Tile(128, 64, 64, 1, 4, 3)


def launch(x: Tensor, layer: Linear, residual: Tensor | None, overlap: bool) -> Tensor:
    if x.dim() == 3:
        x = x[:, :, None]
    elif x.stride(2) == x.shape[3]:
        x = x.flatten(2)[:, :, None]  # neighbouring taps are one long run of channels
    batch, length, taps, channels = x.shape
    rows, outputs = batch * length, len(layer.weight)
    out = x.new_empty(batch, length, outputs // 2 if layer.gated else outputs)
    tile = choose_tile(rows, outputs, channels, taps)
    grid = triton.cdiv(rows, tile.m), triton.cdiv(outputs, tile.n)
    common = x, layer.weight, layer.bias, residual, out, rows, length, outputs, channels
    options = {
        "num_warps": tile.warps,
        "num_stages": tile.stages,
        "launch_pdl": bool(overlap),
        "OVERLAP": overlap,
    }
    if tile.m == 1:
        k = triton.next_power_of_2(channels)
        _vector[grid](*common, *x.stride()[:2], layer.norm_eps, layer.gated, tile.n, k, **options)
    else:
        _matrix[grid](
            *common, taps, *x.stride()[:3], layer.norm_eps, layer.gated, *tile[:4],
            PREFETCH=bool(overlap) and tile.prefetch, **options,
        )  # fmt: skip
    return out
