"""The real `s2s talk` on a pseudo-terminal, with sound devices that lead nowhere."""

import asyncio
import os
import pty
import re
import select
import signal
import subprocess
import sys
import termios
import time
from contextlib import contextmanager

import pytest

from s2s.audio.pcm import to_pcm16
from s2s.cli import keyboard
from s2s.client.replay import replay
from tests import fakes
from tests.audio.pulse import null_devices
from tests.cli import plugin


class Terminal:
    def __init__(self, process, keys, screen):
        self.process, self._keys, self._screen = process, keys, screen
        self.raw, self.shown, self._seen = "", "", 0

    def press(self, keys):
        # While a line is printed, Ctrl-C is a signal, which a terminal with no session sends to nobody.
        while not self.is_raw:
            assert self.process.poll() is None
            time.sleep(0.01)
        os.write(self._keys, keys.encode())

    def until(self, text):
        while (at := self.shown.find(text, self._seen)) < 0:
            assert select.select([self._keys], [], [], 60)[0], self.shown
            self.raw += os.read(self._keys, 65536).decode(errors="replace")
            self.shown = re.sub(r"\x1b\[[\d;?]*\w", "", self.raw)
        self._seen = at + len(text)

    @property
    def is_raw(self):
        return not termios.tcgetattr(self._screen)[3] & termios.ICANON


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    with null_devices() as devices:
        yield devices | {"PYTHONPATH": plugin.install(tmp_path_factory.mktemp("site")), "TERM": "xterm"}


def command(*arguments):
    quiet = "--set=audio.echo_cancellation=false"  # its filter would change the tone that names the words
    return [sys.executable, "-m", "s2s.cli", "talk", quiet, *plugin.FAKE_MODELS, *map(str, arguments)]


@contextmanager
def talk(environment, *arguments):
    keys, screen = pty.openpty()
    environment = environment | {"PROMPT_TOOLKIT_NO_CPR": "1"}
    ends = dict.fromkeys(("stdin", "stdout", "stderr"), screen)
    with subprocess.Popen(command(*arguments), env=environment, **ends) as process:
        try:
            yield Terminal(process, keys, screen)
        finally:
            process.kill()
            os.close(keys)
            os.close(screen)


def speak(environment):
    while not subprocess.check_output(["pactl", "list", "short", "source-outputs"], env=environment):
        pass
    sound = to_pcm16(fakes.speech(plugin.QUESTION)) + to_pcm16(fakes.silence(0.3))
    play = ["pacat", "--device=room", "--rate=16000", "--channels=1", "--latency-msec=100"]
    subprocess.run(play, input=sound, env=environment, check=True)


def test_typing_and_mute_and_then_ctrl_c_restores_the_terminal_and_keeps_the_recording(environment, tmp_path):
    with talk(environment, "--record", recording := tmp_path / "call.wav") as terminal:
        terminal.until("[listening]")
        terminal.press("\t")
        terminal.until("muted]")
        speak(environment)
        terminal.press("Zoë's cat\x7fr\r")
        terminal.until("You:   Zoë's car")
        assert "\x1b[JYou:" in re.sub(r"\x1b\[[\d;?]*[hlm]", "", terminal.raw)  # the prompt made way for it
        terminal.until("ms to first sound")
        assert plugin.QUESTION not in terminal.shown
        terminal.press("\t")
        terminal.until("listening]")
        speak(environment)
        terminal.until(plugin.QUESTION)
        terminal.until("ms to first sound")
        terminal.press("\x03")
        assert terminal.process.wait(10) == 130 and not terminal.is_raw
    assert replay(recording, events := fakes.Listener()).difference is None
    assert "Zoë's car" in str(events.events) and plugin.QUESTION in str(events.events)


def test_push_to_talk_and_then_ctrl_d(environment):
    with talk(environment, "--push-to-talk") as terminal:
        terminal.until("[space to talk]")
        terminal.press(" ")
        terminal.until("talking]")
        speak(environment)
        terminal.press(" ")
        terminal.until(f"You:   {plugin.QUESTION}")
        terminal.until("ms to first sound")
        terminal.press("\x04")
        assert terminal.process.wait(10) == 0 and not terminal.is_raw


def test_a_signal_restores_the_terminal_while_a_model_is_stuck(environment):
    with talk(environment, "--set=llm.hang=working") as terminal:
        terminal.until("[listening]")
        terminal.press("Hello\r")
        terminal.until("hanging")
        terminal.process.send_signal(signal.SIGTERM)
        assert terminal.process.wait(10) == 130 and not terminal.is_raw


def test_lines_from_a_pipe_are_answered_in_turn_and_a_crash_keeps_the_recording(environment, tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(command("--record", tmp_path / "call.wav"), env=environment, **pipes) as process:
        try:
            process.stdin.write("\ufeffOne\r\n\nTwo\n")
            process.stdin.close()
            lines = [process.stdout.readline() for _ in range(6)]
        finally:
            process.kill()
    answer = "Agent: It is [2Jnoon.\n"
    assert [*lines[:2], *lines[3:5]] == ["You:   One\n", answer, "You:   Two\n", answer]
    assert replay(tmp_path / "call.wav", events := fakes.Listener()).difference is None
    assert "Two" in str(events.events)


@pytest.mark.parametrize(
    "presses", [[0, 3], [0, 0.5, 0.53, 0.56], [0, 0.3]], ids=["tapped", "held", "quick taps"]
)
def test_the_talk_key_makes_one_turn(presses):
    async def turn():
        done, ended = [], asyncio.Event()
        key = keyboard.TalkKey(lambda: done.append("begin"), lambda: (done.append("end"), ended.set()))
        for at in presses:
            assert "end" not in done
            key.press(100 + at)
        await asyncio.wait_for(ended.wait(), 20)
        return done

    assert asyncio.run(turn()) == ["begin", "end"]
