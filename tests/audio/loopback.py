"""Plays a tone through a real `LocalAudioStreamer`, then one that is interrupted, and prints what came back.

Given a file of speech, it plays that with the canceller on, and prints what share passed for a user's.
It is a process of its own because PortAudio reads its environment once.
"""

import json
import sys
import time

import numpy as np

from s2s import LocalAudioStreamer


def play(streamer, seconds):
    streamer.play((0.5 * np.sin(2 * np.pi * 440 * np.arange(seconds * 22_050) / 22_050)).astype(np.float32))
    streamer.flush()


def seconds_of_tone(heard):
    """Waits for the tone to end, and takes it out of `heard`."""
    while True:
        time.sleep(0.1)
        samples = np.concatenate([np.zeros(0), *heard])
        loud = samples[: len(samples) // 160 * 160].reshape(-1, 160).std(axis=1) > 0.1
        if loud.any() and not loud[-30:].any():
            heard.clear()
            return loud.sum() / 100, np.abs(np.fft.rfft(samples)).argmax() * 16_000 / len(samples)


def share_let_through(reply):
    heard, failures = [], []
    streamer = LocalAudioStreamer()
    streamer.start(lambda samples, echo=False: heard.append(samples * (not echo)), failures.append, 16_000)
    while len(heard) < 20:
        time.sleep(0.01)
    streamer.play(reply)
    streamer.flush()
    while streamer.position < len(reply) / 16_000 - 0.01:
        time.sleep(0.05)
    streamer.close()
    assert not failures and sum(map(len, heard)) > len(reply) / 2
    return np.square(np.concatenate(heard)).sum() / np.square(reply).sum()


def main():
    heard, failures = [], []
    streamer = LocalAudioStreamer(blocksize=256, sample_rate=24_000, echo_cancellation=False)
    streamer.start(lambda samples, echo=False: heard.append(samples), failures.append, 22_050)
    while len(heard) < 20:
        time.sleep(0.01)
    play(streamer, 1)
    whole, pitch = seconds_of_tone(heard)
    position = streamer.position
    play(streamer, 30)
    while streamer.position < 1.3:
        time.sleep(0.01)
    dropped = streamer.silence()
    interrupted, _ = seconds_of_tone(heard)
    streamer.close()
    assert not failures
    figures = {"whole": whole, "pitch": pitch, "position": position, "underruns": streamer.underruns}
    print(json.dumps(figures | {"dropped": dropped, "interrupted": interrupted}))


if __name__ == "__main__":
    if sys.argv[1:]:
        print(share_let_through(np.load(sys.argv[1])))
    else:
        main()
