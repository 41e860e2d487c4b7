"""Defaults that fit the card, with room left for Whisper and the LLM."""

from dataclasses import dataclass

from .config import CONTEXT, Config

GB = 1 << 30
FEWEST_SLOTS = 2
"""A reply, and a guess at the next."""
_MOST_SLOTS = 64
SLOTS_WITHOUT_CUDA = 4
_OTHER_MODELS = 5 * GB


@dataclass(frozen=True)
class Card:
    free_bytes: int
    total_bytes: int
    capability: tuple[int, int]

    @property
    def ours_bytes(self) -> int:
        return min(self.free_bytes, self.total_bytes - _OTHER_MODELS)


def default_model(card: Card | None, kind: str) -> str:
    """The same whether or not the other models are on the card yet, so that one download is enough."""
    large = card and card.ours_bytes >= 9 * GB and card.capability >= (8, 0)
    return f"Qwen/Qwen3-TTS-12Hz-{'1.7B' if large else '0.6B'}-{kind}"


def default_dtype(card: Card | None) -> str:
    """Never float16: the model was trained with bfloat16's range. Before Ampere, bfloat16 is slow."""
    too_small_for_float32 = card and card.ours_bytes < 6 * GB
    return "bfloat16" if card and (card.capability >= (8, 0) or too_small_for_float32) else "float32"


def default_slots(card: Card | None, config: Config, weight_bytes: int, item_size: int) -> int:
    if card is None:
        return SLOTS_WITHOUT_CUDA
    talker = config.talker
    slot = talker.num_hidden_layers * 2 * talker.num_key_value_heads * talker.head_dim * CONTEXT * item_size
    room = (card.ours_bytes - weight_bytes) / 2
    affordable = int(room / slot) - 1  # one is the spare
    return max(FEWEST_SLOTS, min(affordable, _MOST_SLOTS))
