import random

import pytest

from s2s_handlers.qwen3.orders import Stage
from s2s_handlers.qwen3.policy import Urgency, Want, choose, shapes_for
from tests.handlers.qwen3.simulation import Simulation

SHAPES = shapes_for(8, (2, 4, 8))


def chosen(*wants):
    return [want.who for want in choose([Want(index, *want) for index, want in enumerate(wants)], SHAPES)]


def test_a_start_goes_before_playing_streams_and_takes_no_passengers():
    playing, starting = (Stage.TALKER, 1, Urgency.PLAYING, 0.5), (Stage.TALKER, 10, Urgency.STARTING, 1.0)
    assert chosen(playing, starting, starting) == [1, 2]


def test_a_stream_about_to_run_dry_goes_first_and_its_batch_is_filled_with_what_fits():
    assert chosen(
        (Stage.TALKER, 10, Urgency.STARTING, 0.0),
        (Stage.CODEC, 2, Urgency.GUESS, 0.0),
        (Stage.CODEC, 8, Urgency.PLAYING, 2.0),
        (Stage.CODEC, 4, Urgency.PLAYING, 3.0),
        (Stage.CODEC, 3, Urgency.RUNNING_DRY, 1.0),
    ) == [4, 3, 1]


def test_a_full_batch_takes_the_earliest_deadlines():
    assert chosen(*[(Stage.CODEC, 8, Urgency.PLAYING, 9 - due) for due in range(6)]) == [5, 4, 3, 2]


@pytest.mark.parametrize(("rps", "step_seconds"), [(10, 0.002), (20, 0.002), (3, 0.008)])
def test_under_load_starts_stay_quick_and_nothing_runs_dry(config, vocabulary, rps, step_seconds):
    simulation, dice, players = Simulation(config, vocabulary, step_seconds), random.Random(rps), []
    for _ in range(150):
        simulation.run(simulation.now + dice.expovariate(rps))
        players.append(simulation.open().listener)
    simulation.run()
    assert {(player.frames, player.underruns, *player.endings) for player in players} == {(54, 0, None)}
    assert sorted(player.first for player in players)[142] < 11 * step_seconds


def test_a_rush_of_newcomers_does_not_make_a_playing_stream_stutter(config, vocabulary):
    simulation = Simulation(config, vocabulary)
    playing = simulation.open().listener
    simulation.run(0.011)
    assert playing.frames == 2
    for _ in range(60):
        simulation.open()
        simulation.run(simulation.now + 0.005)
    simulation.run()
    assert (playing.frames, playing.underruns) == (54, 0)


def test_a_slow_device_sends_short_chunks_rather_than_late_ones(config, vocabulary):
    simulation = Simulation(config, vocabulary, step_seconds=0.022)
    player = simulation.open().listener
    simulation.run()
    assert (player.frames, player.underruns) == (54, 0)


def test_on_a_device_slower_than_real_time_late_streams_do_not_starve_a_newcomer(config, vocabulary):
    simulation = Simulation(config, vocabulary, step_seconds=0.1)
    simulation.open()
    simulation.run(1.5)
    newcomer = simulation.open().listener
    simulation.run()
    assert newcomer.first < 0.7


def test_a_cancel_frees_its_slot_before_the_next_step(config, vocabulary):
    simulation = Simulation(config, vocabulary, slots=1)
    first = simulation.open()
    for _ in range(5):
        simulation.scheduler.step()
    simulation.scheduler.end(first)
    second = simulation.open()
    simulation.run()
    assert (first.listener.frames, first.listener.endings) == (0, [None])
    assert second.listener.frames == 54
    assert simulation.steps[5][1][0].start == 0


def test_a_guess_yields_to_a_reply_makes_one_chunk_and_the_rest_once_released(config, vocabulary):
    simulation = Simulation(config, vocabulary)
    guess, reply = simulation.open(held=True), simulation.open()
    simulation.run()
    assert guess.listener.frames == 2
    assert reply.listener.waited == 0
    assert guess.listener.first - guess.listener.waited == pytest.approx(reply.listener.first, rel=0.05)
    assert guess.listener.first > reply.listener.first
    guess.release(simulation.now)
    simulation.run()
    assert (guess.listener.frames, guess.listener.endings) == (54, [None])


def test_a_guess_does_not_wait_for_a_stream_that_is_far_ahead(config, vocabulary):
    simulation = Simulation(config, vocabulary)
    simulation.open()
    simulation.run(0.1)
    guess = simulation.open(held=True).listener
    simulation.run()
    assert guess.first < 7 * simulation.step_seconds


def test_a_long_text_is_read_between_steps(config, vocabulary):
    simulation = Simulation(config, vocabulary)
    stream = simulation.open("", finish=False)
    stream.writing += [lambda: stream.script.write("It will be cold. ")] * 30 + [stream.script.finish]
    simulation.scheduler.step()
    assert (len(simulation.steps), len(stream.writing)) == (1, 30)
    simulation.run()
    assert stream.listener.endings == [None]


def test_a_listener_that_fails_ends_only_its_own_stream(config, vocabulary):
    simulation = Simulation(config, vocabulary)
    broken, sound = simulation.open(), simulation.open()
    broken.listener.audio = lambda *_: 1 / 0
    simulation.run()
    assert isinstance(broken.listener.endings[0], ZeroDivisionError)
    assert (sound.listener.frames, sound.listener.endings) == (54, [None])


def test_background_speech_never_leads_a_call_nor_rides_with_its_start():
    background = (Stage.TALKER, 1, Urgency.STARTING, 0.0, True)
    assert chosen(background, (Stage.CODEC, 2, Urgency.GUESS, 1.0)) == [1]
    assert chosen(background, (Stage.TALKER, 1, Urgency.STARTING, 1.0)) == [1]
    assert chosen(background, (Stage.TALKER, 1, Urgency.PLAYING, 1.0)) == [1, 0]
