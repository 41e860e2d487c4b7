import threading
import time

import pytest

from s2s.contracts import Urgency
from s2s.cores import Cores
from s2s.runtime.workers import Job, Worker


def test_the_most_urgent_thread_goes_next():
    cores, order, threads = Cores(), [], []

    def step(name, urgency):
        cores.set_urgency(urgency)
        with cores:
            order.append(name)

    with cores:
        for waiter in [("spare", Urgency.SPARE), ("first", Urgency.AWAITED), ("second", Urgency.AWAITED)]:
            threads.append(threading.Thread(target=step, args=waiter))
            threads[-1].start()
            while len(cores._waiting) < len(threads):
                time.sleep(0.001)
    for thread in threads:
        thread.join()
    assert order == ["first", "second", "spare"]


@pytest.mark.parametrize(("urgency", "strained"), [(Urgency.AHEAD, True), (Urgency.SPARE, False)])
def test_only_needed_work_strains_the_cores_and_only_for_a_while(monkeypatch, urgency, strained):
    clock = type("Clock", (), {"now": 100.0, "monotonic": lambda self: self.now})()
    monkeypatch.setattr("s2s.cores.time", clock)
    cores = Cores()
    cores.set_urgency(urgency)
    with cores:
        clock.now += 3
    assert cores.strained == strained
    clock.now += 3
    assert not cores.strained


def test_spare_work_waits_while_the_cores_are_strained(monkeypatch):
    monkeypatch.setattr(Cores, "strained", True)
    worker, done = Worker("test"), {urgency: threading.Event() for urgency in (Urgency.SPARE, Urgency.GUESS)}

    def finish(event):
        event.set()
        yield

    for urgency, event in done.items():
        worker.submit(Job(finish(event), urgency))
    assert done[Urgency.GUESS].wait(10) and not done[Urgency.SPARE].wait(0.2)
    monkeypatch.setattr(Cores, "strained", False)
    assert done[Urgency.SPARE].wait(10)
    worker.close()
