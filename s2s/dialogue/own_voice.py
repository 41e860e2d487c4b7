"""Telling the user's words from the agent's own, in a sound that may be nothing but echo."""

from difflib import get_close_matches
from functools import lru_cache
from itertools import dropwhile

from s2s.contracts import Transcript
from s2s.dialogue.language import EVERY_LANGUAGE, listed, split_words

NEW_WORDS = 6
"""From a canceller's scraps an STT makes up a few words ("Thank you"), but seldom this many."""
WARY_NEW_WORDS = 2
NEW_SHARE = 0.6
ALIKE = 0.75


@lru_cache(maxsize=64)  # it is asked on every frame, and its arguments change with each word
def is_own_voice(heard: Transcript, said: str, wary: bool = False) -> bool:
    """Unless it holds a word such as "stop" or a whole sentence that we have not `said`, even roughly.

    While a tool call could still be taken back we are `wary`, and a few new words will do.
    """
    ours, words = set(split_words(said)), split_words(heard.text)
    new = [word for word in words if word not in ours]
    if (listed(heard.language, "halts") | listed(EVERY_LANGUAGE, "halts")).intersection(new):
        return False
    unlike = sum(not get_close_matches(word, ours, 1, ALIKE) for word in new)
    return unlike < (WARY_NEW_WORDS if wary else max(NEW_WORDS, NEW_SHARE * len(words)))


def after_own_words(heard: Transcript, said: str) -> Transcript:
    """What follows the echo with which a sound began."""
    ours = set(split_words(said))
    rest = dropwhile(lambda word: ours.issuperset(split_words(word)), heard.text.split())
    return Transcript(" ".join(rest), heard.language)
