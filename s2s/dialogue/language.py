"""Looking words up in `languages.toml`."""

import tomllib
from functools import cache
from importlib.resources import files

import regex

from s2s.contracts import Transcript

EVERY_LANGUAGE = "any"
QUESTION_MARK = regex.compile(r"[?？؟\N{GREEK QUESTION MARK}፧]")

_LANGUAGES = tomllib.loads(files(__package__).joinpath("languages.toml").read_text("utf-8"))
_WORD = regex.compile(r"\d+|\p{L}[\p{L}\p{M}']*")
_DRAWN_OUT = regex.compile(r"(.)\1+")


def split_words(text: str) -> list[str]:
    return _WORD.findall(text.lower().replace("’", "'"))


def listed(language: str, kind: str) -> frozenset[str]:
    """Empty for a language or a kind that has no list."""
    return _listed(language if language in _LANGUAGES else EVERY_LANGUAGE, kind)


def is_nod(words: Transcript, whole: bool) -> bool:
    """Whether they only show that the user is listening or, unless they are `whole`, may yet."""
    nods = _nods(words.language if words.language in _LANGUAGES else EVERY_LANGUAGE)
    return nods.fullmatch(_plain(words.text), partial=not whole) is not None


@cache
def _listed(language: str, kind: str) -> frozenset[str]:
    return frozenset(_LANGUAGES[language].get(kind, "").split())


@cache
def _nods(language: str) -> regex.Pattern[str]:
    lists = (_LANGUAGES[name].get("nods", "") for name in (EVERY_LANGUAGE, language))
    phrases = {_plain(phrase) for phrases in lists for phrase in phrases.split(",")} - {""}
    return regex.compile(rf"(?:{'|'.join(map(regex.escape, phrases))}){{1,8}}")


def _plain(text: str) -> str:
    """Spells "Mmm-hmm!" and "mm hm" alike."""
    return "".join(_DRAWN_OUT.sub(r"\1", word) + " " for word in split_words(text))
