"""The Talker: reads text and past frames, and chooses each frame's first code."""

import torch
from torch import Tensor
from torch.nn import functional

from .config import CONTEXT, Config
from .ops import Ops, Place
from .transformer import Transformer
from .weights import Weights


class Talker:
    def __init__(self, weights: Weights, config: Config, slots: int, voice_rows: int) -> None:
        talker, self._config = config.talker, config
        hidden, text, vocab = talker.hidden_size, talker.text_hidden_size, talker.vocab_size
        self._stack = Transformer(weights / "model", talker, slots, CONTEXT)
        self._head = self._stack.head(weights.take("codec_head.weight", vocab, hidden))

        self._text_table = weights.stored("model.text_embedding.weight", talker.text_vocab_size, text)
        self._text_in = weights.linear(*(weights / "text_projection.linear_fc1").affine(text, text))
        self._text_out = weights.linear(*(weights / "text_projection.linear_fc2").affine(hidden, text))

        codes = weights.take("model.codec_embedding.weight", vocab, hidden)
        self.code_table = torch.cat([codes.to(weights.dtype), weights.zeros(1 + voice_rows + slots, hidden)])
        """The codes, no code, the cloned voices, and from the end the newest frame of each slot."""

        narrow = config.predictor.hidden_size
        if narrow == hidden:
            self._narrowing = torch.eye(hidden, device=weights.device), weights.zeros(hidden).float()
        else:
            self._narrowing = (weights / "code_predictor.small_to_mtp_projection").affine(narrow, hidden)
        self._thought = self._stack.head(*self._narrowing)
        self._narrow_codes = self.for_predictor(codes).to(weights.dtype)

        ids = torch.arange(vocab, device=weights.device)
        self._is_sound = ids < config.codec.codebook_size
        self._is_end = ids == talker.codec_eos_token_id
        self._used = weights.zeros(slots, vocab, dtype=torch.bool)
        self.first_codes = weights.zeros(slots, dtype=torch.long)
        self.predictor_prompts = weights.zeros(slots, 2, narrow)

    def for_predictor(self, embeddings: Tensor) -> Tensor:
        return functional.linear(embeddings, *self._narrowing)

    @staticmethod
    def columns(width: int) -> int:
        return 6 + 2 * width

    def step(self, ops: Ops, orders: Tensor, width: int, span: int) -> Tensor:
        """Reads `Order.talk` rows, and returns each row's code."""
        slots, starts, widths, frames, may_end, draws = orders[:, :6].unbind(1)
        text = self._text_table[orders[:, 6::2]].to(self.code_table.dtype)
        coded = self.code_table[orders[:, 7::2]]
        x = ops.linear(functional.silu(ops.linear(text, self._text_in)), self._text_out, residual=coded)
        x = self._stack(ops, x, Place(slots, starts, span))
        if width > 1:
            x = x.take_along_dim(widths[:, None, None] - 1, 1)

        thought = ops.linear(x, self._thought)
        logits = ops.fuse(self._constrain)(ops.linear(x, self._head), slots, frames, may_end)
        codes, embedded = ops.sample(logits, draws, self._config.talker_sampling, self._narrow_codes)
        ops.fuse(self._remember)(slots, frames, codes, thought, embedded)
        return codes

    def _used_before(self, slots: Tensor, frames: Tensor) -> Tensor:
        return self._used[slots] & (frames[:, None] > 0)

    def _constrain(self, logits: Tensor, slots: Tensor, frames: Tensor, may_end: Tensor) -> Tensor:
        penalty = self._config.repetition_penalty
        penalised = torch.where(logits > 0, logits / penalty, logits * penalty)
        logits = torch.where(self._used_before(slots, frames)[:, None], penalised, logits)
        allowed = self._is_sound | (self._is_end & (may_end[:, None, None] > 0))
        return torch.where(allowed, logits, -torch.inf)

    def _remember(
        self, slots: Tensor, frames: Tensor, codes: Tensor, thought: Tensor, embedded: Tensor
    ) -> None:
        chosen = torch.arange(self._used.shape[1], device=codes.device) == codes[:, None]
        self._used[slots] = self._used_before(slots, frames) | chosen
        self.first_codes[slots] = codes
        self.predictor_prompts[slots] = torch.cat([thought, embedded], 1)
