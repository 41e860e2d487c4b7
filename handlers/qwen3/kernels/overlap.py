"""Programmatic dependent launch: a kernel fetches its weights while the kernels ahead of it still run.

Until it has called `await_inputs`, a kernel writes nothing, and reads only weights and the host's orders.
"""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@triton.jit
def await_inputs(OVERLAP: tl.constexpr) -> None:
    if OVERLAP == 1:
        gdc_launch_dependents()
        gdc_wait()
    elif OVERLAP == 2:
        gdc_wait()
        gdc_launch_dependents()


@triton.jit
def prefetch(pointer: tl.tensor, size: tl.tensor) -> None:
    """Has one thread ask for `size` bytes, a multiple of 16, to be brought into the L2 cache."""
    tl.inline_asm_elementwise(
        "{ .reg .pred first; mov.u32 $0, %tid.x; setp.eq.u32 first, $0, 0;"
        " @first cp.async.bulk.prefetch.L2.global [$1], $2; }",
        "=&r,l,r",
        [pointer.to(tl.int64), size],
        dtype=tl.int32,
        is_pure=False,
        pack=1,
    )
