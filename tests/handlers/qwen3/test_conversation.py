"""The whole pipeline with Qwen3-TTS as its voice."""

import threading

import numpy as np

from s2s.dialogue.events import ReplyAudio, ReplyEnded, Transcribed, TurnReport
from s2s.runtime.runtime import Runtime
from s2s_handlers.qwen3.config import FRAME_SAMPLES
from scripts.qwen3.harness import SENTENCE, Take
from tests.fakes import FakeLLM, Listener, fake_handlers, silence, speech


def test_a_discarded_guess_leaves_no_sound_and_barge_in_stops_the_reply(qwen3):
    tts = qwen3(slots=2, fixed_frames=40)
    expected = Take(tts, [SENTENCE]).audio()
    llm = FakeLLM(lambda messages: SENTENCE if "coast" in messages[-1].content else "Hello there.")
    events, guessed, speak = Listener(), threading.Event(), tts.speak
    tts.speak = lambda request, listen: speak(request, lambda event: (listen(event), guessed.set()))
    with Runtime(fake_handlers(tts=tts, llm=llm)) as runtime:
        session = runtime.open(events)
        session.hear(np.concatenate([speech("I need a train."), silence(0.16)]))
        assert guessed.wait(20)
        session.hear(np.concatenate([speech("To the coast."), silence(3)]))
        events.next(ReplyAudio)
        session.hear(np.concatenate([speech("Stop, please."), silence(3)]))
        first = events.next(ReplyEnded)
        assert events.next(ReplyEnded).status == "completed"
    assert [event.text for event in events.all(Transcribed)] == [
        "I need a train. To the coast.",
        "Stop, please.",
    ]
    heard = np.concatenate(
        [each.samples for each in events.all(ReplyAudio) if each.reply_id == first.reply_id]
    )
    assert first.status == "interrupted"
    assert 0 < len(heard) < 39 * FRAME_SAMPLES
    assert np.allclose(heard, expected[: len(heard)], atol=1e-4)
    assert events.all(TurnReport)[0].discarded_guesses == 1
