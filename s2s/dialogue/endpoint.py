"""How long a pause must last to end the turn.

The words and the sound each give a doubt that the user has finished, and the doubts add up:
none waits `finished_silence`, one waits `unsure_silence`, and two wait `unfinished_silence`.
"""

import numpy as np
import regex

from s2s.contracts import Transcript
from s2s.dialogue.language import listed, split_words
from s2s.dialogue.settings import TurnTakingArguments

FINISHED, UNMARKED, UNSURE, UNFINISHED = 0.0, 0.5, 1.0, 2.0
SOUNDS_UNFINISHED, SOUNDS_FINISHED = 0.25, 0.85
INVENTED, HEARD = 0.35, 0.6
FEWEST_TO_INVENT = 4
"""A shorter turn has too little context for its last word's chance to mean anything."""
DICTATED = 3
"""Digits in a row that suggest a number being read out."""

_TRAILS_OFF = regex.compile(r"(?:\.\.|[…,;:，、،\p{Pd}])$")
_FULL_STOP = regex.compile(r"""\p{Sentence_Terminal}["'\p{Pe}\p{Pf}]*$""")


def patience(doubt: float, settings: TurnTakingArguments) -> float:
    """Seconds of silence that end the turn."""
    silences = settings.finished_silence, settings.unsure_silence, settings.unfinished_silence
    return float(np.interp(doubt, (FINISHED, UNSURE, UNFINISHED), silences))


def doubt_from_sound(transcript: Transcript, finished: float) -> float:
    """`finished` is the turn model's chance that the turn is over. Whisper's last word can overrule it."""
    last_word = transcript.last_word if len(transcript.text.split()) >= FEWEST_TO_INVENT else 1
    melody = np.interp(finished, (SOUNDS_UNFINISHED, SOUNDS_FINISHED), (UNSURE, FINISHED))
    return float(max(melody, np.interp(last_word, (INVENTED, HEARD), (UNSURE, FINISHED))))


def doubt_from_words(transcript: Transcript) -> float:
    text, language = transcript.text.strip(), transcript.language
    words = split_words(text)
    if not words:
        return UNMARKED
    if _TRAILS_OFF.search(text) or words[-1] in listed(language, "dangling"):
        return UNFINISHED
    open_question = text.endswith("?") and not listed(language, "asking").isdisjoint(words)
    if words[-1] in listed(language, "stranded") and not open_question:
        return UNSURE
    if _trailing_digits(words, listed(language, "numbers")) >= DICTATED:
        return UNSURE
    return FINISHED if _FULL_STOP.search(text) else UNMARKED


def _trailing_digits(words: list[str], numbers: frozenset[str]) -> int:
    digits = 0
    for word in reversed(words):
        if not word.isdigit() and word not in numbers:
            break
        digits += len(word) if word.isdigit() else 1
    return digits
