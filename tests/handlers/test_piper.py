from difflib import SequenceMatcher
from types import SimpleNamespace

import numpy as np
import pytest

from s2s.audio.speech import synthesise
from s2s.contracts import Busy, S2SError, SpeechEnd, SpeechRequest, Urgency
from s2s.machine import all_cores
from s2s_handlers.piper import PiperTTSArguments, PiperTTSHandler
from s2s_handlers.piper.passage import Passage
from s2s_handlers.piper.reader import PiperReader
from s2s_handlers.piper.voice import Voice
from tests.handlers.tts_contract import TEXT, Recording, TTSContract


class TestPiper(TTSContract):
    @pytest.fixture
    def handler(self, tts):
        return tts


def voice_of(tts):
    return tts._voices[tts.voices[0]]


def read_as_written(voice, deltas):
    """The worst case: every phrase is spoken the moment that it can be."""
    reader, sounds = PiperReader(voice, speed=1), []
    for delta in [*deltas, None]:
        reader.finish() if delta is None else reader.write(delta)
        while reader.has_more(hurry=True):
            sounds.append(reader.read()[0])
        reader.rehearse()
    return np.concatenate(sounds)


@pytest.mark.parametrize("start", ["", "The train leaves"])
def test_windows_join_into_the_sound_of_one_pass(tts, start):
    voice = voice_of(tts)
    opening = Passage(voice, 1, start, ahead="") if start else None
    passage = Passage(voice, 1, " at noon from the second platform, and stops at every village.", opening)
    whole, windows = voice.render(voice.latents(passage._priors, 0, len(passage._priors))), []
    while passage.frames_left:
        windows.append(passage.take(20).sound)
    joined = np.concatenate(windows)
    assert (joined - whole[-len(joined) :]).std() < 0.04 * whole.std()


def test_phrases_join_without_losing_or_repeating_a_word(tts, words):
    text = "We went to the museum on Sunday. The cap|ital of France is Paris. Of course, it is open."
    audio = read_as_written(voice_of(tts), text.replace(" ", "| ").split("|"))
    said = text.lower().translate(dict.fromkeys(map(ord, "|.,")))
    assert SequenceMatcher(None, said, words(audio, tts.sample_rate)).ratio() > 0.92


def longest_silence(audio, rate):
    hop = rate // 100
    levels = audio[: len(audio) // hop * hop].reshape(-1, hop).std(axis=1)
    return np.diff(np.flatnonzero(levels >= 10 ** (-45 / 20))).max() / 100


@pytest.mark.parametrize("cut", [" ", "|"])
def test_the_voice_pauses_at_punctuation_and_nowhere_else(tts, cut):
    def silence(text):
        deltas = text.replace(cut, "|" + cut).split("|")
        return longest_silence(read_as_written(voice_of(tts), deltas), tts.sample_rate)

    assert silence("Please tell me the capital of France. ") < 0.16  # left alone, it halts for 0.4 s
    assert silence("If it rains tomorrow morning, we will stay at home. ") > 0.16


def test_text_that_stops_after_a_phrase_is_given_its_ending(tts):
    audio = read_as_written(voice_of(tts), ["Yes we can", " "])
    assert audio[-200:].std() < 0.1 * audio.std()


def test_three_words_are_enough_and_two_are_not(tts):
    recording = Recording(tts, "We went to", finish=False)
    Recording(tts, TEXT).ended()
    assert not recording.items
    recording.utterance.write(" the")
    recording.begun().utterance.cancel()


def test_the_first_chunk_is_audible(tts):
    assert np.abs(Recording(tts, "Good morning.").ended().chunks[0].samples).max() >= 0.01


def test_progress_follows_the_words(tts, words):
    chunks = Recording(tts, TEXT).ended().chunks
    first = np.concatenate([chunk.samples for chunk in chunks if chunk.spoken <= TEXT.index(" Please")])
    assert words(first, tts.sample_rate).endswith("noon")


def test_a_newcomer_does_not_wait_for_a_long_speech(tts):
    long = Recording(tts, f"{TEXT} " * 200).begun()
    Recording(tts, "Hello.").ended()
    long.utterance.cancel()
    assert long.ended().chunks[-1].spoken < 100 * len(TEXT)


@pytest.fixture
def urgent_work(monkeypatch):
    """It is under way whenever the voice asks, but steps that have begun still get the cores."""
    cores = SimpleNamespace(claim=all_cores.claim, outranks=lambda urgency: urgency > Urgency.AWAITED)
    monkeypatch.setattr("s2s_handlers.stepped_tts.all_cores", cores)


def test_a_guess_gives_way_to_urgent_work_and_keeps_nobody_waiting(tts, urgent_work, monkeypatch):
    guess = Recording(tts, "This is a guess.", held=True)
    Recording(tts, "Yes.").ended()
    assert not guess.items
    monkeypatch.undo()
    guess.begun().utterance.cancel()


def test_background_speech_is_not_starved_by_urgent_work(tts, urgent_work):
    assert Recording(tts, TEXT, background=True).ended().chunks


def test_speed_shortens_the_speech(tts):
    usual, quick = (len(Recording(tts, TEXT, speed=speed).ended().audio) for speed in (1, 1.5))
    assert quick < 0.9 * usual


def test_odd_characters_stay_text(tts, words):
    audio = Recording(tts, "Good [[morning]]\x00 to \ud800 you.").ended().audio
    assert words(audio, tts.sample_rate) == "good morning to you"


def test_past_capacity_is_refused_until_there_is_room(tts):
    recordings = [Recording(tts, finish=False) for _ in range(tts.capacity)]
    with pytest.raises(Busy):
        Recording(tts, TEXT)
    for recording in recordings:
        recording.utterance.cancel()
        recording.ended()
    Recording(tts, "Hello.").ended()


def test_a_listener_that_fails_ends_only_its_own_utterance(tts):
    utterance = tts.speak(SpeechRequest(), lambda item: 1 / 0)
    utterance.write(TEXT)
    assert Recording(tts, TEXT).ended().chunks


def test_a_voice_file_speaks_in_chunks_of_the_set_size_until_closed(tts):
    handler = PiperTTSHandler(
        PiperTTSArguments(voice=str(tts._files[tts.voices[0]]), streaming_chunk_size=256)
    )
    handler.load()
    recording = Recording(handler, TEXT, finish=False).begun()
    handler.close()
    assert len(recording.chunks[0].samples) == 256
    assert isinstance(recording.items[-1], SpeechEnd)


@pytest.mark.parametrize("voice", ["alloy", "/absent/voice.onnx"])
def test_a_voice_that_cannot_be_had_gets_one_line(voice):
    with pytest.raises(S2SError, match=r"^Cannot get the voice .*$"):
        PiperTTSHandler(PiperTTSArguments(voice=voice)).load()


def test_text_that_is_long_to_say_is_planned_in_parts_and_said_whole(tts, monkeypatch):
    text, planned, plan = "777777777777, " * 9, [], Voice.plan

    def counting(voice, phonemes, speed):
        planned.append(phonemes)
        return plan(voice, phonemes, speed)

    monkeypatch.setattr(Voice, "plan", counting)
    monkeypatch.setattr(
        Voice, "render", lambda voice, latents: np.ones(len(latents) * voice.config.hop_length, "f")
    )
    synthesise(tts, text)
    assert len(planned) > 1 and max(map(len, planned)) <= 800
    assert sum("".join(phonemes).count("v") for phonemes in planned) >= text.count("7")
