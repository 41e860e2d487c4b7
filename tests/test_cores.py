import threading
import time

import pytest

from s2s.contracts import Urgency
from s2s.cores import Claim, Cores
from s2s.machine import all_cores
from s2s.runtime.workers import Job, Worker


def test_the_most_urgent_thread_goes_next():
    cores, order, threads = Cores(), [], []

    def step(name, urgency):
        cores.claim(Claim(lambda: urgency))
        with cores:
            order.append(name)

    with cores:
        for waiter in [("spare", Urgency.SPARE), ("first", Urgency.AWAITED), ("second", Urgency.AWAITED)]:
            threads.append(threading.Thread(target=step, args=waiter))
            threads[-1].start()
            until_waiting(cores, len(threads))
    for thread in threads:
        thread.join()
    assert order == ["first", "second", "spare"]


def until_waiting(cores, threads):
    while len(cores._waiting) < threads:
        time.sleep(0.001)


def steps(order, name, count=1):
    for _ in range(count):
        with all_cores:
            order.append(name)
    yield


def finish(*workers):
    for worker in workers:
        done = threading.Event()
        worker.submit(Job((event.set() for event in [done]), Urgency.GUESS))
        assert done.wait(10)
        worker.close()


def test_nothing_less_urgent_comes_between_the_steps_of_one_call(monkeypatch):
    monkeypatch.setattr("s2s.cores._BREATH", 0.5)
    order, urgent, other = [], Worker("urgent"), Worker("other")
    with all_cores:
        urgent.submit(Job(steps(order, "urgent", 3), Urgency.AWAITED))
        other.submit(Job(steps(order, "other"), Urgency.AHEAD))
        until_waiting(all_cores, 2)
    finish(urgent, other)
    assert order == ["urgent"] * 3 + ["other"]


def test_a_step_is_as_urgent_as_the_job_behind_it():
    order, first, second = [], Worker("first"), Worker("second")
    with all_cores:
        first.submit(Job(steps(order, "guess"), Urgency.GUESS))
        second.submit(Job(steps(order, "ahead"), Urgency.AHEAD))
        until_waiting(all_cores, 2)
        first.submit(Job(steps(order, "awaited"), Urgency.AWAITED))
    finish(first, second)
    assert order[0] == "guess"


def test_a_cancelled_call_ends_at_its_next_step():
    order, worker = [], Worker("test")
    with all_cores:
        worker.submit(job := Job(steps(order, "cancelled", 3), Urgency.AWAITED))
        until_waiting(all_cores, 1)
        job.cancelled = True
        worker.submit(Job(steps(order, "next"), Urgency.AWAITED))
    finish(worker)
    assert order == ["next"]


@pytest.mark.parametrize(("urgency", "strained"), [(Urgency.AHEAD, True), (Urgency.SPARE, False)])
def test_only_needed_work_strains_the_cores_and_only_for_a_while(monkeypatch, urgency, strained):
    clock = type("Clock", (), {"now": 100.0, "monotonic": lambda self: self.now})()
    monkeypatch.setattr("s2s.cores.time", clock)
    cores = Cores()
    cores.claim(Claim(lambda: urgency))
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
