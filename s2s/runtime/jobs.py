"""One session's jobs on the shared models."""

import logging
from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from threading import Semaphore

from s2s.contracts import Busy, Prompt, S2SError, SpeechEnd, Urgency, Utterance
from s2s.dialogue.work import (
    Answer,
    Began,
    Cancel,
    Finish,
    Generated,
    Judge,
    Outcome,
    Prepare,
    Prioritize,
    Release,
    Result,
    Transcribe,
    Work,
    Write,
)
from s2s.runtime.handlers import Handlers
from s2s.runtime.workers import Job, Worker

log = logging.getLogger(__name__)

Outcomes = Generator[Outcome | None, None, None]

MAX_TRANSCRIPTIONS = 4
"""With this many jobs on the STT worker, a session leaves further audio in its inbox."""


class Jobs:
    """Carries out a dialogue's work. Only the session's thread calls it; `report` is called from any."""

    def __init__(
        self,
        handlers: Handlers,
        stt: Worker,
        llm: Worker,
        asides: Semaphore,
        report: Callable[[Result], None],
    ) -> None:
        """`asides` counts the voice's places for spoken asides, which all sessions share."""
        self._asides = asides
        self._handlers, self._stt, self._llm, self._report = handlers, stt, llm, report
        self._chat = handlers.llm.chat()
        self._jobs: dict[int, Job] = {}
        self._listening: set[int] = set()
        self._utterances: dict[int, Utterance] = {}

    @property
    def behind(self) -> bool:
        return len(self._listening) >= MAX_TRANSCRIPTIONS

    def run(self, work: Work) -> None:
        number, handlers = work.job, self._handlers
        utterance = self._utterances.get(number)
        match work:
            case Transcribe(_, audio, language, usual, urgency):
                self._listen(number, urgency, lambda: handlers.stt.transcribe(audio, language, usual))
            case Judge(_, audio) if turn := handlers.turn:
                self._listen(number, Urgency.AWAITED, lambda: turn.finished(audio))
            case Prepare(_, prompt):
                self._submit(self._llm, number, Urgency.SPARE, self._preparing(prompt))
            case Answer():
                self._answer(work)
            case Write(_, text) if utterance:
                self._direct(number, partial(utterance.write, text))
            case Finish() if utterance:
                self._direct(number, utterance.finish)
            case Release() if utterance:
                self._direct(number, utterance.release)
            case Prioritize(_, urgency) if job := self._jobs.get(number):
                job.urgency = urgency
            case Cancel():
                self._cancel(number)

    def close(self) -> None:
        for number in [*self._jobs, *self._utterances]:
            self._cancel(number)

    def _cancel(self, number: int) -> None:
        self._listening.discard(number)
        if job := self._jobs.pop(number, None):
            job.cancelled = True
        if utterance := self._utterances.pop(number, None):
            self._direct(number, utterance.cancel)

    def _direct(self, number: int, order: Callable[[], None]) -> None:
        """An utterance that throws fails its own reply."""
        try:
            order()
        except Exception as error:
            _log_failure(error)
            self._report(Result(number, SpeechEnd(error)))

    def _listen(self, number: int, urgency: Urgency, call: Callable[[], Outcome]) -> None:
        self._listening.add(number)
        self._submit(self._stt, number, urgency, _once(call))

    def _preparing(self, prompt: Prompt) -> Outcomes:
        yield from self._chat.prepare(prompt)

    def _answer(self, work: Answer) -> None:
        spoken_aside = work.apart and work.speech
        if spoken_aside and not self._asides.acquire(blocking=False):
            refusal = Busy("The voice has no place for another out-of-band reply. Ask for text, or wait.")
            self._report(Result(work.job, SpeechEnd(refusal)))
            return

        def tell(outcome: Outcome) -> None:
            if isinstance(outcome, SpeechEnd):
                if spoken_aside:
                    self._asides.release()
                if outcome.error:
                    _log_failure(outcome.error)
            self._report(Result(work.job, outcome))

        def pieces() -> Outcomes:
            chat = self._handlers.llm.chat() if work.apart else self._chat
            with closing(chat.reply(work.prompt)) as reply:
                for piece in reply:
                    yield piece or None
            yield Generated()

        try:
            if work.speech:
                self._utterances[work.job] = self._handlers.tts.speak(work.speech, tell)
        except Exception as error:
            tell(SpeechEnd(error))
        else:
            self._submit(self._llm, work.job, work.urgency, pieces())

    def _submit(self, worker: Worker, number: int, urgency: Urgency, outcomes: Outcomes) -> None:
        def tell(outcome: Outcome) -> None:
            self._listening.discard(number)
            self._report(Result(number, outcome))

        def steps() -> Generator[None, None, None]:
            self._report(Result(number, Began()))
            try:
                with closing(outcomes):
                    for outcome in outcomes:
                        if outcome is not None:
                            tell(outcome)
                        yield
            except Exception as error:
                _log_failure(error)
                tell(error)
            finally:
                self._jobs.pop(number, None)

        self._jobs[number] = job = Job(steps(), urgency)
        worker.submit(job)


def _once(call: Callable[[], Outcome]) -> Outcomes:
    yield call()


def _log_failure(error: Exception) -> None:
    log.error("%s", error, exc_info=None if isinstance(error, S2SError) else error)
