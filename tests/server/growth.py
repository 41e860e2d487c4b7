"""CPU time and memory at 1, 10 and 100 times the usual job: .venv/bin/python -m tests.server.growth

The server is the soak's. Turns are manual, so that nothing waits for the clock.
"""

import json
from pathlib import Path

from tests.server import soak
from tests.server.excess import status
from tests.server.serving import calling

TEXT_ONLY = {"output_modalities": ["text"]}


def completion(fields):
    """As many answers as the user's last word says, or else one."""
    last = fields["messages"][-1]["content"].split()[-1]
    for word in f"{soak.ANSWER} ".split() * (int(last) if last.isdecimal() else 1):
        yield b"data: %s\n\n" % json.dumps({"choices": [{"delta": {"content": f" {word}"}}]}).encode()
    yield b"data: [DONE]\n\n"


def turn(caller, times, sound):
    for _ in range(times):
        caller.socket.send(soak.append(sound))
    caller.send("input_audio_buffer.commit")
    caller.send("response.create", response=TEXT_ONLY)
    caller.until("response.done")


def history(caller, times, _):
    for _ in range(10 * times):
        caller.type(soak.QUESTIONS[0])
        caller.send("response.create", response=TEXT_ONLY)
        caller.until("response.done")


def reply(caller, times, _):
    caller.type(f"Say it {times}")
    caller.send("response.create")
    assert caller.until("response.done")["response"]["status"] == "completed"


def main():
    sound = b"".join(soak.spoken_questions()).ljust(5 * 2 * soak.RATE, b"\0")[: 5 * 2 * soak.RATE]
    with soak.server(completion) as (pid, url):
        for job in (turn, history, reply):
            for times in (1, 1, 10, 100):  # the first warms up
                with calling(url.split("/")[2], max_size=None) as caller:
                    caller.listen_with(turn_detection=None)
                    Path(f"/proc/{pid}/clear_refs").write_text("5")  # resets the peak
                    memory, (_, spent) = status(pid, "VmRSS"), soak.gauges(pid)
                    job(caller, times, sound)
                    cpu, grown = soak.gauges(pid)[1] - spent, status(pid, "VmHWM") - memory
                print(f"{job.__name__} x {times}: {cpu:.2f} s of CPU, {grown / 2**20:+.0f} MB", flush=True)


main()
