import numpy as np
import pytest

from s2s_handlers.qwen3.config import CONTEXT, FRAME_SAMPLES, FRAME_SECONDS
from s2s_handlers.qwen3.orders import Stage
from s2s_handlers.qwen3.voice import Reference
from tests.handlers.qwen3.simulation import TONE, Simulation

SILENCE = np.zeros(FRAME_SAMPLES, np.float32)
NEVER = 10**6


def spoken(simulation, *arguments, **options):
    player = simulation.open(*arguments, **options).listener
    simulation.run()
    assert player.endings == [None]
    return player


def prefills(simulation):
    return sum(stage is Stage.TALKER and orders[0].start == 0 for stage, orders in simulation.steps)


def test_chunks_follow_the_schedule_and_no_frame_is_decoded_twice(config, vocabulary):
    simulation = Simulation(config, vocabulary, ends_at=25)
    player = spoken(simulation)
    assert [len(chunk) // FRAME_SAMPLES for chunk in player.chunks] == [2, 4, 8, 8, 3]
    assert [orders[0].start for stage, orders in simulation.steps if stage is Stage.CODEC] == [
        0,
        2,
        6,
        14,
        22,
    ]
    assert player.said == sorted(player.said)
    assert player.said[-1] == len("It will be cold by the water")


def test_speech_starts_on_the_first_words_and_waits_for_more_in_the_same_generation(config, vocabulary):
    simulation = Simulation(config, vocabulary, ends_at=0)
    stream = simulation.open("It will be", finish=False)
    simulation.run()
    assert (stream.listener.frames, stream.listener.endings) == (2, [])
    stream.script.write(" cold by the water")
    stream.script.finish()
    simulation.run()
    assert (stream.listener.frames, prefills(simulation)) == (7, 1)  # it could not end before its last token


def test_leading_silence_is_trimmed_by_level_with_a_little_kept(config, vocabulary):
    half = np.concatenate([SILENCE[:960], TONE[:960]])
    simulation = Simulation(
        config, vocabulary, sound=lambda n: SILENCE if n < 5 else half if n == 5 else TONE
    )
    audio = np.concatenate(spoken(simulation).chunks)
    assert len(audio) == 48.5 * FRAME_SAMPLES + 120
    assert not audio[:120].any()
    assert np.array_equal(audio[120:1080], TONE[:960])


def test_a_generation_that_never_stops_is_cut_and_the_next_sentence_is_spoken(config, vocabulary, caplog):
    simulation = Simulation(config, vocabulary, ends_at=NEVER)
    stream = simulation.open("It will be cold by the water. ", finish=False, by_sentence=True)
    stream.script.end_sentence()
    stream.script.write("1次")
    stream.script.finish()
    simulation.run()
    assert stream.listener.frames * FRAME_SECONDS < 9.1 + 6.8
    assert (prefills(simulation), stream.listener.endings) == (2, [None])
    assert caplog.text.count("did not stop") == 2


def test_a_generation_that_falls_silent_is_ended(config, vocabulary, caplog):
    simulation = Simulation(config, vocabulary, ends_at=NEVER, sound=lambda n: TONE if n < 20 else SILENCE)
    assert spoken(simulation).frames == 20 + 24
    assert "fell silent" in caplog.text


@pytest.mark.parametrize(
    ("text", "style", "seconds"),
    [
        ("今天很冷，记得穿外套" * 16, "", 48),
        ("4929 1234 5678 9012", "", 14),
        ("It will be cold by the water", "Speak very slowly.", 10),
    ],
)
def test_the_cap_leaves_slow_real_speech_whole(config, vocabulary, caplog, text, style, seconds):
    simulation = Simulation(config, vocabulary, ends_at=seconds / FRAME_SECONDS)
    assert spoken(simulation, text, style=style).frames * FRAME_SECONDS >= seconds
    assert not caplog.text


@pytest.mark.parametrize("by_sentence", [False, True])
def test_text_with_no_end_in_sight_stays_inside_the_context(config, vocabulary, by_sentence):
    simulation = Simulation(config, vocabulary, ends_at=NEVER)
    spoken(simulation, "水" * 200 + " the" * 200, by_sentence=by_sentence, style="slow " * 40)
    assert prefills(simulation) > 1
    assert max(order.start + 64 for _, orders in simulation.steps for order in orders) <= CONTEXT


@pytest.mark.parametrize("text", ["", "   ", "...", "\ud83d"])
def test_text_with_nothing_to_say_ends_without_a_step(config, vocabulary, text):
    simulation = Simulation(config, vocabulary)
    assert (spoken(simulation, text).chunks, simulation.steps) == ([], [])


def test_a_reference_costs_one_small_step_and_is_never_decoded(config, vocabulary):
    reference = Reference(0, (5,) * 30, range(4000, 4125))
    simulation = Simulation(config, vocabulary, ends_at=10, reference=reference)
    stream = simulation.open("It will be cold by the water. ", finish=False)
    simulation.run()
    assert not simulation.steps  # the text beside the reference's frames is not known yet
    stream.script.end_sentence()
    simulation.run()
    opening = [stage.value for stage, _ in simulation.steps[:6]]
    assert opening == ["recall", "talker", "predictor", "talker", "predictor", "codec"]
    assert min(orders[0].start for stage, orders in simulation.steps if stage is Stage.CODEC) == 125
    assert stream.listener.frames == 10
