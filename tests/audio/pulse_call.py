"""The same conversation as `Call`, in real time, through the real pipeline and PortAudio.

The process must be in the environment of `null_devices` before PortAudio starts.
"""

import subprocess
import threading
import time
from types import SimpleNamespace

import numpy as np

from s2s import LocalAudioStreamer, SpeechToSpeechPipeline
from s2s.audio.pcm import from_pcm16, to_pcm16
from s2s.config import load_settings
from s2s.contracts import LISTENING_RATE as RATE
from s2s.dialogue.settings import Options
from tests.audio.call import SETTLE_SECONDS, Outcome, as_chunks
from tests.audio.room import BLOCK
from tests.fakes import FakeLLM, FakeTTS, Lent

_RAW = ["--raw", "--format=s16le", f"--rate={RATE}", "--channels=1", "--latency-msec=10"]
_QUIET_BLOCKS = 15


class PulseCall:
    def __init__(self, room, vad, stt, cancel_echo=True):
        self.room, self._outcome, self._played = room, Outcome(), []
        self._user, self._start = np.zeros(0, "f4"), None
        tts = FakeTTS(sample_rate=RATE)
        tts.speak = self._speak
        self._pipeline = SpeechToSpeechPipeline(
            vad_handler=Lent(vad),
            stt_handler=Lent(stt),
            llm_handler=FakeLLM(lambda _messages: self._reply[0]),
            tts_handler=tts,
            audio_streamer=LocalAudioStreamer(echo_cancellation=cancel_echo),
            options=Options(create_reply=False, listen_only=True),
            settings=load_settings(None, ["turn.backend=none"]),
            on_event=lambda event: self._outcome.note(event),
        )
        self._ear = subprocess.Popen(["parec", "--device=speaker.monitor", *_RAW], stdout=subprocess.PIPE)
        self._mouth = subprocess.Popen(["pacat", "--device=room", *_RAW], stdin=subprocess.PIPE, bufsize=0)
        self._threads = [threading.Thread(target=run) for run in (self._pipeline.run, self._be_the_room)]
        for thread in self._threads:
            thread.start()
        self._wait(lambda: len(self._played) > 100)

    def reply(self, text, speech, user=(), at=0.0):
        hiss = np.random.default_rng(0).normal(0, 3e-4, len(speech))  # so that only a stop is silent
        self._reply, self._outcome = (text, speech + hiss.astype("f4")), Outcome()
        self._user, self._start = np.pad(np.asarray(user, "f4"), (round(at * RATE), 0)), None
        self._pipeline.send_text("Tell me.")
        self._wait(lambda: self._start is not None and not len(self._user))
        settle = round((SETTLE_SECONDS + (1.5 if len(user) else 0)) * RATE / BLOCK)
        spoke = len(self._played)
        self._wait(lambda: len(self._played) > spoke + settle and not any(self._played[-settle:]))
        if self._outcome.paused or self._outcome.stopped:
            played = self._played[self._start :]
            quiet = next(block for block in range(len(played)) if not any(played[block:][:_QUIET_BLOCKS]))
            self._outcome.quiet_after = quiet * BLOCK / RATE - at
        return self._outcome

    def close(self):
        self._pipeline.stop()
        self._ear.terminate()
        for thread in self._threads:
            thread.join()
        self._mouth.terminate()
        for process in (self._ear, self._mouth):
            process.communicate()

    def _wait(self, condition):
        while not condition():
            assert all(thread.is_alive() for thread in self._threads)
            time.sleep(0.05)

    def _speak(self, _request, listener):
        def finish():
            for chunk in as_chunks(*self._reply):
                listener(chunk)

        return SimpleNamespace(
            finish=finish, **dict.fromkeys(("write", "release", "cancel"), lambda *_: None)
        )

    def _be_the_room(self):
        while len(data := self._ear.stdout.read(2 * BLOCK)) == 2 * BLOCK:
            heard = self.room.echo(played := from_pcm16(data))
            if self._start is None and played.any():
                self._start = len(self._played)
            if self._start is not None:
                user, self._user = self._user[:BLOCK], self._user[BLOCK:]
                heard[: len(user)] += user
            self._played.append(played.any())
            self._mouth.stdin.write(to_pcm16(heard))
