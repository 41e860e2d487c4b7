import ctypes
import re
from dataclasses import replace

import numpy as np
import pytest
from pydantic import ValidationError

from s2s import hub
from s2s.contracts import S2SError
from s2s_handlers.whisper import WhisperSTTArguments, WhisperSTTHandler
from s2s_handlers.whisper.ct2_model import load_cuda_libraries
from s2s_handlers.whisper.languages import choose_language
from s2s_handlers.whisper.model import Decoded

QUESTION = "What is the capital of France?"


def whisper(**settings):
    handler = WhisperSTTHandler(WhisperSTTArguments(device="cpu", **settings))
    handler.load()
    return handler


@pytest.fixture(scope="module", params=["auto", "ctranslate2"])
def detecting(request):
    return whisper(runtime=request.param, language="auto")


def noises():
    random = np.random.default_rng(0)
    pink = np.fft.irfft(np.fft.rfft(random.normal(size=32_000)) / np.sqrt(np.arange(1, 16_002)))
    tap = random.normal(0, 0.3, 8000) * np.exp(-np.arange(8000) / 150)
    return [np.zeros(0), np.zeros(32_000), pink / pink.std() * 10 ** (-45 / 20), np.tile(tap, 4)]


def cough(seed):
    """A burst of breath through a throat's resonances, and a weaker one after it."""
    random, hertz, time = (
        np.random.default_rng(seed),
        np.fft.rfftfreq(8000, 1 / 16_000),
        np.arange(8000) / 16_000,
    )
    throat = sum(gain / (1 + ((hertz - at) / 250) ** 2) for at, gain in ((450, 1), (1500, 0.5), (2600, 0.25)))
    breath = np.fft.irfft(np.fft.rfft(random.normal(size=8000)) * throat)
    sound = breath * (np.exp(-time / 0.08) + 0.4 * np.exp(-(((time - 0.25) / 0.04) ** 2)))
    return np.pad(sound / np.abs(sound).max() / 2, (6400, 1600)).astype(np.float32)


def test_a_cough_that_passes_for_speech_has_no_words(detecting, speech, monkeypatch):
    monkeypatch.setattr(detecting._vad, "hears_speech", lambda audio: True)
    monkeypatch.setattr("s2s_handlers.whisper.handler._imagined", lambda decoded: False)
    assert [detecting.transcribe(cough(seed), "en").text for seed in range(3)] == [""] * 3
    assert QUESTION in detecting.transcribe(np.concatenate([cough(0), speech(QUESTION)]), "en").text


def test_speech_is_transcribed(detecting, speech):
    transcript = detecting.transcribe(speech(QUESTION))
    assert (transcript.text, transcript.language) == (QUESTION, "en")


def test_noise_has_no_words_but_thanks_are_heard(detecting, speech):
    assert [detecting.transcribe(noise.astype(np.float32)).text for noise in noises()] == [""] * 4
    assert "thank you" in detecting.transcribe(speech("Thank you.")).text.lower()


@pytest.mark.parametrize("word", ["Okay.", "No.", "Hm."])
def test_a_short_word_keeps_the_usual_language(detecting, speech, word):
    assert detecting.transcribe(speech(word), usual="en").language == "en"


def test_a_long_plain_turn_changes_the_language(detecting, speech):
    audio = speech("I would rather speak English from now on, if that is all right with you.")
    assert detecting.transcribe(audio, usual="fr").language == "en"
    assert detecting.transcribe(audio[:16_000], language="de-AT").language == "de"


def test_only_allowed_languages_are_chosen():
    chances = {"nl": 0.7, "de": 0.25, "en": 0.05}
    assert choose_language(chances, [], None, seconds=1) == "nl"
    assert choose_language(chances, [], "en", seconds=5) == "en"
    assert choose_language(chances, ["en", "de"], "en", seconds=5) == "de"


def test_an_unknown_language_is_refused(stt, speech):
    with pytest.raises(ValidationError, match="such as en"):
        WhisperSTTArguments(language="elvish")
    with pytest.raises(S2SError, match="such as en"):
        stt.transcribe(speech(QUESTION), language="zz")


@pytest.fixture(scope="module")
def tiny():
    return whisper(model="openai/whisper-tiny")


@pytest.mark.parametrize("text", [QUESTION, "Good morning, everybody. The train is late again today."])
@pytest.mark.parametrize("size", ["stt", "tiny"])
def test_stored_silence_is_heard_like_the_full_window(request, speech, size, text):
    stt, audio = request.getfixturevalue(size), np.pad(speech(text), (3200, 0))
    model, prompt = stt._model, stt._prompt("en")
    quick, full = (model.decode(model.encode(audio, quick), prompt, 30) for quick in (True, False))
    said = [re.findall(r"\w+", stt._tokenizer.decode(each.tokens).lower()) for each in (quick, full)]
    assert said[0] == said[1]
    assert quick.confidence == pytest.approx(full.confidence, abs=0.15)


