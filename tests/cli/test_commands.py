import json
import re
import subprocess
import sys
from difflib import SequenceMatcher

import pytest

from s2s.audio.files import read_audio, write_audio
from s2s.config import load_settings
from tests import fakes
from tests.audio.pulse import null_devices
from tests.cli.plugin import FAKE_MODELS, QUESTION

PROGRESS = re.compile(r" ready \(|^\d+/\d+ ")


def test_help_imports_no_library():
    command = [sys.executable, "-X", "importtime", "-m", "s2s.cli", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "doctor" in result.stdout
    assert not re.search("numpy|pydantic|torch", result.stderr)


def test_config_prints_a_file_that_gives_the_same_settings(s2s, tmp_path):
    changes = ["server.port=9", 'conversation.instructions=Say "héllo" 🎉\\', "tts.backend=qwen3"]
    printed = s2s.output("--set", changes[0], "config", "--set", changes[1], "--set", changes[2])
    (tmp_path / "printed.toml").write_text(printed, "utf-8")
    assert load_settings(tmp_path / "printed.toml") == load_settings(overrides=changes)
    assert "# None" not in printed, "every setting needs a description"


def test_config_prints_no_key(s2s, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    remote = ["llm.backend=openai", "llm.model=m", "llm.base_url=http://me:secret@127.0.0.1:1/v1?key=secret"]
    result = s2s.run("config", *(f"--set={setting}" for setting in remote))
    assert "base_url" in result.stdout + result.stderr
    assert "secret" not in result.stdout + result.stderr


def test_talk_answers_a_recording_and_shows_the_turn(s2s, question, tmp_path):
    shown = s2s.output("talk", "--input", question, "--output", "answer.wav", *FAKE_MODELS)
    assert re.fullmatch(
        rf"You:   {re.escape(QUESTION)}\nAgent: It is \[2Jnoon.\n +\d+ ms to first sound .*\n", shown
    )
    assert len(read_audio(tmp_path / "answer.wav", 24_000)) == 3 * 7200


def test_the_reply_is_saved_although_nobody_reads_the_transcript(s2s, question, tmp_path):
    process = s2s.start("talk", "--input", question, "--output", "answer.wav", *FAKE_MODELS, stderr=None)
    process.stdout.close()
    assert process.wait(60) == 0
    assert (tmp_path / "answer.wav").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("talk --input absent.wav --output old.wav", "Cannot read absent.wav"),
        ("talk --input old.wav --output new.wav", "old.wav is not audio"),
        ("talk --input silent.wav --output old.wav", "silent.wav holds no speech"),
        ("talk --input question.wav --output ./question.wav", "would replace the recording"),
        ("talk --input question.wav --output absent/new.wav", "there is no folder"),
        ("talk --input question.wav --output old.wav --set llm.fail=loading", "The model is broken"),
        ("talk --input question.wav --output old.wav --set llm.fail=working", "The model is broken"),
        ("talk --input question.wav --output old.wav --set stt.fail=working", "The model is broken"),
        ("talk --output new.wav", "use --record"),
        ("talk --push-to-talk", "needs a terminal"),
        ("talk --input question.wav --record old.wav", "old.wav exists already"),
        ("talk --input question.wav --record new.mp3", "must end in .wav"),
        ("talk --input question.wav --record new.wav --output new.wav", "both name"),
        ("talk --input question.wav --record new.wav --set llm.fail=loading", "The model is broken"),
        ("talk --input question.wav --tools absent.py", "Cannot read absent.py"),
        ("talk --input question.wav --url localhost:8765", "must look like"),
        ("replay question.wav", "was not made by"),
        ("say Hello --output old.wav --set tts.fail=working", "The model is broken"),
        ("say 🎉 --output old.wav", "no words to say"),
        ("serve --host 0.0.0.0", "needs an API key"),
        ("serve --port 99999", "server.port is wrong"),
        ("bench silent.wav", "No recording got a reply"),
        ("download --config absent.toml", "Cannot read absent.toml"),
        ("say Hello --conf absent.toml", "unrecognized arguments: --conf"),
        ("--config a.toml config --config b.toml", "--config once"),
        ("tlak", "invalid choice"),
    ],
)
def test_a_failure_is_one_line_and_damages_nothing(s2s, question, tmp_path, arguments, cause):
    (tmp_path / "old.wav").write_text("Precious.")
    write_audio(tmp_path / "silent.wav", fakes.silence(0.2), 16_000)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = s2s.run(*arguments.split(), *FAKE_MODELS)
    [line] = [line for line in result.stderr.splitlines() if not PROGRESS.search(line)]
    assert line.startswith("s2s: ") and cause in line
    assert result.returncode != 0
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_bench_times_each_stage(s2s, question):
    figures = json.loads(s2s.output("bench", question.parent, "--json", *FAKE_MODELS))
    assert (figures["turns"], figures["unanswered"], figures["cut_in"]) == (1, 0, 0)
    assert figures["first_audio_latency"]["p50_ms"] >= figures["vad_latency"]["p50_ms"] > 0


def test_devices_lists_a_real_device_and_say_plays_on_it(s2s):
    with null_devices() as environment:
        assert re.search(r"Speakers.*\n +0  default \(", s2s.output("devices", environment=environment))
        record = ["parec", "--device=speaker.monitor", "--latency-msec=20", "--rate=8000", "--channels=1"]
        with subprocess.Popen(
            [*record, "--format=float32le"], env=environment, stdout=subprocess.PIPE
        ) as parec:
            saying = s2s.start("say", "Hello there", *FAKE_MODELS, environment=environment)
            loud = after = 0
            while after < 30:
                loud += max(memoryview(parec.stdout.read(320)).cast("f")) > 0.05
                after += saying.poll() is not None
            parec.terminate()
    assert (saying.returncode, loud / 100) == (0, pytest.approx(0.6, abs=0.1))


def test_say_speaks_the_words_and_not_the_markup(s2s, tmp_path, words):
    s2s.output("say", "Good **morning**, my friend! 🎉", "--output", "hello.mp3", "--set=tts.backend=piper")
    heard = words(read_audio(tmp_path / "hello.mp3", 16_000))
    assert SequenceMatcher(None, heard, "good morning my friend").ratio() > 0.8  # the voice has its noise on


def test_doctor_speaks_and_listens_and_goes_on_past_a_failure(s2s):
    missing = ["--set=llm.model=./absent", "--set=tts.backend=piper", "--set=server.port=0"]
    result = s2s.run("doctor", *missing)
    assert re.search(r'^ok +stt +heard ".*mountains', result.stdout, re.MULTILINE)
    assert re.search(r"^FAIL +llm .*no such folder", result.stdout, re.MULTILINE)
    assert (result.returncode, result.stderr.splitlines()[-1]) == (1, "s2s: These parts do not work: llm.")


def test_doctor_fails_a_voice_that_a_start_would_refuse(s2s):
    result = s2s.run("doctor", "--set=conversation.voices.de=nobody", "--set=server.port=0", *FAKE_MODELS)
    assert re.search(r"^FAIL +tts +conversation.voices.de is wrong", result.stdout, re.MULTILINE)
