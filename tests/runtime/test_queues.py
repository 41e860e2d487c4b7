import threading

import pytest

from s2s.contracts import Busy, Urgency
from s2s.dialogue.commands import CancelReply, CommitAudio, CreateReply
from s2s.dialogue.work import Began, Result
from s2s.runtime.inbox import MAX_COMMANDS, Heard, Inbox
from s2s.runtime.workers import Job, Worker
from tests.fakes import silence


def test_a_cancel_overtakes_audio_but_not_the_request_that_it_cancels():
    inbox = Inbox()
    inbox.put_command(CreateReply())
    inbox.put_audio(silence(0.5))
    inbox.put_command(CancelReply())
    inbox.put_command(CommitAudio())
    inbox.put_result(Result(1, Began()))
    order = [type(item) for item in iter(lambda: inbox.get(0, audio=True), None)]
    assert order == [Result, CreateReply, CancelReply, Heard, Heard, CommitAudio]


def test_a_full_inbox_refuses_commands():
    inbox = Inbox()
    for _ in range(MAX_COMMANDS):
        inbox.put_command(CreateReply())
    with pytest.raises(Busy):
        inbox.put_command(CreateReply())


def test_the_most_urgent_job_runs_first_and_equals_take_turns():
    worker, order, go, done = Worker("test"), [], threading.Event(), threading.Event()

    def steps(name, step=None):
        for _ in range(2):
            yield step() if step else order.append(name)

    worker.submit(Job(steps("gate", go.wait), Urgency.RUNNING_DRY))
    worker.submit(Job(steps("guess"), Urgency.GUESS))
    worker.submit(Job(steps("cancelled"), Urgency.AWAITED, cancelled=True))
    worker.submit(Job(steps("ahead"), Urgency.AHEAD))
    worker.submit(Job(steps("a"), Urgency.AWAITED))
    worker.submit(Job(steps("b"), Urgency.AWAITED))
    worker.submit(Job(steps("last", lambda: order.count("guess") == 2 and done.set()), Urgency.GUESS))
    go.set()
    assert done.wait(10)
    worker.close()
    assert order == ["a", "b", "a", "b", "ahead", "ahead", "guess", "guess"]
