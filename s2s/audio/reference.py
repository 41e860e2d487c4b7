"""A recording of a voice, made fit to clone."""

import numpy as np
from numpy.typing import NDArray

from s2s.audio.files import read_audio
from s2s.contracts import Audio, NamedVoice, S2SError

_HOPS_A_SECOND = 50
_SILENCE = 10 ** (-60 / 20)
_SPEECH_RANGE = 10 ** (-30 / 20)
"""What is this far below the loud parts is a pause."""
_USUAL_LEVEL = 10 ** (-20 / 20)
_LEAST_SPEECH_SECONDS = 1.5
_PAUSE_HOPS = 7
_MARGIN_HOPS = 5
"""Kept around the speech, since words start and end softly."""
QUIET_END_SECONDS = 0.5


def read_reference(voice: NamedVoice, sample_rate: int, longest: float) -> Audio:
    """The speech in the voice's recording, of at most `longest` seconds, at an ordinary level.

    It ends in `QUIET_END_SECONDS` of silence: a model that is given a cut-off word starts by finishing it.
    """
    assert voice.recording
    samples, hop = read_audio(voice.recording, sample_rate), sample_rate // _HOPS_A_SECOND
    levels = samples[: len(samples) // hop * hop].reshape(-1, hop).std(1)
    if len(levels) and levels.max() < _SILENCE:
        raise S2SError(f"{voice.recording} is silent. Check the microphone, and record a few sentences.")
    loud = np.quantile(levels[levels >= _SILENCE], 0.9) if len(levels) else 0  # a click is not the measure
    speech = np.flatnonzero(levels >= max(loud * _SPEECH_RANGE, _SILENCE))
    if (seconds := len(speech) / _HOPS_A_SECOND) < _LEAST_SPEECH_SECONDS:
        raise S2SError(
            f"{voice.recording} is too short: it has {seconds:.1f} s of speech. Record 3 to {longest:g} s."
        )
    if (seconds := (speech[-1] - speech[0]) / _HOPS_A_SECOND) > longest:
        raise S2SError(
            f"{voice.recording} is too long: it has {seconds:.1f} s of speech. Keep {longest:g} s at most."
        )
    if voice.transcript is None and speech[-1] == len(levels) - 1:
        speech = _up_to_the_last_pause(speech)
    kept = samples[max(speech[0] - _MARGIN_HOPS, 0) * hop : (speech[-1] + 1 + _MARGIN_HOPS) * hop]
    kept = kept - kept.mean()
    kept *= min(_USUAL_LEVEL / loud, 0.99 / np.abs(kept).max())
    kept[-hop:] *= np.linspace(1, 0, hop)
    return np.pad(kept, (0, int(QUIET_END_SECONDS * sample_rate)))


def _up_to_the_last_pause(speech: NDArray[np.intp]) -> NDArray[np.intp]:
    """For a recording that stops in mid-word, unless too little would be left."""
    pauses = np.flatnonzero(np.diff(speech) > _PAUSE_HOPS)
    enough = len(pauses) and pauses[-1] >= _LEAST_SPEECH_SECONDS * _HOPS_A_SECOND
    return speech[: pauses[-1] + 1] if enough else speech
