"""The real package on small random weights. scripts/check_voxtream runs these in VoXtream's environment."""

from contextlib import closing

import numpy as np
import pytest
import torch

from s2s.audio.files import write_audio
from s2s.contracts import NamedVoice, S2SError, SpeechRequest
from s2s_handlers.openai_tts import OpenAITTSArguments, OpenAITTSHandler
from s2s_handlers.voxtream import VoxtreamTTSHandler
from s2s_handlers.voxtream.reader import _Stream
from scripts.voxtream.small_model import served, write_checkpoint
from tests.handlers.tts_contract import TEXT, Recording, TTSContract, assert_same

SENTENCE = "Hello, it is noon."


@pytest.fixture(scope="module")
def arguments(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("voxtream"))


@pytest.fixture(scope="module")
def handler(arguments):
    with closing(VoxtreamTTSHandler(arguments)) as handler:
        handler.load()
        yield handler


def own_speech(handler, words):
    """What the package says when it is called as its makers show."""
    torch.manual_seed(handler.arguments.seed)
    frames = handler._model.generator.generate_stream(handler._references["low"], iter(words))
    return np.concatenate([sound for sound, _ in frames]).clip(-1, 1)


def assert_same_speech(audio, own):
    """Only leading silence may be missing."""
    assert np.abs(own[: len(own) - len(audio)]).max(initial=0) < 0.01
    assert_same(audio, own[-len(audio) :])


def drained(reader):
    sounds = [np.zeros(0, np.float32)]
    while reader.has_more(hurry=True):
        sounds.append(reader.read()[0])
    return np.concatenate(sounds)


class TestContract(TTSContract):
    @pytest.fixture(scope="class")
    @staticmethod
    def whole(handler):
        return Recording(handler, TEXT).ended().audio


def test_it_is_the_packages_own_sound(handler):
    recording = Recording(handler, SENTENCE).ended()
    assert_same_speech(recording.audio, own_speech(handler, SENTENCE.split()))
    assert recording.chunks[-1].spoken == len(SENTENCE)


def test_one_word_is_enough_to_start(handler):
    recording = Recording(handler, "Tomorrow ", finish=False).begun()
    recording.utterance.cancel()
    assert recording.ended().chunks[-1].spoken <= len("Tomorrow")


def test_the_voice_the_words_and_the_speed_all_count(handler):
    usual = Recording(handler, "Yes.").ended().audio
    for other in (Recording(handler, "Yes.", voice="high"), Recording(handler, "Bad.")):
        assert len(other.ended().audio) != len(usual) or np.abs(other.audio - usual).max() > 0.01
    assert len(Recording(handler, "Yes.", speed=2).ended().audio) < 0.7 * len(usual)


def test_a_stream_that_loses_the_model_while_it_waits_for_words_goes_on_from_the_same_sample(handler):
    def read(interrupted):
        reader, sounds = handler.reader("low", SpeechRequest()), []
        for word in SENTENCE.split():
            reader.write(f"{word} ")
            sounds.append(drained(reader))
            if interrupted and word == "it":
                Recording(handler, "No.", voice="high").ended()
        return np.concatenate(sounds)

    assert_same(read(interrupted=True), read(interrupted=False))


def test_a_model_that_wants_more_words_than_it_was_given_is_not_left_polling(handler):
    stream = _Stream(handler._model, handler._references["low"], 1, 0)
    stream.add("A", 1)
    assert not len(stream.step()[0])
    assert not stream.ready
    stream.add("morning", 9)
    assert stream.ready
    assert len(stream.step()[0]) == 1920


def test_odd_text_is_spoken_or_passed_over(handler):
    text = "- … a\0b \ud800 --version 🎉 & (é) !?"
    assert Recording(handler, text).ended().chunks
    assert not Recording(handler, "… - 🎉").ended().chunks


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        ("—and", "and"),
        ("...so", "so"),
        ("yes;no", "yes no"),
        ("--help", "help"),
        ("(“yes”)", "yes"),
        ("9" * 40, "nine " * 40),
    ],
)
def test_no_word_is_lost_to_the_marks_around_it(handler, written, plain):
    model = handler._model
    assert model.phones(model.spelled_out(written)) == model.phones(plain.strip()) > 0


def test_a_bad_recording_is_refused_with_the_reason(arguments, tmp_path):
    write_audio(tmp_path / "quiet.wav", np.zeros(72_000, np.float32), 24_000)
    voices = {"quiet": NamedVoice(recording=tmp_path / "quiet.wav")}
    with pytest.raises(S2SError, match="is silent"):
        VoxtreamTTSHandler(arguments.model_copy(update={"voices": voices})).load()


class TestThroughTheRemoteRoute:
    @pytest.fixture(scope="class")
    @staticmethod
    def remote(arguments):
        with served(arguments) as url, closing(OpenAITTSHandler(OpenAITTSArguments(base_url=url))) as remote:
            remote.load()
            yield remote

    def test_audio_starts_before_the_text_has_ended(self, remote):
        recording = Recording(remote, "Tomorrow ", finish=False).begun()
        recording.utterance.write("at noon.")
        recording.utterance.finish()
        assert recording.ended().chunks[-1].spoken == len("Tomorrow at noon.")

    def test_it_is_the_packages_own_sound_also_after_a_cancel(self, remote, handler):
        Recording(remote, "Tomorrow at no", finish=False, voice="high").begun().utterance.cancel()
        assert_same_speech(Recording(remote, SENTENCE).ended().audio, own_speech(handler, SENTENCE.split()))

    def test_its_voices_and_its_language_are_known_afar(self, remote):
        assert remote.voices == ["low", "high"]
        with pytest.raises(S2SError, match="low speaks en"):
            Recording(remote, language="de").ended()
