"""What every TTS handler must do. Subclass `TTSContract` as `Test…` and give it a `handler` fixture.

The handler must be loaded, and set up so that the same whole text always gives the same sound.
"""

import threading

import numpy as np
import pytest

from s2s.contracts import S2SError, SpeechEnd, SpeechRequest

TEXT = "The train leaves at noon. Please bring your ticket."
PATIENCE_S = 60


class Recording:
    """An utterance, and all that its listener has been given."""

    def __init__(self, handler, text="", finish=True, **request):
        self.items = []
        self._changed = threading.Condition()
        self.utterance = handler.speak(SpeechRequest(**request), self._listen)
        self.utterance.write(text)
        if finish:
            self.utterance.finish()

    def _listen(self, item):
        with self._changed:
            self.items.append(item)
            self._changed.notify_all()

    @property
    def chunks(self):
        return [item for item in self.items if not isinstance(item, SpeechEnd)]

    @property
    def audio(self):
        return np.concatenate([chunk.samples for chunk in self.chunks])

    def wait(self, condition):
        with self._changed:
            assert self._changed.wait_for(condition, PATIENCE_S)
        return self

    def begun(self):
        return self.wait(lambda: self.chunks)

    def ended(self):
        """Raises the error that it ended with."""
        self.wait(lambda: len(self.items) > len(self.chunks))
        if error := self.items[-1].error:
            raise error
        assert self.items == [*self.chunks, SpeechEnd()]
        return self


def assert_same(audio, expected):
    assert len(audio) == len(expected)
    np.testing.assert_allclose(audio, expected, atol=1e-3)


class TTSContract:
    computes_here = True
    """Otherwise it cannot tell what an utterance waited for, nor stop in the middle of a phrase."""

    @pytest.fixture
    def whole(self, handler):
        return Recording(handler, TEXT).ended().audio

    @pytest.mark.parametrize("size", [64, 4801])
    def test_chunks_have_the_set_size_and_lose_or_repeat_no_sample(self, handler, whole, monkeypatch, size):
        monkeypatch.setattr(
            handler, "arguments", handler.arguments.model_copy(update={"streaming_chunk_size": size})
        )
        recording = Recording(handler, TEXT).ended()
        *chunks, last = recording.chunks
        assert {(chunk.samples.shape, chunk.samples.dtype.name) for chunk in chunks} == {((size,), "float32")}
        assert 0 < len(last.samples) <= size
        assert 0 < np.abs(whole).max() <= 1
        assert_same(recording.audio, whole)

    def test_text_in_pieces_is_said_once_and_starts_before_it_ends(self, handler, whole):
        recording, cut = Recording(handler, finish=False), TEXT.index("ease")
        for character in TEXT[:cut]:
            recording.utterance.write(character)
        recording.begun().utterance.write(TEXT[cut:])
        recording.utterance.finish()
        assert len(recording.ended().audio) == pytest.approx(len(whole), rel=0.3)

    def test_progress_never_goes_back(self, handler):
        spoken = [chunk.spoken for chunk in Recording(handler, TEXT).ended().chunks]
        assert spoken == sorted(spoken)
        assert 0 <= spoken[0] < spoken[-1] <= len(TEXT)

    @pytest.mark.parametrize("text", ["", " \n"])
    def test_nothing_to_say_ends_in_silence(self, handler, text):
        assert Recording(handler, text).ended().chunks == []

    def test_a_cancel_in_mid_word_ends_it_once_and_leaves_no_trace(self, handler, whole):
        recording = Recording(handler, f"{TEXT} And then, in the mid", finish=False).begun()
        recording.utterance.cancel()
        items = list(recording.ended().items)
        recording.utterance.write(TEXT)
        recording.utterance.finish()
        recording.utterance.release()
        recording.utterance.cancel()
        assert_same(Recording(handler, TEXT).ended().audio, whole)
        assert recording.items == items

    def test_a_held_utterance_makes_only_its_first_audio_and_goes_on_from_there(self, handler):
        held = Recording(handler, TEXT, held=True).begun()
        whole = Recording(handler, TEXT).ended().audio
        assert held.items == held.chunks
        assert len(held.audio) < (handler.sample_rate if self.computes_here else 0.7 * len(whole))
        held.utterance.release()
        assert_same(held.ended().audio, whole)

    def test_utterances_share_the_model_and_nothing_else(self, handler, whole):
        recordings = [Recording(handler, TEXT, voice=handler.voices[0]) for _ in range(2)]
        recordings.append(Recording(handler, TEXT, held=True))
        assert recordings[-1].begun().chunks[0].waited > 0 or not self.computes_here
        recordings[-1].utterance.release()
        for recording in recordings:
            assert_same(recording.ended().audio, whole)

    @pytest.mark.parametrize("choice", [{"voice": "nobody"}, {"language": "tlh"}])
    def test_what_the_model_lacks_is_refused_by_name_before_any_text(self, handler, choice):
        with pytest.raises(S2SError, match=next(iter(choice.values()))):
            Recording(handler, **choice).ended()
