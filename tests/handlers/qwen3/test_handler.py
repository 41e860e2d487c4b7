import subprocess
import sys
from queue import SimpleQueue

import numpy as np
import pytest
from pydantic import ValidationError

from s2s import machine
from s2s.contracts import Busy, S2SError, SpeechChunk, SpeechEnd, SpeechRequest
from s2s_handlers.qwen3.config import FRAME_SAMPLES
from s2s_handlers.qwen3.generation import Generation
from s2s_handlers.qwen3.handler import Qwen3TTSArguments, Qwen3TTSHandler
from s2s_handlers.qwen3.model import Model
from s2s_handlers.qwen3.runners import Arriving, PlainRunner, padded_shape
from scripts.qwen3.harness import SENTENCE, Take, write_recording
from tests.handlers.tts_contract import TTSContract


class TestQwen3(TTSContract):
    @pytest.fixture
    def handler(self, qwen3):
        return qwen3(fixed_frames=30)


def same(first, second):
    return first.shape == second.shape and np.abs(first - second).max() < 1e-4


@pytest.mark.parametrize("whole", [False, True])
def test_a_stream_is_the_same_alone_and_in_a_batch(qwen3, whole):
    tts = qwen3(non_streaming_mode=whole)
    jobs = [
        ([SENTENCE], SpeechRequest()),
        (["Hello there"], SpeechRequest(voice="aiden", language="de")),
        ([SENTENCE], SpeechRequest(instructions="Speak as if to a tired friend, slowly. " * 3)),
    ]
    alone = [Take(tts, *job).audio() for job in jobs]
    together = [take.audio() for take in [Take(tts, *job) for job in jobs]]
    assert all(map(same, alone, together))
    assert not same(alone[0], alone[1]) and not same(alone[0], alone[2])


@pytest.mark.parametrize("cloned", [False, True])
def test_padding_a_step_to_its_graphs_shape_changes_nothing(qwen3, base, tmp_path, monkeypatch, cloned):
    def padded(runner, stage, orders):
        width, batch, span = padded_shape(runner.shapes, stage, orders)
        table = runner.model.table(stage, orders, batch, width)
        return Arriving(runner.model.step(stage, runner.ops, table, width, span)[: len(orders)])

    voices = {"anna": {"recording": write_recording(tmp_path / "anna.wav", 5), "transcript": "Hello there."}}
    tts = qwen3(fixed_frames=9, **{"model": str(base), "voices": voices} if cloned else {})
    requests = [SpeechRequest(), SpeechRequest(language="de"), SpeechRequest(instructions="Slowly. " * 20)]
    expected = [Take(tts, [SENTENCE], request).audio() for request in requests]
    monkeypatch.setattr(PlainRunner, "launch", padded)
    takes = [Take(tts, [SENTENCE], request) for request in requests]
    assert all(same(take.audio(), audio) for take, audio in zip(takes, expected, strict=True))


def test_a_stream_is_the_same_however_its_text_and_audio_are_cut(qwen3):
    expected = Take(qwen3(fixed_frames=80, chunk_frames=[32]), [SENTENCE]).audio()
    assert len(expected) == 79 * FRAME_SAMPLES
    take = Take(qwen3(fixed_frames=80, chunk_frames=[1, 3, 5], streaming_chunk_size=256), SENTENCE)
    assert same(take.audio(), expected)
    assert {len(chunk.samples) for chunk in take.chunks[:-1]} == {256}


@pytest.mark.parametrize(("whole", "generations"), [(False, 1), (True, 2)])
def test_a_reply_is_one_generation_or_else_its_fragments_are_merged(qwen3, monkeypatch, whole, generations):
    tts, begun, begin = qwen3(non_streaming_mode=whole, fixed_frames=2), [], Generation.__init__
    monkeypatch.setattr(Generation, "__init__", lambda *arguments: begun.append(begin(*arguments)))
    text = "Hello. It will be cold by the water. The train to the coast leaves at nine."
    assert same(Take(tts, [text]).audio(), Take(tts, text).audio())
    assert len(begun) == 2 * generations


def test_a_line_without_a_stop_is_given_one(qwen3):
    tts = qwen3()
    assert same(Take(tts, "Hello\n\nthere:\nwe").audio(), Take(tts, ["Hello. there: we"]).audio())


@pytest.mark.parametrize(("size", "speed"), [(4800, 1), (512, 1.5)])
def test_a_guess_has_sound_ready_whatever_its_chunks_hold_back(qwen3, size, speed):
    tts, events = qwen3(streaming_chunk_size=size), SimpleQueue()
    tts.speak(SpeechRequest(held=True, speed=speed), events.put).write(SENTENCE)
    assert len(events.get(timeout=30).samples) == size