def test_a_plain_question_has_the_tokens_of_the_full_window(stt, speech):
    model, audio = stt._model, speech(QUESTION)
    quick, full = (model.decode(model.encode(audio, quick), stt._prompt("en"), 30) for quick in (True, False))
    assert quick.tokens == full.tokens
    assert quick.confidence == pytest.approx(full.confidence, abs=0.1)


def test_the_smallest_whisper_transcribes(tiny, speech):
    assert tiny.transcribe(speech(QUESTION)).text == QUESTION


def test_the_full_window_gives_the_stored_silence_no_weight(stt):
    encoded = stt._model.encode(np.zeros(16_000, np.float32), quick=False)
    assert np.exp(encoded["heard_log_counts0"]).sum(axis=-1) == pytest.approx(1500)


def test_the_last_word_of_a_whole_sentence_is_sure(stt, speech):
    assert 0.6 < stt.transcribe(speech(QUESTION)).last_word < 1


@pytest.mark.parametrize(
    ("quick", "full", "text"),
    [
        (" Turn it off. Turn it off.", " Turn it off.", "Turn it off."),
        (" No, no, no, no.", " No, no, no, no.", "No, no, no, no."),
        (" Go" + " on and" * 99, " Go" + " on and" * 99, "Go on and"),
        (" Turn it off.", " not decoded again", "Turn it off."),
    ],
)
def test_repetition_is_decoded_again_in_the_full_window(stt, speech, monkeypatch, quick, full, text):
    def decode(said, prompt, limit):
        return Decoded(stt._tokenizer.encode(said, add_special_tokens=False).ids[:limit], -0.1, 0)

    scripts = {True: quick, False: full}
    monkeypatch.setattr(stt._model, "encode", lambda audio, quick: scripts[quick])
    monkeypatch.setattr(stt._model, "decode", decode)
    assert stt.transcribe(speech(QUESTION)).text == text


def test_audio_longer_than_the_window_loses_nothing(words, speech):
    parts = [speech(text) for text in (QUESTION, "Good morning, everybody.", "The train is late.")]
    heard = words(np.concatenate([np.pad(part, (0, 13 * 16_000)) for part in parts]))
    assert all(word in heard for word in ("france", "morning", "late"))


def test_a_converted_folder_is_used_as_it_is(speech):
    folder = WhisperSTTHandler(WhisperSTTArguments(device="cpu", runtime="ctranslate2"))._folder()
    assert whisper(model=str(folder)).transcribe(speech(QUESTION)).text == QUESTION


def test_a_broken_folder_gets_one_line(tmp_path):
    (tmp_path / "model.bin").write_text("not a model")
    with pytest.raises(S2SError, match=r"^Cannot load the model .*$"):
        whisper(model=str(tmp_path))


def test_cublas_is_found_where_pip_put_it(tmp_path, monkeypatch):
    loaded = []

    def load(name, mode=0):
        if "/" not in name and not any(path.endswith(name) for path in loaded):
            raise OSError(name)
        loaded.append(name)

    monkeypatch.setattr(ctypes, "CDLL", load)
    monkeypatch.setattr(hub, "packaged", lambda package, file: None)
    with pytest.raises(S2SError, match="pip install nvidia-cublas-cu12"):
        load_cuda_libraries()
    monkeypatch.setattr(hub, "packaged", lambda package, file: tmp_path / package / file)
    load_cuda_libraries()
    assert str(tmp_path / "nvidia/cublas/lib/libcublas.so.12") in loaded


@pytest.mark.parametrize(("no_speech", "heard"), [(0.75, ""), (0.45, "yes")])
def test_a_confident_word_is_dropped_if_nobody_seems_to_have_spoken(
    stt, speech, monkeypatch, no_speech, heard
):
    decode = stt._model.decode
    monkeypatch.setattr(stt._model, "decode", lambda *given: replace(decode(*given), no_speech=no_speech))
    assert stt.transcribe(speech("Yes.")).text.lower().strip(".!") == heard


@pytest.mark.parametrize(
    "text", ["What is the capital of France?", "Paris is a large city.", "Five people came along."]
)
def test_a_word_on_the_first_sample_is_heard(speech, words, text):
    assert words(speech(text)).split()[0] == text.lower().split()[0]


@pytest.mark.parametrize(("caption", "word", "heard"), [(0.24, 0.07, False), (0.17, 0.16, True)])
def test_an_unsure_phrase_is_dropped_if_a_caption_is_far_likelier(
    stt, speech, monkeypatch, caption, word, heard
):
    tokens, opening = stt._tokenizer.encode(" All right.", add_special_tokens=False).ids, np.zeros(60_000)
    opening[[stt._caption_marks[0], tokens[0]]] = caption, word
    monkeypatch.setattr(stt._model, "decode", lambda *_: Decoded(tokens, -0.65, 0.69))
    monkeypatch.setattr(stt._model, "opening", lambda *_: opening)
    assert bool(stt.transcribe(speech("All right.")).text) == heard
