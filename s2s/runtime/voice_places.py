"""Sharing out the utterances that a voice can have under way, so that a call's reply always finds a place."""

from typing import NamedTuple

from s2s.contracts import Bounded, TTSHandler

_MOST_SPARE = 8
_SPARE_SHARE = 5


class VoicePlaces(NamedTuple):
    calls: int | None
    """`None` if the voice states no bound."""
    spare: int
    """For speech requests, and as many again for spoken asides."""


def voice_places(tts: TTSHandler) -> VoicePlaces:
    """The voice must be loaded."""
    if not isinstance(tts, Bounded):
        return VoicePlaces(None, _MOST_SPARE)
    spare = max(1, min(_MOST_SPARE, tts.capacity // _SPARE_SHARE))
    return VoicePlaces(max(1, tts.capacity - 2 * spare), spare)
