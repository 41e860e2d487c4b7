"""Ctrl-C at any point ends the real process. The handlers that hang here would take ten minutes."""

import signal
import socket
import subprocess
import sys
from contextlib import closing

import pytest

from s2s.audio.files import read_audio
from s2s.audio.pcm import to_pcm16
from s2s.config import ServerArguments
from s2s.server.listener import Listener
from tests.audio.pulse import null_devices
from tests.cli.plugin import FAKE_MODELS, QUESTION
from tests.server.serving import calling


def read_until(process, text):
    printed = ""
    while text not in printed:
        character = process.stdout.read(1)
        assert character, printed
        printed += character
    return printed


def assert_ends(process):
    process.send_signal(signal.SIGINT)
    assert process.wait(10) == 130
    assert "Traceback" not in process.stdout.read()


@pytest.mark.parametrize("stage", ["stt.hang=loading", "stt.hang=working", "llm.hang=working"])
def test_talk_ends_while_a_model_is_stuck(s2s, question, tmp_path, stage):
    process = s2s.start("talk", "--input", question, "--output", "answer.wav", "--set", stage, *FAKE_MODELS)
    read_until(process, "hanging")
    assert_ends(process)
    assert list(tmp_path.iterdir()) == [question]


def test_it_ends_during_its_imports(s2s):
    (s2s.site / "numpy.py").write_text("import time\nprint('hanging', flush=True)\ntime.sleep(600)")
    read_until(process := s2s.start("config"), "hanging")
    assert_ends(process)


def test_every_command_ends_while_a_library_loads_a_model(s2s, question):
    commands = ["talk --input question.wav", "say Hi --output hi.wav", "serve", "download", "doctor", "bench"]
    stuck = ["--set=tts.hang=natively", "--set=server.port=0", *FAKE_MODELS]
    processes = []
    for command in [*commands, "bench tts"]:
        processes.append(process := s2s.start(*command.split(), *stuck))
        read_until(process, "hanging")
        process.send_signal(signal.SIGINT)
    for process in processes:
        assert_ends(process)


def test_talk_ends_while_a_server_does_not_answer(s2s, question):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        process = s2s.start("talk", f"--url=ws://127.0.0.1:{server.getsockname()[1]}", "--input", question)
        with server.accept()[0]:
            assert_ends(process)


@pytest.mark.parametrize("spoken_to", [False, True], ids=["before any audio", "during playback"])
def test_a_microphone_conversation_ends_and_releases_its_devices(s2s, question, spoken_to):
    with null_devices() as environment:
        process = s2s.start(*FAKE_MODELS, environment=environment)
        read_until(process, "Ctrl-C ends")
        if spoken_to:
            while not subprocess.check_output(["pactl", "list", "short", "source-outputs"], env=environment):
                assert process.poll() is None
            play = ["pacat", "--device=room", "--rate=16000", "--channels=1", "--latency-msec=100"]
            subprocess.run(play, input=to_pcm16(read_audio(question, 16_000)), env=environment, check=True)
            assert QUESTION in read_until(process, "Agent: It")
        assert_ends(process)
        assert not subprocess.check_output(["pactl", "list", "short", "sink-inputs"], env=environment)


def test_the_server_ends_in_mid_reply_and_releases_its_port(s2s):
    process = s2s.start("serve", "--port", "0", *FAKE_MODELS)
    read_until(process, "ws://")
    address = read_until(process, "/").rstrip("/")
    with calling(address) as caller:
        caller.type("Hello.")
        caller.send("response.create")
        caller.until("response.output_audio.delta")
        assert_ends(process)
    with closing(Listener(ServerArguments(port=int(address.split(":")[1])))) as again:
        assert again.address == address


@pytest.mark.skipif(sys.platform != "linux", reason="only ALSA's devices can be hidden")
def test_with_no_sound_device_the_bare_command_says_so_and_serves(s2s):
    process = s2s.start("--set=server.port=0", *FAKE_MODELS)
    assert "Starting the server instead" in read_until(process, "Listening on ws://127.0.0.1:")
    assert_ends(process)
