"""Strict access to a checkpoint's tensors: every one is asked for by name and shape."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from .config import Qwen3Error
from .ops import Linear

Source = Callable[[str, tuple[int, ...]], Tensor]

_USUAL_ROWS = 8


def can_pack(device: torch.device, dtype: torch.dtype) -> bool:
    if device.type != "cpu" or not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return False
    return dtype is torch.float32 or bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


@contextmanager
def strictly(path: Path, unused_prefixes: tuple[str, ...] = ()) -> Iterator[Source]:
    """The tensors of a file. One that is missing, misshapen or never asked for is an error."""
    try:
        file = safe_open(path, "pt")
    except (OSError, SafetensorError) as error:
        raise Qwen3Error(f"cannot read {path}: {error}") from None
    names, for_mlx = set(file.keys()), (file.metadata() or {}).get("format") == "mlx"
    unasked = {name for name in names if not name.startswith(unused_prefixes)}

    def read(name: str, shape: tuple[int, ...]) -> Tensor:
        if name not in names:
            raise Qwen3Error(f"{path} lacks the tensor {name}")
        tensor: Tensor = file.get_tensor(name)
        if for_mlx and tensor.ndim == 3 and tensor.shape != shape:
            tensor = tensor.transpose(1, 2)  # its kernels have their channels last
        if tensor.shape != shape:
            raise Qwen3Error(f"{name} in {path} has the shape {tuple(tensor.shape)}, not {shape}")
        unasked.discard(name)
        return tensor

    yield read
    if unasked:
        raise Qwen3Error(f"{path} has {len(unasked)} unexpected tensors, such as {min(unasked)}")


@dataclass(frozen=True)
class Weights:
    """The tensors under one prefix. `weights / "mlp"` goes one level down."""

    source: Source
    device: torch.device
    dtype: torch.dtype
    packed: bool = False
    """Lay matrices out for oneDNN, whose products of a few rows are two to three times quicker."""
    prefix: str = ""
    states: list[Tensor] = field(default_factory=list)
    """All that `state` has made."""

    def __truediv__(self, name: str | int) -> "Weights":
        return replace(self, prefix=f"{self.prefix}{name}.")

    def stored(self, name: str, *shape: int) -> Tensor:
        return self.source(self.prefix + name, shape).to(self.device)

    def take(self, name: str, *shape: int) -> Tensor:
        """In float32, so that tensors are rounded only once, after they have been combined."""
        return self.stored(name, *shape).float()

    def zeros(self, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        return torch.zeros(shape, device=self.device, dtype=dtype or self.dtype)

    def state(self, slots: int, *shape: int) -> Tensor:
        """Room for what each slot carries from one step to the next."""
        self.states.append(self.zeros(slots, *shape))
        return self.states[-1]

    def linear(
        self, weight: Tensor, bias: Tensor | None = None, norm_eps: float | None = None, gated: bool = False
    ) -> Linear:
        bias = None if bias is None else bias.to(self.dtype)
        weight = weight.to(self.dtype).contiguous()
        if self.packed:
            weight = torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_ROWS)
        return Linear(weight, bias, norm_eps, gated)

    def affine(self, outputs: int, inputs: int) -> tuple[Tensor, Tensor]:
        return self.take("weight", outputs, inputs), self.take("bias", outputs)
