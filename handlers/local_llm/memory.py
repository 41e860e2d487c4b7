"""What the model has read of one conversation, reused as far as the prompt is unchanged."""

from collections import OrderedDict
from typing import Any

from .model import Logits, Model
from .prompt import shared_length

Openings = OrderedDict[tuple[int, ...], Any]
"""Saved caches of instructions and tools, by their tokens. Only an exact match is shared, so a caller
cannot learn another's a word at a time, from how much was cached."""

_OPENINGS_KEPT = 2


class Memory:
    """`opening` is how many of the tokens other conversations may start with too."""

    def __init__(self, model: Model, openings: Openings) -> None:
        self._cache, self._stride, self._openings = model.cache(), model.stride, openings
        self._read: list[int] = []

    def holds(self, tokens: list[int]) -> bool:
        return shared_length(self._read, tokens) == len(tokens)

    def rewind(self, tokens: list[int], opening: int) -> int:
        """Keep what these tokens start with, short of the last. Returns how many are kept."""
        kept = self._cache.rewind(min(shared_length(self._read, tokens), len(tokens) - 1))
        del self._read[kept:]
        if kept < opening and (key := tuple(tokens[:opening])) in self._openings:
            self._openings.move_to_end(key)
            self._cache.restore(self._openings[key])
            self._read = list(key)
        return len(self._read)

    def advance(self, tokens: list[int], opening: int) -> Logits | None:
        """Come one step nearer to these tokens, from whatever was read. Once there, score the next."""
        kept = self.rewind(tokens, opening)
        new = tokens[kept : min(kept + self._stride, opening if kept < opening else len(tokens))]
        logits: Logits = self._cache.read(new)[-1]
        self._read += new
        if len(self._read) == opening:
            self._openings[tuple(self._read)] = self._cache.save()
            while len(self._openings) > _OPENINGS_KEPT:
                self._openings.popitem(last=False)
        return logits if len(self._read) == len(tokens) else None

    def expect(self, token: int) -> None:
        self._cache.expect(token)
