"""`Ops.attend` as one kernel: head norms, rotation, cache write and attention. A program is one query."""

import triton
import triton.language as tl
from torch import Tensor

from ..ops import Attention, Place
from .overlap import await_inputs


@triton.jit
def _turn(
    rotation: tl.tensor, gains: tl.tensor, index: tl.constexpr, d: tl.tensor, DIM: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The factors for a channel and for its partner in the other half."""
    cos, sin = tl.load(rotation + d), tl.load(rotation + DIM + d)
    if gains is not None:
        cos *= tl.load(gains + index * DIM + d)
        sin *= tl.load(gains + index * DIM + (d + DIM // 2) % DIM)
    return cos, sin


@triton.jit
def _rotated(x: tl.tensor, partner: tl.tensor, cos: tl.tensor, sin: tl.tensor, eps: tl.tensor) -> tl.tensor:
    wide = x.to(tl.float32)
    y = wide * cos + partner * sin
    if eps is not None:
        y *= tl.rsqrt(tl.sum(wide * wide, 1, keep_dims=True) / x.shape[1] + eps)
    return y


@triton.jit(
    do_not_specialize=["slot_stride", "start_stride"], do_not_specialize_on_alignment=["slots", "starts"]
)
def _attend(
    qkv: tl.tensor, out: tl.tensor, cache: tl.tensor, rotation: tl.tensor, gains: tl.tensor, eps: tl.tensor,
    slots: tl.tensor, slot_stride: tl.tensor, starts: tl.tensor, start_stride: tl.tensor,
    WIDTH: tl.constexpr, HEADS: tl.constexpr, KV_HEADS: tl.constexpr, DIM: tl.constexpr,
    WINDOW: tl.constexpr, CAPACITY: tl.constexpr, NEW: tl.constexpr, BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    head, token, row = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    kv_head = head // (HEADS // KV_HEADS)
    start = tl.load(starts + row * start_stride).to(tl.int32)
    keys = cache + (tl.load(slots + row * slot_stride) * 2 * KV_HEADS + kv_head) * CAPACITY * DIM
    values = keys + KV_HEADS * CAPACITY * DIM
    d, new = tl.arange(0, DIM)[None, :], tl.minimum(tl.arange(0, NEW), token)[:, None]
    q_cos, q_sin = _turn(rotation + (start + token) * 2 * DIM, gains, 0, d, DIM)
    k_cos, k_sin = _turn(rotation + (start + new) * 2 * DIM, gains, 1, d, DIM)
    q_at = qkv + ((row * WIDTH + token) * (HEADS + 2 * KV_HEADS) + head) * DIM
    k_at = qkv + ((row * WIDTH + new) * (HEADS + 2 * KV_HEADS) + HEADS + kv_head) * DIM
    oldest = tl.maximum(start + token - WINDOW + 1, 0)
    old = oldest + tl.arange(0, BLOCK)[:, None]

    await_inputs(OVERLAP)
    # All loads go out together, so that the kernel waits for memory once.
    q, q_partner = tl.load(q_at + d), tl.load(q_at + (d + DIM // 2) % DIM)
    k, k_partner = tl.load(k_at + d), tl.load(k_at + (d + DIM // 2) % DIM)
    v = tl.load(k_at + KV_HEADS * DIM + d)
    old_k = tl.load(keys + old % CAPACITY * DIM + d, old < start, 0.0)
    old_v = tl.load(values + old % CAPACITY * DIM + d, old < start, 0.0)

    # Other programs write the earlier new tokens to the cache meanwhile, so each works them out for itself.
    q = _rotated(q, q_partner, q_cos, q_sin, eps) * DIM**-0.5
    k = _rotated(k, k_partner, k_cos, k_sin, eps).to(v.dtype)
    index = tl.arange(0, NEW)[:, None]
    mine = (index == token) & (head % (HEADS // KV_HEADS) == 0)
    tl.store(keys + (start + new) % CAPACITY * DIM + d, k, mine)
    tl.store(values + (start + new) % CAPACITY * DIM + d, v, mine)

    new_scores = tl.where(index <= token, tl.sum(q * k, 1, keep_dims=True), -float("inf"))
    peak = tl.max(new_scores)
    odds = tl.exp(new_scores - peak)
    total, mixed = tl.sum(odds), tl.sum(odds * v, 0)
    for _ in tl.range(oldest, start, BLOCK, num_stages=1):
        scores = tl.where(old < start, tl.sum(q * old_k, 1, keep_dims=True), -float("inf"))
        higher = tl.maximum(peak, tl.max(scores))
        fade, shares = tl.exp(peak - higher), tl.exp(scores - higher)
        total, mixed, peak = total * fade + tl.sum(shares), mixed * fade + tl.sum(shares * old_v, 0), higher
        old += BLOCK
        old_k = tl.load(keys + old % CAPACITY * DIM + d, old < start, 0.0)
        old_v = tl.load(values + old % CAPACITY * DIM + d, old < start, 0.0)
    tl.store(out + ((row * WIDTH + token) * HEADS + head) * DIM + tl.arange(0, DIM), mixed / total)


def choose(capacity: int, width: int) -> tuple[int, int]:
    return (16, 1) if capacity <= 16 else (64, 4)


def launch(qkv: Tensor, layer: Attention, place: Place, overlap: bool) -> Tensor:
    batch, width, _ = qkv.shape
    _, _, kv_heads, capacity, dim = layer.cache.shape
    out = qkv.new_empty(batch, width, layer.heads * dim)
    block, warps = choose(capacity, width)
    _attend[layer.heads, width, batch](
        qkv, out, layer.cache, layer.rotation, layer.gains, None if layer.gains is None else layer.eps,
        place.slots, place.slots.stride(0), place.starts, place.starts.stride(0),
        width, layer.heads, kv_heads, dim, layer.window, capacity, triton.next_power_of_2(width), block,
        overlap, num_warps=warps, launch_pdl=bool(overlap),
    )  # fmt: skip
    return out
