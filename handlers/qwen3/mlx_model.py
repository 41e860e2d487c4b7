"""The stages on mlx-audio's modules. Import and use it only on the thread that `mlx_runner` keeps.

Its own `generate` takes only whole texts, one at a time, so our orders drive its modules directly.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np
from mlx import nn
from mlx_audio.tts.models.qwen3_tts import Model, ModelConfig
from mlx_audio.utils import apply_quantization
from numpy.typing import NDArray

from .config import FRAME_SAMPLES, LONGEST_CHUNK, Config, Sampling
from .mlx_codec import Codec, CodecState
from .orders import DRAWS, Order, Stage
from .voice import Clone, in_context

_GROUP = 64
_SPARE_BUFFER_BYTES = 512 << 20
"""Left to itself, MLX keeps every buffer that it has freed."""


def _load_talker(folder: Path, dtype: str) -> Any:
    """With the Code Predictor in it. What the checkpoint has already quantised stays as it is."""
    stated = json.loads((folder / "config.json").read_bytes())
    model = Model(ModelConfig.from_dict(stated))
    model.speaker_encoder = None
    tensors = mx.load(str(folder / "model.safetensors"))
    tensors = {name: tensor for name, tensor in tensors.items() if not name.startswith("speaker_encoder.")}
    apply_quantization(model, stated, tensors, model.model_quant_predicate)
    model.load_weights(list(tensors.items()), strict=True)
    model.set_dtype(mx.float32 if dtype == "float32" else mx.bfloat16)
    if dtype.endswith("bit"):

        def fits(_path: str, layer: Any) -> bool:
            return isinstance(layer, nn.Linear) and layer.weight.shape[1] % _GROUP == 0

        nn.quantize(model, _GROUP, int(dtype.removesuffix("bit")), class_predicate=fits)
    mx.eval(model.parameters())
    return model.talker


def _sample(logits: Any, draws: Any, how: Sampling) -> Any:
    """As `Ops.sample` chooses, so that a seed means the same on every machine."""
    if how.temperature == 0:
        return logits.argmax(1)
    logits = logits.astype(mx.float32)
    best = mx.topk(logits, how.top_k)
    odds = mx.exp((logits - best.max(1, keepdims=True)) / how.temperature)
    odds *= logits >= best.min(1, keepdims=True)
    passed = (odds.cumsum(1) > odds.sum(1, keepdims=True) * (draws[:, None] / DRAWS)) & (odds > 0)
    return mx.where(passed.any(1), passed.argmax(1), logits.argmax(1))


class _Slot:
    def __init__(self) -> None:
        self.cache: Any = None
        self.used: Any = None
        self.thought: Any = None
        self.first_code: Any = None
        self.last_frame: Any = None
        self.frames: dict[int, Any] = {}
        """The newest frames, as a ring."""
        self.codec = CodecState()


class MlxModel:
    def __init__(self, folder: Path, config: Config, dtype: str, slots: int, clones: Sequence[Clone]) -> None:
        mx.set_cache_limit(_SPARE_BUFFER_BYTES)
        self._config, self._slots = config, [_Slot() for _ in range(slots)]
        self._talker, self._codec = _load_talker(folder, dtype), Codec(folder)
        self._sample = mx.compile(lambda logits, draws: _sample(logits, draws, config.predictor_sampling))
        codes = self._talker.model.codec_embedding.weight
        rows = [codes, mx.zeros_like(codes[:1])]
        for clone in clones:
            rows += [mx.array(clone.embedding)[None], self._embed(mx.array(clone.frames))]
        self._code_table = mx.concatenate([row.astype(codes.dtype) for row in rows])
        self._ids = mx.arange(config.talker.vocab_size)
        self._is_sound = self._ids < config.codec.codebook_size
        self._is_sound_or_end = self._is_sound | (self._ids == config.talker.codec_eos_token_id)
        self._saved = [self._codec.after(mx.array(frames)) for frames in in_context(clones)]
        mx.eval(self._code_table)

    def step(self, stage: Stage, orders: Sequence[Order]) -> NDArray[Any]:
        """The same rows as `Model.step` gives."""
        if stage is Stage.PREDICTOR:
            return np.array(self._predict(orders))
        if stage is Stage.TALKER:
            return np.array(mx.concatenate([self._talk(order) for order in orders]))
        if stage is Stage.CODEC:
            longest = max(order.width for order in orders) * FRAME_SAMPLES
            return np.array(
                mx.stack([mx.pad(row, (0, longest - len(row))) for row in map(self._decode, orders)])
            )
        for order in orders:
            self._slots[order.slot].codec = self._saved[order.start]
        return np.zeros(len(orders))

    def _embed(self, frames: Any) -> Any:
        tables = [self._talker.model.codec_embedding, *self._talker.code_predictor.codec_embedding]
        return mx.stack([table(frames[:, group]) for group, table in enumerate(tables)]).sum(0)

    def _talk(self, order: Order) -> Any:
        talker, slot = self._talker, self._slots[order.slot]
        frame, may_end, draw, *tokens = order.details
        if order.start == 0:
            slot.cache = talker.make_cache()
        if frame == 0:
            slot.used = mx.zeros_like(self._is_sound)
        coded = slot.last_frame if frame else self._code_table[mx.array(tokens[1::2])]
        x = talker.text_projection(talker.model.text_embedding(mx.array(tokens[0::2]))) + coded
        # The mask that it would make for itself fits only a prompt that is read in one piece.
        slot.thought = talker.model(x[None], mask="causal" if order.width > 1 else None, cache=slot.cache)[
            :, -1
        ]

        logits, penalty = talker.codec_head(slot.thought), self._config.repetition_penalty
        logits = mx.where(slot.used, mx.where(logits > 0, logits / penalty, logits * penalty), logits)
        logits = mx.where(self._is_sound_or_end if may_end else self._is_sound, logits, -mx.inf)
        slot.first_code = _sample(logits, mx.array([draw]), self._config.talker_sampling)
        slot.used = slot.used | (self._ids == slot.first_code)
        return slot.first_code

    def _predict(self, orders: Sequence[Order]) -> Any:
        predictor, slots = self._talker.code_predictor, [self._slots[order.slot] for order in orders]
        draws, cache = mx.array([list(order.details) for order in orders]), predictor.make_cache()
        for layer in cache:
            layer.step = predictor.num_code_groups  # it would make room for 256 positions, for every frame
        codes = [mx.concatenate([slot.first_code for slot in slots])]
        thoughts = mx.concatenate([slot.thought for slot in slots])
        x = mx.stack([thoughts, self._talker.model.codec_embedding(codes[0])], 1)
        for group, table in enumerate(predictor.codec_embedding):
            logits = predictor(x, cache=cache, generation_step=group)[0]
            codes.append(self._sample(logits[:, -1], draws[:, group]))
            x = table(codes[-1])[:, None]
            mx.async_eval(x)  # the GPU works on this code while Python lays out the next
        frames = mx.stack(codes, 1)
        for order, slot, frame, embedded in zip(orders, slots, frames, self._embed(frames), strict=True):
            slot.frames[order.start % LONGEST_CHUNK], slot.last_frame = frame, embedded
        return frames

    def _decode(self, order: Order) -> Any:
        slot = self._slots[order.slot]
        frames = mx.stack(
            [slot.frames[(order.start + index) % LONGEST_CHUNK] for index in range(order.width)]
        )
        # The end code has no sound. Its frame may be decoded before the host sees it, and is then dropped.
        frames = mx.minimum(frames, self._config.codec.codebook_size - 1)
        samples, slot.codec = self._codec.decode(frames, slot.codec if order.start else CodecState())
        return samples
