"""The general path: any causal model that transformers knows, on any device."""

from collections.abc import Sequence
from contextlib import nullcontext
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from s2s import machine

from .model import Cache, Logits


class TorchModel:
    def __init__(self, checkpoint: Path, device: machine.Device) -> None:
        if device == "cpu":
            torch.set_num_threads(machine.threads())
            dtype = torch.float32
        elif device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
            dtype = torch.bfloat16
        else:
            dtype = torch.float16
        model: Any = AutoModelForCausalLM.from_pretrained(checkpoint, dtype=dtype)
        self._model = model.to(device)
        self.stride = 32 if device == "cpu" else 512

    def cache(self) -> Cache:
        return _Cache(self._model)


class _Cache:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._past: Any = None
        self._length = 0

    def rewind(self, length: int) -> int:
        if length < self._length:
            try:
                self._past.crop(length - self._length)
                self._length = length
            except (ValueError, RuntimeError):  # a recurrent state, or a full sliding window, cannot go back
                self._past, self._length = None, 0
        return self._length

    def expect(self, token: int) -> None:
        """Each conversation has steps of its own here."""

    @torch.inference_mode()
    def save(self) -> Any:
        return deepcopy(self._past), self._length

    @torch.inference_mode()
    def restore(self, saved: Any) -> None:
        self._past, self._length = deepcopy(saved)

    @torch.inference_mode()
    def read(self, tokens: Sequence[int]) -> Logits:
        ids = torch.tensor([tokens], device=self._model.device)
        with machine.all_cores if ids.is_cpu else nullcontext():
            output = self._model(ids, cache=self._past, use_cache=True, logits_to_keep=1)
        self._past = output.cache
        self._length += len(tokens)
        logits: Logits = output.logits[0, -1:].float().cpu().numpy()
        return logits
