"""Voices as the Talker reads them: a speaker, a description, or a recording to carry on from."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .config import Config

Frames = NDArray[np.int64]
"""[frame, code group]"""


@dataclass(frozen=True, eq=False)
class Clone:
    """What is kept of a recording. By embedding alone, it has no frames and no tokens."""

    embedding: NDArray[np.float32]
    frames: Frames
    tokens: tuple[int, ...] = ()


@dataclass(frozen=True)
class Reference:
    """A recording that stands in the prompt as if the model had just said it."""

    number: int
    """Which of the Codec's saved states follows it."""
    tokens: tuple[int, ...]
    frame_ids: range


@dataclass(frozen=True)
class Voice:
    speaker_id: int | None = None
    dialect: str | None = None
    description: str = ""
    reference: Reference | None = None


def built_in(config: Config) -> dict[str, Voice]:
    dialects = {name: str(dialect) for name, dialect in config.talker.spk_is_dialect.items() if dialect}
    return {name: Voice(code, dialects.get(name)) for name, code in config.talker.spk_id.items()}


def cloned(config: Config, clones: Iterable[Clone]) -> Iterator[Voice]:
    """A model that has loaded these clones has a codec-side id for each embedding, then for its frames."""
    speaker_id, number = config.talker.no_code_id + 1, 0
    for clone in clones:
        frame_ids = range(speaker_id + 1, speaker_id + 1 + len(clone.frames))
        yield Voice(speaker_id, reference=Reference(number, clone.tokens, frame_ids) if frame_ids else None)
        speaker_id, number = frame_ids.stop, number + bool(frame_ids)


def in_context(clones: Iterable[Clone]) -> list[Frames]:
    """The frames of each `Reference`, by its number."""
    return [clone.frames for clone in clones if len(clone.frames)]
