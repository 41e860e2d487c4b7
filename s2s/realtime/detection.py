"""The `turn_detection` object, and what it means for the dialogue."""

from dataclasses import replace
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from s2s.dialogue.settings import Options
from s2s.realtime.wire import Shape, one_of

_PATIENCE = {"low": 2.0, "medium": 1.0, "auto": 1.0, "high": 0.5}
"""In the proportions of OpenAI's longest waits: 8, 4 and 2 seconds."""


class _Detection(Shape):
    create_response: bool = True
    interrupt_response: bool = True

    def applied(self, options: Options) -> Options:
        return replace(options, create_reply=self.create_response, interrupt_reply=self.interrupt_response)


class SemanticVad(_Detection):
    type: Literal["semantic_vad"] = "semantic_vad"
    eagerness: Literal["low", "medium", "high", "auto"] = "auto"

    def applied(self, options: Options) -> Options:
        return replace(super().applied(options), patience=_PATIENCE[self.eagerness])


class ServerVad(_Detection):
    """It too ends turns adaptively, unless `silence_duration_ms` is given."""

    type: Literal["server_vad"] = "server_vad"
    threshold: float | None = Field(None, ge=0, le=1)
    prefix_padding_ms: int | None = Field(None, ge=0, le=10_000)
    silence_duration_ms: int | None = Field(None, ge=0, le=60_000)
    idle_timeout_ms: int | None = Field(None, gt=0, le=3_600_000)

    def applied(self, options: Options) -> Options:
        if self.silence_duration_ms is not None:
            options = replace(options, turn_detection="silence", silence=self.silence_duration_ms / 1000)
        return replace(
            super().applied(options),
            threshold=self.threshold,
            pre_roll=_seconds(self.prefix_padding_ms),
            idle_timeout=_seconds(self.idle_timeout_ms),
        )


def _seconds(milliseconds: int | None) -> float | None:
    return None if milliseconds is None else milliseconds / 1000


TurnDetection = Annotated[
    SemanticVad | ServerVad, BeforeValidator(one_of({"server_vad": ServerVad, "semantic_vad": SemanticVad}))
]
