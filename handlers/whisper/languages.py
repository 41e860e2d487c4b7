"""Which language to transcribe in."""

import re
from collections.abc import Mapping, Sequence

_PLAIN_S = 2.0
_PLAIN_CHANCE = 0.8
_ALIASES = {"nb": "no", "jv": "jw", "fil": "tl"}


def language_code(language: str) -> str:
    """Whisper's code for a tag such as `en` or `pt-BR`."""
    if not (tag := re.fullmatch(r"([a-z]{2,3})([-_]\w+)*", language.lower())):
        raise ValueError(f"{language!r} is not a language code such as en, de or zh")
    return _ALIASES.get(tag[1], tag[1])


def choose_language(
    chances: Mapping[str, float], allowed: Sequence[str], usual: str | None, seconds: float
) -> str:
    """A word or two sounds like many languages, so only a long and plain turn changes the usual one."""
    chances = {code: chances.get(code, 0) for code in allowed} or chances
    best = max(chances, key=chances.__getitem__)
    plain = seconds >= _PLAIN_S and chances[best] >= _PLAIN_CHANCE * sum(chances.values())
    return usual if usual and usual in chances and not plain else best
