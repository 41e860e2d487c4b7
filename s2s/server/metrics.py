"""What Prometheus is told. No label comes from a caller, so none can leak words or multiply series."""

from collections.abc import Iterator
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from s2s.dialogue.events import Closed, Event, ReplyStatus, Transcribed, TurnReport
from s2s.server.admission import Admission

_STAGES = ("vad", "stt", "llm", "tts", "hold")
_QUEUES = ("stt", "llm", "tts")
_SECONDS = (0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 1, 1.5, 2, 3, 5, 10)
_TOTALS = {
    "underruns": "Times that a reply's audio ran dry.",
    "discarded_guesses": "Speculative replies that were thrown away.",
    "discarded_tokens": "Pieces of text that those had received.",
}


class Metrics:
    def __init__(self, admission: Admission) -> None:
        self._admission = admission
        self.registry = registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)

        def seconds(name: str, meaning: str, *labels: str) -> Histogram:
            return Histogram(f"s2s_{name}_seconds", meaning, labels, registry=registry, buckets=_SECONDS)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"s2s_{name}", meaning, labels, registry=registry)

        stages = seconds("stage", "Each stage's share of a reply's delay.", "stage")
        queues = seconds("queue", "The part of a stage that was spent behind other work.", "stage")
        self._timings = {
            "first_audio_latency": seconds("first_audio", "From the caller's last word to the first sound."),
            **{f"{stage}_latency": stages.labels(stage) for stage in _STAGES},
            **{f"{stage}_wait": queues.labels(stage) for stage in _QUEUES},
        }
        replies = counter("replies", "Replies, by how they ended.", "status")
        self._replies = {status: replies.labels(status) for status in get_args(ReplyStatus)}
        self._totals = {name: counter(name, meaning) for name, meaning in _TOTALS.items()}
        self._lost_turns = counter("failed_transcriptions", "Turns that could not be transcribed.")
        self._lost_calls = counter("failed_calls", "Calls that a fault of the server ended.")

    def observe(self, event: Event) -> None:
        if isinstance(event, TurnReport):
            self._replies[event.status].inc()
            for name, histogram in self._timings.items():
                if (seconds := getattr(event, name)) is not None:
                    histogram.observe(seconds)
            for name, total in self._totals.items():
                total.inc(getattr(event, name))
        elif isinstance(event, Transcribed) and event.error:
            self._lost_turns.inc()
        elif isinstance(event, Closed) and event.error:
            self._lost_calls.inc()

    def collect(self) -> Iterator[Metric]:
        """The admission keeps its own counts, which are read at each scrape."""
        admission = self._admission
        taken = GaugeMetricFamily("s2s_open", "Calls or speech requests under way.", labels=["kind"])
        limit = GaugeMetricFamily("s2s_capacity", "How many may be under way.", labels=["kind"])
        given = CounterMetricFamily("s2s_admitted", "Those that were let in.", labels=["kind"])
        refused = CounterMetricFamily("s2s_refused", "Those that got a 503.", labels=["kind", "reason"])
        for kind, places in (("call", admission.calls), ("speech", admission.speech)):
            taken.add_metric([kind], places.taken)
            given.add_metric([kind], places.given)
            if places.limit is not None:
                limit.add_metric([kind], places.limit)
            for reason, count in places.refused.items():
                refused.add_metric([kind, reason], count)
        yield from (taken, limit, given, refused)
        yield GaugeMetricFamily("s2s_draining", "1 once the server is shutting down.", admission.draining)
