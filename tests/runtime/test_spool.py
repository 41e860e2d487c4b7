import errno
import json
import os
import queue
import subprocess
import sys
import threading

from s2s.config import TelemetryArguments
from s2s.dialogue.commands import CreateReply
from s2s.dialogue.events import TurnReport
from s2s.runtime.runtime import Runtime
from s2s.runtime.spool import Spool
from tests.fakes import Listener, fake_handlers


def test_a_failure_is_told_once_and_its_lost_lines_are_counted():
    told, written = queue.SimpleQueue(), []

    def write(line):
        if line == "no room":
            raise OSError(errno.ENOSPC, "Full")
        written.append(line)

    spool = Spool(write, lambda error: told.put(error.errno), told.put)
    for line in ("first", "no room", "no room", "no room", "last"):
        spool.put(line)
    assert (told.get(timeout=30), told.get(timeout=30), written) == (errno.ENOSPC, 3, ["first", "last"])
    spool.close()


def test_a_stuck_writer_holds_nobody_up_and_little_memory():
    go_on, told, written = threading.Event(), queue.SimpleQueue(), []
    spool = Spool(lambda line: (go_on.wait(), written.append(line)), told.put, told.put)
    for number in range(20_000):
        spool.put(number)
    go_on.set()
    assert told.get(timeout=30) + len(written) == 20_000
    assert written == sorted(written) and len(written) < 5000
    spool.close()


def test_replies_go_on_while_the_telemetry_file_hangs(tmp_path):
    path = tmp_path / "turns.jsonl"
    with Runtime(fake_handlers(), telemetry=TelemetryArguments(path=path)) as runtime:
        path.unlink()
        os.mkfifo(path)  # opening it waits for a reader
        session = runtime.open(events := Listener())
        session.send(CreateReply())
        assert events.next(TurnReport).status == "completed"
    assert json.loads(path.read_text())["status"] == "completed"


def test_a_disk_that_fills_leaves_no_half_line(tmp_path):
    script = """
import pathlib, resource, sys
from s2s.runtime.telemetry import _append
resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))
_append(path := pathlib.Path(sys.argv[1]), "whole\\n")
_append(path, "does not fit\\n")
"""
    result = subprocess.run([sys.executable, "-B", "-c", script, tmp_path / "turns"], capture_output=True)
    assert b"OSError" in result.stderr and (tmp_path / "turns").read_text() == "whole\n"
