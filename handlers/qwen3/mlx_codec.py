"""mlx-audio's Codec decoder, with its attention window applied and its state as a value."""

import json
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mlx.core as mx
from mlx.utils import tree_flatten
from mlx_audio.tts.models.qwen3_tts.config import Qwen3TTSTokenizerConfig
from mlx_audio.tts.models.qwen3_tts.speech_tokenizer import Qwen3TTSSpeechTokenizer

from .config import LONGEST_CHUNK


class _Window:
    """In place of mlx-audio's cache, which keeps every frame."""

    def __init__(self, size: int) -> None:
        self.size, self.offset = size, 0
        self._kept: list[Any] = []

    def update_and_fetch(self, *new: Any) -> list[Any]:
        """Keys and values, as [batch, head, frame, channel]."""
        seen = (
            [mx.concatenate(pair, 2) for pair in zip(self._kept, new, strict=True)] if self._kept else [*new]
        )
        self._kept = [part[:, :, 1 - self.size :] for part in seen]
        self.offset += new[0].shape[2]
        return seen

    def mask(self, width: int) -> Any:
        past = min(self.offset, self.size - 1)
        age = mx.arange(past, past + width)[:, None] - mx.arange(past + width)
        return (age >= 0) & (age < self.size)


@dataclass(frozen=True)
class CodecState:
    windows: tuple[_Window, ...] = ()
    pasts: tuple[Any, ...] = ()


class Codec:
    def __init__(self, folder: Path) -> None:
        """mlx-audio's own loader carries on with random weights where a tensor is missing."""
        stated = json.loads((folder / "speech_tokenizer/config.json").read_bytes())
        codec = Qwen3TTSSpeechTokenizer(Qwen3TTSTokenizerConfig(decoder_config=stated["decoder_config"]))
        tensors = mx.load(str(folder / "speech_tokenizer/model.safetensors"))
        tensors = codec.sanitize({name: x for name, x in tensors.items() if name.startswith("decoder.")})
        for name, wanted in dict(tree_flatten(codec.parameters())).items():
            if name in tensors and wanted.shape[1:-1] == (
                1,
            ):  # it guesses these kernels' layout from their size
                tensors[name] = tensors[name].reshape(wanted.shape)
        codec.load_weights(list(tensors.items()), strict=True)
        mx.eval(codec.parameters())

        self._decoder = decoder = codec.decoder
        stack = decoder.pre_transformer
        self._fresh = [_Window(stack.config.sliding_window) for _ in stack.layers]
        decoder.pre_transformer = lambda x, cache: stack(x, cache[0].mask(x.shape[1]), cache)
        self._pasts = [
            (module, name)
            for module in decoder.modules()
            for name in ("_buffer", "_overflow")
            if hasattr(module, name)
        ]

    def decode(self, frames: Any, state: CodecState) -> tuple[Any, CodecState]:
        """The samples of [frame, code group], and the state after them. The old state is left as it was."""
        windows = self._decoder._transformer_cache = tuple(map(copy, state.windows or self._fresh))
        for (module, name), past in zip(self._pasts, state.pasts or [None] * len(self._pasts), strict=True):
            setattr(module, name, past)
        samples = self._decoder.streaming_step(frames.T[None])[0, 0]
        return samples, CodecState(windows, tuple(getattr(module, name) for module, name in self._pasts))

    def after(self, frames: Any) -> CodecState:
        state = CodecState()
        for start in range(0, len(frames), LONGEST_CHUNK):
            samples, state = self.decode(frames[start : start + LONGEST_CHUNK], state)
            mx.eval(samples, [past for past in state.pasts if past is not None])
        return state
