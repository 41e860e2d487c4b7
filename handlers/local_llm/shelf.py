"""The caches of several conversations, side by side, so that one step writes a token of each.

A step's time goes into fetching the weights, so eight tokens take only half as long again as one.
"""

import threading
from collections.abc import Sequence
from typing import Any
from weakref import WeakValueDictionary

from s2s import machine

from ..onnx_session import Arrays, Decoder, empty_caches
from .model import Logits

PLACES = 8


class Shelf:
    def __init__(self, session: Any, room: int) -> None:
        self.arrays = empty_caches(session, PLACES, room)
        self.lock = threading.Lock()
        self._session = session
        self._caches: WeakValueDictionary[int, ShelvedCache] = WeakValueDictionary()
        self._decoders: dict[tuple[int, int], Decoder] = {}

    @property
    def full(self) -> bool:
        return len(self._caches) == PLACES

    def new_cache(self) -> "ShelvedCache":
        place = next(place for place in range(PLACES) if place not in self._caches)
        self._caches[place] = cache = ShelvedCache(self, place)
        return cache

    def decoder(self, start: int, stop: int) -> Decoder:
        if (start, stop) not in self._decoders:
            caches = {name: array[start:stop] for name, array in self.arrays.items()}
            self._decoders[start, stop] = Decoder(self._session, caches)
        return self._decoders[start, stop]

    def score_expected(self) -> None:
        """Places in between have to take part. They write just past their ends, where it does no harm."""
        caches = [self._caches.get(place) for place in range(PLACES)]
        due = [each for each in caches if each and each.expected is not None and each.scores is None]
        start, stop = due[0].place, due[-1].place + 1
        tokens = [[(each and each.expected) or 0] for each in caches[start:stop]]
        lengths = [each.length if each else 0 for each in caches[start:stop]]
        with machine.all_cores:
            logits = self.decoder(start, stop).run(tokens, lengths)
        for each in due:
            each.scores = logits[each.place - start]


class ShelvedCache:
    def __init__(self, shelf: Shelf, place: int) -> None:
        self._shelf, self.place = shelf, place
        self.length = 0
        self.expected: int | None = None
        self.scores: Logits | None = None
        """Of the token after the one that is expected."""

    def rewind(self, length: int) -> int:
        with self._shelf.lock:
            if length < self.length:
                self._move_to(length)
        return length

    def expect(self, token: int) -> None:
        with self._shelf.lock:
            self.expected, self.scores = token, None

    def read(self, tokens: Sequence[int]) -> Logits:
        with self._shelf.lock:
            if list(tokens) != [self.expected]:
                with machine.all_cores:
                    (self.scores,) = self._shelf.decoder(self.place, self.place + 1).run(
                        [tokens], [self.length]
                    )
            while (scores := self.scores) is None:
                self._shelf.score_expected()
            self._move_to(self.length + len(tokens))
        return scores

    def save(self) -> Arrays:
        return {
            name: array[self.place, :, : self.length].copy() for name, array in self._shelf.arrays.items()
        }

    def restore(self, saved: Arrays) -> None:
        with self._shelf.lock:
            for name, array in saved.items():
                self._shelf.arrays[name][self.place, :, : array.shape[1]] = array
                self._move_to(array.shape[1])

    def _move_to(self, length: int) -> None:
        self.length, self.expected, self.scores = length, None, None
