"""The real server process on a bad day: told to stop, or with nowhere to write."""

import fcntl
import json
import os
import signal
import sys
import time
from pathlib import Path

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from tests.cli.plugin import FAKE_MODELS
from tests.server.serving import calling
from tests.server.test_capacity import readiness, reply_to, scrape
from tests.server.test_guard import ask, say

linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs /dev/full, and a pipe of a chosen size")


def serve(s2s, *settings, **options):
    process = s2s.start("serve", "--port=0", *FAKE_MODELS, *(f"--set={each}" for each in settings), **options)
    for line in process.stdout:
        process.lines = [*getattr(process, "lines", []), line]
        if "Listening" in line:
            return process, line.split("/")[2]
    raise AssertionError(process.lines)


def drain(process, address):
    process.send_signal(signal.SIGTERM)
    while readiness(address) != (503, "draining"):
        time.sleep(0.01)


def test_sigterm_lets_a_call_finish_refuses_the_next_and_logs_json(s2s):
    process, address = serve(s2s, "server.drain_seconds=600", "server.log_format=json")
    with calling(address) as caller:
        drain(process, address)
        process.send_signal(signal.SIGTERM)  # some supervisors send it twice
        with pytest.raises(InvalidStatus) as refused, calling(address):
            pass
        assert json.loads(refused.value.response.body)["error"]["code"] == "server_draining"
        assert (say(address, {}).status, ask(address, "GET", "/health", {}).status) == (503, 200)
        assert scrape(address)["s2s_draining"] == 1
        assert reply_to(caller, "Private words.") == reply_to(caller) == "completed"
    assert process.wait(30) == 0

    entries = [json.loads(line) for line in [*process.lines, *process.stdout]]
    assert {entry["level"] for entry in entries} == {"info"} and "Private" not in str(entries)
    turn = next(entry for entry in entries if entry["message"] == "turn")
    assert turn["status"] == "completed" and turn["first_audio_latency"] >= 0


def test_a_call_that_outlasts_the_drain_is_told_to_reconnect_though_a_model_is_stuck(s2s):
    process, address = serve(s2s, "server.drain_seconds=0.2", "llm.hang=working")
    with calling(address) as caller, pytest.raises(ConnectionClosed) as closed:
        caller.type("Hello.")
        caller.send("response.create")
        next(line for line in process.stdout if "hanging" in line)
        process.send_signal(signal.SIGTERM)
        caller.until("response.done")
    assert (closed.value.rcvd.code, process.wait(30)) == (1012, 0)


def test_ctrl_c_does_not_wait_for_a_drain(s2s):
    process, address = serve(s2s, "server.drain_seconds=600")
    with calling(address):
        drain(process, address)
        process.send_signal(signal.SIGINT)
        assert process.wait(10) == 130


def test_a_failure_to_start_is_json_too(s2s):
    result = s2s.run(
        "serve", "--port=0", "--set=server.log_format=json", "--set=stt.fail=loading", *FAKE_MODELS
    )
    last = [json.loads(line) for line in result.stderr.splitlines()][-1]
    assert (result.returncode, last["level"], last["message"]) == (1, "error", "The model is broken.")


@linux
@pytest.mark.parametrize("trouble", ["full disk", "broken pipe", "unread pipe"])
def test_calls_go_on_with_nowhere_to_log(s2s, trouble):
    reader, writer = os.pipe()
    with (
        os.fdopen(reader, "rb") as unread,
        os.fdopen(writer, "wb") as pipe,
        Path("/dev/full").open("wb") as disk,
    ):
        log = disk if trouble == "full disk" else pipe
        if trouble == "broken pipe":
            unread.close()
        process, address = serve(s2s, "telemetry.path=/dev/full", stderr=log)
        if trouble == "unread pipe":
            room = fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
            os.read(reader, room)
            os.write(writer, bytes(room))
        with calling(address) as caller:
            caller.send("session.update", session={"type": "realtime", "output_modalities": ["text"]})
            assert {reply_to(caller) for _ in range(5)} == {"completed"}
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 0
