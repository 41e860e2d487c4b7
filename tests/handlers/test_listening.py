"""Silero, Smart Turn and the features that they and Whisper read."""

from pathlib import Path
from zipfile import ZipFile

import huggingface_hub
import numpy as np
import pytest
from faster_whisper.feature_extractor import FeatureExtractor

from s2s import hub
from s2s.contracts import VAD_FRAME, S2SError
from s2s_handlers import smart_turn
from s2s_handlers.mel import log_mel


def frames(audio):
    return audio[: len(audio) // VAD_FRAME * VAD_FRAME].reshape(-1, VAD_FRAME)


def room(seconds):
    return np.random.default_rng(0).normal(0, 0.003, int(seconds * 16_000)).astype(np.float32)


def test_interleaved_sessions_do_not_touch_each_other(vad, speech):
    voice = frames(speech("How are you today?"))
    alone = list(map(vad.detector(), voice))
    first, second = vad.detector(), vad.detector()
    together, noise = zip(
        *[(first(a), second(b)) for a, b in zip(voice, frames(room(5)), strict=False)], strict=True
    )
    assert list(together) == alone
    assert np.median(alone) > 0.9 > 0.3 > max(noise)


def test_a_phrase_is_heard_as_well_after_ten_minutes(vad, speech):
    period, phrase = room(20), speech("How are you today?")
    period[-len(phrase) :] += phrase
    detect = vad.detector()
    heard = [sum(detect(frame) > 0.5 for frame in frames(period)) for _ in range(30)]
    assert min(heard) >= heard[0] - 3 > 15


@pytest.mark.parametrize("bands", [80, 128])
def test_the_features_are_whispers(speech, bands):
    audio = speech("How are you today?")
    reference = FeatureExtractor(bands)(np.pad(audio, (0, 64_000 - len(audio))), padding=0)
    np.testing.assert_allclose(log_mel(audio, 400, bands)[0], reference, atol=1e-3)


def test_whole_questions_sound_more_finished_than_their_starts(turn, speech):
    questions = [
        "What is the capital of France?",
        "How do I get to the station?",
        "Where did you put my keys?",
    ]
    wholes = [turn.finished(speech(text)) for text in questions]
    starts = [turn.finished(speech(text)[: int(0.45 * len(speech(text)))]) for text in questions]
    assert np.mean(wholes) > max(np.mean(starts), 0.5)


def test_smart_turn_takes_audio_of_any_length(turn):
    assert all(0 <= turn.finished(room(seconds)) <= 1 for seconds in (0, 0.01, 20))


@pytest.mark.parametrize("genuine", [True, False])
def test_without_the_hub_smart_turn_comes_from_its_wheel(turn, tmp_path, monkeypatch, genuine):
    model, fetches = turn._file().read_bytes() if genuine else b"something else", []

    def unreachable(name, patterns):
        fetches.append(name)
        raise S2SError("The hub cannot be reached.")

    def pip(*arguments, failure):
        with ZipFile(Path(arguments[arguments.index("--dest") + 1], "pipecat_ai.whl"), "w") as wheel:
            wheel.writestr(f"pipecat/{smart_turn._IN_PACKAGE}", model)

    monkeypatch.setattr(huggingface_hub.constants, "HF_HOME", str(tmp_path))
    monkeypatch.setattr(hub, "packaged", lambda *_: None)
    monkeypatch.setattr(hub, "fetch", unreachable)
    monkeypatch.setattr(hub, "run_module", pip)
    handler = smart_turn.SmartTurnHandler()
    if genuine:
        handler.download()
        handler.load()
        assert len(fetches) == 1
    else:
        with pytest.raises(S2SError, match="not the published one"):
            handler.download()
