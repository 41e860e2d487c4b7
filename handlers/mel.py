"""Whisper's view of sound, which Smart Turn shares."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from s2s.contracts import LISTENING_RATE, Audio

HOP = 160
_FFT = 400
_TAPER = np.hanning(_FFT + 1)[:-1].astype(np.float32)


def log_mel(audio: Audio, frames: int, bands: int = 80) -> NDArray[np.float32]:
    """The features, shaped (1, bands, frames), of the audio followed by silence.

    faster-whisper's own extractor also transforms the silence, and wakes BLAS threads that then spin.
    """
    padded = np.pad(np.pad(audio, (0, _FFT)), (_FFT // 2, 0), mode="reflect")
    spectrum = np.fft.rfft(sliding_window_view(padded, _FFT)[::HOP][:frames] * _TAPER)
    power = np.ascontiguousarray((spectrum.real**2 + spectrum.imag**2).T)
    bins, weights, band_starts = _filters(bands)
    mel = np.zeros((bands, frames), np.float32)
    mel[:, : power.shape[1]] = np.add.reduceat(power[bins] * weights, band_starts)
    level = np.log10(np.maximum(mel, 1e-10))
    features: NDArray[np.float32] = (np.maximum(level, level.max() - 8) + 4) / 4
    return features[None]


@cache
def _filters(bands: int) -> tuple[NDArray[np.intp], NDArray[np.float32], NDArray[np.intp]]:
    """The filter bank without its zeros: each weight's bin, the weights, and where each band starts."""
    # Slaney's scale: 15 even steps to 1 kHz, then 27 steps to each factor of 6.4. Triangles of equal area.
    mels = np.linspace(0, 15 + 27 * np.log(LISTENING_RATE / 2000) / np.log(6.4), bands + 2)[:, None]
    hertz = np.where(mels < 15, mels * 1000 / 15, 1000 * 6.4 ** ((mels - 15) / 27))
    low, centre, high = hertz[:-2], hertz[1:-1], hertz[2:]
    frequencies = np.fft.rfftfreq(_FFT, 1 / LISTENING_RATE)
    triangles = np.minimum((frequencies - low) / (centre - low), (high - frequencies) / (high - centre))
    bank = (np.maximum(triangles, 0) * 2 / (high - low)).astype(np.float32)
    rows, bins = np.nonzero(bank)
    return bins, bank[rows, bins, None], np.searchsorted(rows, np.arange(bands))
