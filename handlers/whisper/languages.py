"""Which language to transcribe in."""

import re
from collections.abc import Mapping, Sequence

_PLAIN_S = 2.0
_PLAIN_CHANCE = 0.8
_CODES = """
    af am ar as az ba be bg bn bo br bs ca cs cy da de el en es et eu fa fi fo fr gl gu ha haw he hi hr
    ht hu hy id is it ja jw ka kk km kn ko la lb ln lo lt lv mg mi mk ml mn mr ms mt my ne nl nn no oc
    pa pl ps pt ro ru sa sd si sk sl sn so sq sr su sv sw ta te tg th tk tl tr tt uk ur uz vi yi yo yue
    zh
"""
_ALIASES = {"nb": "no", "jv": "jw", "fil": "tl"}


def language_code(language: str) -> str:
    """Whisper's code for a tag such as `en` or `pt-BR`."""
    code = re.split("[-_]", language.lower())[0]
    if (code := _ALIASES.get(code, code)) not in _CODES.split():
        raise ValueError(
            f"{language!r} is not the code of a language that Whisper knows, such as en, de or zh"
        )
    return code


def choose_language(
    chances: Mapping[str, float], allowed: Sequence[str], usual: str | None, seconds: float
) -> str:
    """A word or two sounds like many languages, so only a long and plain turn changes the usual one."""
    chances = {code: chances.get(code, 0) for code in allowed} or chances
    best = max(chances, key=chances.__getitem__)
    plain = seconds >= _PLAIN_S and chances[best] >= _PLAIN_CHANCE * sum(chances.values())
    return usual if usual and usual in chances and not plain else best
