"""`Ops.sample` as one kernel: top-k without a sort, the draw, and the look-up of the chosen code."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..config import Sampling
from ..orders import DRAWS
from .overlap import await_inputs


@triton.jit
def _among_best(logits: tl.tensor, TOP_K: tl.constexpr, BITS: tl.constexpr) -> tl.tensor:
    """Finds the k-th largest value bit by bit, among integers that sort as the floats do."""
    raw = logits.to(tl.uint32, bitcast=True)
    rank = tl.where(raw >> 31 == 1, raw ^ 0xFFFFFFFF, raw | 0x80000000) >> (32 - BITS)
    bar = tl.zeros((), tl.uint32)
    for bit in tl.static_range(BITS - 1, -1, -1):
        raised = bar | (1 << bit)
        bar = tl.where(tl.sum((rank >= raised).to(tl.int32)) >= TOP_K, raised, bar)
    return rank >= bar


@triton.jit(do_not_specialize=["draw_stride"], do_not_specialize_on_alignment=["draws"])
def _sample(
    logits: tl.tensor, draws: tl.tensor, draw_stride: tl.tensor, table: tl.tensor,
    codes: tl.tensor, embedded: tl.tensor,
    TEMPERATURE: tl.constexpr, TOP_K: tl.constexpr, DRAWS: tl.constexpr, BITS: tl.constexpr,
    VOCAB: tl.constexpr, IDS: tl.constexpr, WIDTH: tl.constexpr, CHANNELS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    row, ids, channels = tl.program_id(0), tl.arange(0, IDS), tl.arange(0, CHANNELS)
    draw = tl.load(draws + row * draw_stride).to(tl.float32) / DRAWS
    await_inputs(OVERLAP)
    scores = tl.load(logits + row * VOCAB + ids, ids < VOCAB, -float("inf")).to(tl.float32)
    if TEMPERATURE == 0:
        passed = scores == tl.max(scores)
    else:
        odds = tl.where(
            _among_best(scores, TOP_K, BITS), tl.exp((scores - tl.max(scores)) / TEMPERATURE), 0.0
        )
        passed = (tl.cumsum(odds, 0) > tl.sum(odds) * draw) & (odds > 0)
    code = tl.min(tl.where(passed, ids, IDS)) % IDS
    tl.store(codes + row, code)
    chosen = tl.load(table + code * WIDTH + channels, channels < WIDTH)
    tl.store(embedded + row * WIDTH + channels, chosen, channels < WIDTH)


WARPS = 4


def launch(
    logits: Tensor, draws: Tensor, how: Sampling, table: Tensor, overlap: bool
) -> tuple[Tensor, Tensor]:
    batch, vocab, width = len(logits), logits.shape[-1], table.shape[1]
    codes, embedded = (
        torch.empty(batch, dtype=torch.long, device=table.device),
        table.new_empty(batch, 1, width),
    )
    _sample[(batch,)](
        logits, draws, draws.stride(0), table, codes, embedded,
        how.temperature, how.top_k, DRAWS, 16 if logits.dtype == torch.bfloat16 else 32,
        vocab, triton.next_power_of_2(vocab), width, triton.next_power_of_2(width), overlap,
        num_warps=WARPS, launch_pdl=bool(overlap),
    )  # fmt: skip
    return codes, embedded
