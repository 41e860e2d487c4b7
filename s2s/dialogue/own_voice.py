"""Recognising the agent's own words when they come back through the microphone."""

from s2s.contracts import Transcript
from s2s.dialogue.language import split_words


def is_own_voice(heard: Transcript, said: str) -> bool:
    """`said` is the reply as far as it has been played."""
    ours, words = set(split_words(said)), split_words(heard.text)
    return sum(word not in ours for word in words) * 2 < len(words)
