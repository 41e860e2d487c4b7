"""How long a pause must last to end the turn.

The words and the sound each give a doubt that the user has finished, and the doubts add up:
none waits `finished_silence`, one waits `unsure_silence`, and two wait `unfinished_silence`.
"""

from itertools import pairwise, takewhile

import numpy as np
import regex

from s2s.contracts import Transcript
from s2s.dialogue.language import QUESTION_MARK, listed, split_words
from s2s.dialogue.settings import TurnTakingArguments

FINISHED, UNMARKED, UNSURE, DICTATING, UNFINISHED = 0.0, 0.5, 1.0, 1.5, 2.0
MELODY = {0.02: DICTATING, 0.08: UNSURE, 0.25: UNSURE, 0.85: FINISHED}
"""From the turn model's chance that a turn is over to a doubt."""
INVENTED, HEARD = 0.35, 0.6
FEWEST_TO_INVENT = 4
"""A shorter turn has too little context for its last word's chance to mean anything."""
DICTATED = 3
"""Digits or letters in a row that suggest that something is being read out."""

_TRAILS_OFF = regex.compile(r"(?:\.\.|[…,;:，、،\p{Pd}])$")
_LETTER = regex.compile(r"\p{Cased}")
_TIME_OR_PRICE = regex.compile(r"(?:\d[:.,]\d\d|\p{Sc}[\d,.]+|[ap]\.m)\W*$")
_HALF_AN_EMAIL = regex.compile(r"@[\w-]*\W*$")
_WHOLE_EMAIL = regex.compile(r"\w\.(?:com|org|net|edu|gov|\p{Ll}{2})\W*$")
_PARTICULARS = regex.compile(r"\d|\w\.\w|\s\p{Lu}\p{L}")
_QUESTION = regex.compile(rf"(?<=^|\p{{Sentence_Terminal}})\P{{Sentence_Terminal}}*+{QUESTION_MARK.pattern}")
_FULL_STOP = regex.compile(r"""\p{Sentence_Terminal}["'\p{Pe}\p{Pf}]*$""")


def patience(doubt: float, settings: TurnTakingArguments) -> float:
    """Seconds of silence that end the turn."""
    silences = settings.finished_silence, settings.unsure_silence, settings.unfinished_silence
    return float(np.interp(doubt, (FINISHED, UNSURE, UNFINISHED), silences))


def doubt_from_sound(transcript: Transcript, finished: float) -> float:
    """`finished` is the turn model's chance that the turn is over. Whisper's last word can overrule it."""
    last_word = transcript.last_word if len(transcript.text.split()) >= FEWEST_TO_INVENT else 1
    melody = np.interp(finished, list(MELODY), list(MELODY.values()))
    return float(max(melody, np.interp(last_word, (INVENTED, HEARD), (UNSURE, FINISHED))))


def doubt_from_words(transcript: Transcript, asked: str = "") -> float:
    """`asked` is what the agent said last."""
    text, language = transcript.text.strip(), transcript.language
    words = split_words(text)
    if not words:
        return UNMARKED
    if _TRAILS_OFF.search(text) or words[-1] in listed(language, "dangling"):
        return UNFINISHED
    if _is_dictating(text, words, language, asked):
        return DICTATING
    open_question = text.endswith("?") and not listed(language, "asking").isdisjoint(words)
    if listed(language, "stranded") & {words[-1], "_".join(words[-2:])} and not open_question:
        return UNSURE
    if _spelled_out(words, language) >= DICTATED and not _TIME_OR_PRICE.search(text):
        return UNSURE
    return FINISHED if _FULL_STOP.search(text) else UNMARKED


def _is_dictating(text: str, words: list[str], language: str, asked: str) -> bool:
    """Whether the user has begun to give a number or an address."""
    if _WHOLE_EMAIL.search(text) or QUESTION_MARK.match(text[-1]):
        return False
    subjects, run = listed(language, "dictated"), _spelled_out(words, language)
    if _HALF_AN_EMAIL.search(text) or (run >= DICTATED and not subjects.isdisjoint(words)):
        return True
    announced = any(word in subjects and after in listed(language, "is") for word, after in pairwise(words))
    requested = not subjects.isdisjoint(split_words(" ".join(_QUESTION.findall(asked))))
    return (announced or requested) and bool(run or _PARTICULARS.search(text))


def _spelled_out(words: list[str], language: str) -> int:
    """How many digits and single letters come last."""
    numbers = listed(language, "numbers")
    run = takewhile(
        lambda word: word.isdigit() or word in numbers or _LETTER.fullmatch(word), reversed(words)
    )
    return sum(len(word) if word.isdigit() else 1 for word in run)
