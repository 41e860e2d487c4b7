"""Telling the user's words from the agent's own, in a sound that may be nothing but echo."""

from difflib import get_close_matches

from s2s.contracts import Transcript
from s2s.dialogue.language import EVERY_LANGUAGE, listed, split_words

NEW_WORDS = 6
"""From a canceller's scraps an STT makes up a few words ("Thank you"), but seldom this many."""
NEW_SHARE = 0.6
ALIKE = 0.75


def is_own_voice(heard: Transcript, said: str) -> bool:
    """Unless it holds a word such as "stop" or a whole sentence that we have not `said`, even roughly."""
    ours, words = set(split_words(said)), split_words(heard.text)
    new = [word for word in words if word not in ours]
    if (listed(heard.language, "halts") | listed(EVERY_LANGUAGE, "halts")).intersection(new):
        return False
    return sum(not get_close_matches(word, ours, 1, ALIKE) for word in new) < max(
        NEW_WORDS, NEW_SHARE * len(words)
    )
