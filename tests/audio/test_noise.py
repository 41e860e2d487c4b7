import numpy as np
import pytest

from s2s.audio.noise import NoiseReducer
from s2s.dialogue.commands import CommitAudio, Configure
from s2s.dialogue.events import Transcribed
from s2s.dialogue.settings import Options
from s2s.runtime.runtime import Runtime
from tests.fakes import FakeSTT, Listener, fake_handlers

HISS = np.random.default_rng(0).normal(0, 0.01, 48_123).astype(np.float32)


def test_speech_keeps_its_place_and_length(speech):
    said, reducer = np.pad(speech("The weather is lovely today."), (8000, 0)), NoiseReducer("far_field")
    for _ in range(2):
        cleaned = np.concatenate([*map(reducer.push, np.array_split(said, 333)), reducer.flush()])
        assert len(cleaned) == len(said)
        assert np.correlate(cleaned, said[200:-200]).argmax() == 200


@pytest.mark.parametrize(("kind", "db"), [(None, 0), ("near_field", -6), ("far_field", -12)])
def test_a_session_follows_its_setting(kind, db):
    heard, stt, listener = [], FakeSTT(), Listener()
    stt.transcribe = lambda audio, *_: heard.append(audio) or FakeSTT().transcribe(audio)
    with Runtime(fake_handlers(stt=stt)) as runtime:
        session = runtime.open(listener, Options(turn_detection="manual", noise_reduction="near_field"))
        session.hear(HISS[:1000])
        session.send(Configure(Options(turn_detection="manual", noise_reduction=kind)))
        session.hear(HISS[1000:])
        session.send(CommitAudio())
        listener.next(Transcribed)
    assert len(heard[-1]) == len(HISS)
    assert 20 * np.log10(heard[-1][-16_000:-500].std() / 0.01) == pytest.approx(db, abs=2)
