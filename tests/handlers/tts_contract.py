"""What every TTS handler must do. Subclass `TTSContract` as `Test…` and give it a `handler` fixture."""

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
        self.wait(lambda: len(self.items) > len(self.chunks))
        assert self.items == [*self.chunks, SpeechEnd()]
        return self


class TTSContract:
    def test_audio_comes_in_chunks_of_the_set_size(self, handler):
        *chunks, last = Recording(handler, TEXT).ended().chunks
        size = handler.arguments.streaming_chunk_size
        assert {(chunk.samples.shape, chunk.samples.dtype.name) for chunk in chunks} == {((size,), "float32")}
        assert 0 < len(last.samples) <= size
        assert all(np.abs(chunk.samples).max() <= 1 for chunk in chunks)

    def test_waiting_behind_another_utterance_is_reported(self, handler):
        recordings = [Recording(handler, TEXT), Recording(handler, TEXT, held=True)]
        assert recordings[1].begun().chunks[0].waited > 0
        for recording in recordings:
            recording.utterance.cancel()
            recording.ended()

    def test_progress_never_goes_back(self, handler):
        spoken = [chunk.spoken for chunk in Recording(handler, TEXT).ended().chunks]
        assert spoken == sorted(spoken)
        assert 0 <= spoken[0] < spoken[-1] <= len(TEXT)

    def test_speech_starts_before_the_text_ends(self, handler):
        recording = Recording(handler, finish=False)
        for character in TEXT:
            recording.utterance.write(character)
        recording.begun().utterance.finish()
        recording.ended()

    @pytest.mark.parametrize("text", ["", " \n"])
    def test_nothing_to_say_ends_in_silence(self, handler, text):
        assert Recording(handler, text).ended().chunks == []

    def test_a_cancel_ends_it_once_and_later_calls_are_harmless(self, handler):
        recording = Recording(handler, f"{TEXT} And then, in the mid", finish=False).begun()
        recording.utterance.cancel()
        items = list(recording.ended().items)
        recording.utterance.write(TEXT)
        recording.utterance.finish()
        recording.utterance.release()
        recording.utterance.cancel()
        Recording(handler, "Next.").ended()
        assert recording.items == items

    def test_a_held_utterance_makes_only_its_first_audio(self, handler):
        held = Recording(handler, TEXT, held=True).begun()
        Recording(handler, TEXT).ended()
        assert held.items == held.chunks
        assert len(held.audio) < handler.sample_rate
        before = len(held.audio)
        held.utterance.release()
        assert len(held.ended().audio) > before

    def test_utterances_share_the_model(self, handler):
        recordings = [Recording(handler, TEXT, voice=handler.voices[0]) for _ in range(3)]
        assert all(recording.ended().chunks for recording in recordings)

    @pytest.mark.parametrize("choice", [{"voice": "nobody"}, {"language": "tlh"}])
    def test_what_the_model_lacks_is_refused_by_name(self, handler, choice):
        with pytest.raises(S2SError, match=next(iter(choice.values()))):
            Recording(handler, TEXT, **choice)
