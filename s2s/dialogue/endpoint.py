"""How sure we are that a pause is the end of the turn."""

import tomllib
from importlib.resources import files
from typing import Literal

import regex

from s2s.contracts import Transcript

Verdict = Literal["finished", "unsure", "unfinished"]

SOUNDS_UNFINISHED = 0.5
_WORDS = {
    language: {kind: frozenset(words.split()) for kind, words in lists.items()}
    for language, lists in tomllib.loads(
        files(__package__).joinpath("languages.toml").read_text("utf-8")
    ).items()
}
_WORD = regex.compile(r"\d+|\p{L}[\p{L}\p{M}']*")
_TRAILS_OFF = regex.compile(r"(?:\.\.|[…,;:，、،\p{Pd}])$")
_FULL_STOP = regex.compile(r"""\p{Sentence_Terminal}["'\p{Pe}\p{Pf}]*$""")
_DICTATED = 3
"""Digits in a row that suggest a number being read out."""


def judge(transcript: Transcript, sound: float | None) -> Verdict:
    """`sound` is the turn model's chance that the turn is over, if there is one."""
    verdict = _judge_words(transcript)
    return "unsure" if verdict == "finished" and sound is not None and sound < SOUNDS_UNFINISHED else verdict


def _judge_words(transcript: Transcript) -> Verdict:
    text = transcript.text.strip().lower().replace("’", "'")
    words = _WORD.findall(text)
    if not words:
        return "unsure"
    known = _WORDS.get(transcript.language, {})
    if _TRAILS_OFF.search(text) or words[-1] in known.get("dangling", ()):
        return "unfinished"
    if words[-1] in known.get("stranded", ()):
        return "unsure" if text.endswith("?") else "unfinished"
    if _trailing_digits(words, known.get("numbers", frozenset())) >= _DICTATED:
        return "unfinished"
    return "finished" if _FULL_STOP.search(text) else "unsure"


def _trailing_digits(words: list[str], numbers: frozenset[str]) -> int:
    digits = 0
    for word in reversed(words):
        if not word.isdigit() and word not in numbers:
            break
        digits += len(word) if word.isdigit() else 1
    return digits
