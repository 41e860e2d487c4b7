"""Threads that serve every session's jobs, a step at a time, the most urgent first."""

import threading
from collections.abc import Generator
from dataclasses import dataclass

from s2s.contracts import Urgency
from s2s.cores import Abandoned, Claim
from s2s.machine import all_cores

STRAIN_POLL = 0.05


@dataclass(eq=False)
class Job:
    """`steps` must handle its own errors. It is closed on the worker's thread when it is cancelled."""

    steps: Generator[None, None, None]
    urgency: Urgency
    cancelled: bool = False

    @property
    def rank(self) -> int:
        return -1 if self.cancelled else self.urgency  # closing frees what the next job may need


class Worker:
    """Its queue is bounded by the sessions, each of which has only a few jobs at a time."""

    def __init__(self, name: str, threads: int = 1) -> None:
        self._jobs: list[Job] = []
        self._changed = threading.Condition()
        self._closed = False
        self.threads = [threading.Thread(target=self._serve, name=name, daemon=True) for _ in range(threads)]
        for thread in self.threads:
            thread.start()

    def submit(self, job: Job) -> None:
        with self._changed:
            self._jobs.append(job)
            self._changed.notify()

    def close(self) -> None:
        """Each thread ends after the step that it is in."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _serve(self) -> None:
        job = None
        while job := self._next(job):
            if job.cancelled or self._closed:
                job.steps.close()
                job = None
                continue
            if not self._step(job):
                job = None

    def _step(self, job: Job) -> bool:
        """Whether the job has more to do. The step is as urgent as any job that has to wait for it."""

        def urgency() -> Urgency:
            return min([job.urgency, *(each.urgency for each in self._jobs[:] if not each.cancelled)])

        all_cores.claim(Claim(urgency, lambda: job.cancelled))
        try:
            next(job.steps)
        except (StopIteration, Abandoned):
            return False
        return True

    def _next(self, unfinished: Job | None) -> Job | None:
        with self._changed:
            if unfinished:
                self._jobs.append(unfinished)  # behind its equals, so that they take turns
            while True:
                self._changed.wait_for(lambda: self._jobs or self._closed)
                job = min(self._jobs, key=lambda job: job.rank, default=None)
                if job is None:
                    return None
                if job.rank < Urgency.SPARE or self._closed or not all_cores.strained:
                    self._jobs.remove(job)
                    return job
                self._changed.wait(STRAIN_POLL)
