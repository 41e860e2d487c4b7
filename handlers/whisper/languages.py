"""Which language to transcribe in."""

from collections.abc import Mapping, Sequence

from ..hearing import PLAIN_SECONDS

_PLAIN_CHANCE = 0.8


def choose_language(
    chances: Mapping[str, float], allowed: Sequence[str], usual: str | None, seconds: float
) -> str:
    """Only a long and plain turn changes the usual language."""
    chances = {code: chances.get(code, 0) for code in allowed} or chances
    best = max(chances, key=chances.__getitem__)
    plain = seconds >= PLAIN_SECONDS and chances[best] >= _PLAIN_CHANCE * sum(chances.values())
    return usual if usual and usual in chances and not plain else best