def test_temperature_zero_is_greedy_in_both_samplers(qwen3):
    sampled, greedy = (qwen3(seed=None, fixed_frames=3, temperature=value) for value in (None, 0))
    assert same(Take(greedy, [SENTENCE]).audio(), Take(greedy, [SENTENCE]).audio())
    assert not same(Take(sampled, [SENTENCE]).audio(), Take(sampled, [SENTENCE]).audio())


@pytest.mark.parametrize("speed", [0.25, 1.5])
def test_speed_changes_the_length(qwen3, speed):
    audio = Take(qwen3(), [SENTENCE], SpeechRequest(speed=speed)).audio()
    assert len(audio) == pytest.approx(11 * FRAME_SAMPLES / speed, rel=0.06)


def test_past_capacity_work_is_refused_and_a_cancel_makes_room_at_once(qwen3):
    tts, events = qwen3(slots=1), SimpleQueue()
    first = tts.speak(SpeechRequest(), events.put)
    first.write(SENTENCE[:20])
    assert isinstance(events.get(timeout=30), SpeechChunk)
    with pytest.raises(Busy, match="limit of 1"):
        tts.speak(SpeechRequest(), events.put)
    first.cancel()
    first.cancel()
    assert len(Take(tts, [SENTENCE]).audio()) == 11 * FRAME_SAMPLES
    rest = [events.get() for _ in range(events.qsize())]
    assert [event for event in rest if isinstance(event, SpeechEnd)] == [SpeechEnd()] == rest[-1:]


def test_a_failing_step_fails_its_utterance_and_the_next_one_works(qwen3, monkeypatch):
    tts = qwen3()
    with monkeypatch.context() as broken, pytest.raises(ZeroDivisionError):
        broken.setattr(Model, "step", lambda *_: 1 / 0)
        Take(tts, [SENTENCE]).audio()
    assert len(Take(tts, [SENTENCE]).audio()) == 11 * FRAME_SAMPLES


def test_steps_on_the_cpu_take_turns_with_the_other_models(qwen3, monkeypatch):
    tts, held, step = qwen3(fixed_frames=2), [], Model.step
    monkeypatch.setattr(
        Model, "step", lambda *given: (held.append(machine.all_cores.locked()), step(*given))[1]
    )
    Take(tts, [SENTENCE]).audio()
    assert set(held) == {True}


@pytest.mark.parametrize(("device", "on_mlx"), [("mps", True), ("cpu", False)])
def test_apple_silicon_takes_mlx(qwen3, monkeypatch, device, on_mlx):
    monkeypatch.setattr(machine, "best_device", lambda: device)
    monkeypatch.setattr("s2s_handlers.qwen3.mlx_runner.find_spec", lambda _: None)
    with pytest.raises(S2SError, match="mlx-audio, which is not installed" if on_mlx else "need MLX"):
        qwen3(device="auto", dtype="4bit")


def test_wrong_voices_languages_and_folders_get_one_clear_line(qwen3, tmp_path):
    with pytest.raises(ValidationError, match="does not speak 'nl'; it has auto, zh, en"):
        Qwen3TTSArguments(language="nl")
    with pytest.raises(S2SError, match="no voice 'rian'; it has ryan"):
        qwen3(voice="rian")
    with pytest.raises(S2SError, match="does not speak 'nl'"):
        qwen3().speak(SpeechRequest(language="nl"), print)
    with pytest.raises(S2SError, match="is not a Qwen3-TTS checkpoint"):
        qwen3(model=str(tmp_path))


def test_the_engine_stands_alone():
    program = "import sys, s2s_handlers.qwen3.loading; print(*{name.split('.')[0] for name in sys.modules})"
    imported = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert not {"s2s", "transformers", "pydantic"} & set(imported.stdout.split())


def test_the_published_weights_say_the_words(words):
    from huggingface_hub import try_to_load_from_cache

    model = "Qwen/Qwen3-TTS-12Hz-0.6B-CustomVoice"
    if not isinstance(try_to_load_from_cache(model, "speech_tokenizer/model.safetensors"), str):
        pytest.skip(
            f"the published weights are absent: s2s download --set tts.backend=qwen3 --set tts.model={model}"
        )
    tts = Qwen3TTSHandler(Qwen3TTSArguments(model=model, language="en", seed=1))
    tts.load()
    audio = Take(tts, ["It will be cold by the water, so take a coat with you."]).audio()
    tts.close()
    assert words(audio, tts.sample_rate) == "it will be cold by the water so take a coat with you"
