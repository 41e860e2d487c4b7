"""The Triton kernels against the plain operations, in Triton's interpreter, so that no GPU is needed."""

import sys
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from s2s_handlers.qwen3.config import Sampling
from s2s_handlers.qwen3.kernels import FastOps
from s2s_handlers.qwen3.ops import Attention, Linear, Ops, Place
from s2s_handlers.qwen3.orders import DRAWS

PLAIN, FAST = Ops(), FastOps(overlap=False)
Case = tuple[str, Tensor, Tensor]


def linear_cases() -> Iterator[Case]:
    for batch, length in ((1, 1), (1, 2), (3, 5), (2, 20), (2, 400)):
        x, residual = torch.randn(batch, length + 18, 48), torch.randn(batch, length, 72)
        taps = x.unfold(1, 19, 1).transpose(2, 3)
        for name, given, layer, added in (
            ("gated", x[:, 18:], Linear(torch.randn(72, 48), None, 1e-6, True), None),
            ("residual", x[:, 18:], Linear(torch.randn(72, 48), torch.randn(72), None, False), residual),
            ("convolution", taps[:, :, :7], Linear(torch.randn(1, 336), torch.randn(1), None, False), None),
            ("dilated", taps[:, :, ::3], Linear(torch.randn(72, 336), torch.randn(72), None, False), None),
        ):
            got, expected = (ops.linear(given, layer, added) for ops in (FAST, PLAIN))
            yield f"{name} linear, {batch} x {length}", got, expected


def attention_cases() -> Iterator[Case]:
    for name, window, capacity, gains in (("whole", 256, 256, torch.randn(2, 32)), ("ring", 72, 104, None)):
        for width in (1, 10):
            layer = Attention(
                4, window, torch.randn(3, 2, 2, capacity, 32), torch.randn(256, 2, 32), gains, 1e-6
            )
            twin = replace(layer, cache=layer.cache.clone())
            qkv = torch.randn(3, width, 8 * 32)
            place = Place(torch.tensor([2, 0, 1]), torch.tensor([0, 100, 200]), 256)
            yield (
                f"{name} attention, width {width}",
                FAST.attend(qkv, twin, place),
                PLAIN.attend(qkv, layer, place),
            )
            yield f"{name} cache, width {width}", twin.cache, layer.cache


def sampling_cases() -> Iterator[Case]:
    logits, draws, table = torch.randn(40, 1, 3072), torch.randint(DRAWS, (40,)), torch.randn(3072, 48)
    logits[:, :, 2048:] = -torch.inf
    logits[20:] -= 10
    for temperature in (0, 0.9):
        got, expected = (ops.sample(logits, draws, Sampling(temperature, 50), table) for ops in (FAST, PLAIN))
        yield f"sampling at {temperature}", got[1], expected[1]


def main() -> bool:
    torch.manual_seed(0)
    cases = [*linear_cases(), *attention_cases(), *sampling_cases()]
    wrong = [name for name, got, expected in cases if not torch.allclose(got, expected, 1e-4, 1e-3)]
    print(f"FAIL kernels: {'; '.join(wrong)}" if wrong else f"ok   kernels: {len(cases)} cases")
    return not wrong


if __name__ == "__main__":
    sys.exit(not main())
