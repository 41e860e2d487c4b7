"""First starts that go wrong, and full disks, with the real command."""

import hashlib
import os
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from s2s.audio.files import read_audio
from s2s.client.replay import replay
from tests.cli.mock_hub import MockHub
from tests.cli.plugin import FAKE_MODELS
from tests.cli.test_interrupts import assert_ends, read_until

FILES = {"a.bin": b"a" * 100_000, "b.bin": b"b" * 400_000}
WHOLE = hashlib.sha256(b"".join(FILES.values()) * 2).hexdigest()
DOWNLOAD = ["download", "--set=llm.model=some/model", *FAKE_MODELS]

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="a full disk is played by Linux's means")


@pytest.fixture
def hub():
    with closing(MockHub(FILES)) as hub:
        yield hub


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "mes modèles"


@pytest.fixture
def online(hub, cache):
    ours = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "HUGGING"))}
    return ours | {"HF_ENDPOINT": hub.url, "HF_HOME": str(cache), "no_proxy": "127.0.0.1"}


@pytest.fixture
def recovers(s2s, online, cache):
    def check():
        assert s2s.output(*DOWNLOAD, environment=online).strip() == WHOLE
        assert [*cache.rglob("*.incomplete"), *cache.rglob("*.draft*")] == []

    return check


def complaint(result):
    assert result.returncode == 1 and "Traceback" not in result.stderr
    [line] = [line for line in result.stderr.splitlines() if line.startswith("s2s: ")]
    return line


def until(check):
    deadline = time.monotonic() + 60
    while not (result := check()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def converter_at_the_gate(cache):
    return int(until(lambda: "".join(file.read_text() for file in cache.glob("s2s/*/pid"))))


def test_a_download_that_is_cut_short_is_not_taken_for_the_model(s2s, hub, online, recovers):
    hub.cuts = True
    assert "503. Try again later" in complaint(s2s.run(*DOWNLOAD, environment=online))
    offline = online | {"HF_HUB_OFFLINE": "1"}
    assert "Go online" in complaint(s2s.run(*DOWNLOAD, environment=offline))
    hub.cuts = False
    recovers()
    assert hub.sent.count("a.bin") == 1


def test_ctrl_c_ends_a_stalled_download_and_the_next_start_clears_up(s2s, hub, online, recovers):
    hub.flowing.clear()
    process = s2s.start(*DOWNLOAD, environment=online)
    assert hub.half_way.wait(60)
    assert_ends(process)
    hub.flowing.set()
    recovers()


def test_ctrl_c_ends_a_conversion_and_its_process(s2s, online, cache, recovers):
    process = s2s.start(*DOWNLOAD, environment=online | {"GATE": "gate"})
    converter = converter_at_the_gate(cache)
    assert_ends(process)
    status = ["ps", "-o", "stat=", "-p", str(converter)]
    until(lambda: subprocess.run(status, capture_output=True).stdout.strip()[:1] in (b"", b"Z"))
    recovers()


def test_a_start_that_is_killed_while_it_converts_does_not_spoil_the_next(s2s, online, cache, recovers):
    process = s2s.start(*DOWNLOAD, environment=online | {"GATE": str(gate := cache / "gate")})
    converter_at_the_gate(cache)
    process.kill()
    try:
        recovers()
    finally:
        gate.touch()


def test_two_first_starts_download_and_convert_once(s2s, hub, online, cache):
    hub.flowing.clear()
    gated = online | {"GATE": str(gate := cache / "gate")}
    first = s2s.start(*DOWNLOAD, environment=gated)
    assert hub.half_way.wait(60)
    read_until(second := s2s.start(*DOWNLOAD, environment=gated), "Fetching")
    hub.flowing.set()
    converter_at_the_gate(cache)
    gate.touch()
    printed = first.communicate(timeout=60)[0] + second.communicate(timeout=60)[0]
    assert (first.returncode, second.returncode) == (0, 0)
    assert (printed.count(WHOLE), printed.count("Converting"), sorted(hub.sent)) == (2, 1, list(FILES))


@on_linux
def test_a_full_disk_under_the_cache_is_named_and_spoils_nothing(s2s, online, cache, recovers):
    for room, stage in ((200_000, "Cannot get the model"), (600_000, "Cannot convert the model")):
        line = complaint(s2s.run(*DOWNLOAD, environment=online, largest_file=room))
        assert stage in line and "File too large" in line and str(cache) in line
    recovers()


@on_linux
def test_a_full_disk_ends_the_recording_and_not_the_conversation(s2s, question, tmp_path):
    result = s2s.run("talk", "--input", question, "--record=call.wav", *FAKE_MODELS, largest_file=30_001)
    assert "noon." in result.stdout
    assert "call.wav stopped early: File too large" in complaint(result)
    assert len(read_audio(tmp_path / "call.wav", 16_000)) == pytest.approx(30_000 / 4, abs=200)
    replayed = replay(tmp_path / "call.wav")
    assert replayed.steps > 10 and replayed.difference is None


@on_linux
def test_a_full_disk_keeps_the_file_that_was_to_be_replaced(s2s, tmp_path):
    (old := tmp_path / "old.wav").write_text("Precious.")
    result = s2s.run("say", "Hello there", "--output=old.wav", *FAKE_MODELS, largest_file=10_000)
    assert "Cannot write old.wav: File too large" in complaint(result)
    assert (list(tmp_path.iterdir()), old.read_text()) == ([old], "Precious.")


@on_linux
def test_a_full_disk_under_the_transcript_loses_only_that(s2s, question, tmp_path):
    with Path("/dev/full").open("w") as full:
        result = s2s.run("talk", "--input", question, "--output=answer.wav", *FAKE_MODELS, stdout=full)
    assert "standard output: No space left" in complaint(result)
    assert (tmp_path / "answer.wav").exists()
