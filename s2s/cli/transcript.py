"""A conversation as lines of text."""

from collections.abc import Callable
from functools import partial

from s2s.bench.turns import STAGES, milliseconds
from s2s.cli.terminal import show
from s2s.contracts import Message
from s2s.dialogue.events import (
    Event,
    MessageAdded,
    ReplyEnded,
    ReplyText,
    ToolCalled,
    Transcribed,
    TurnReport,
)

_INDENT = " " * len("Agent: ")
_RESULT_WIDTH = 100


class Transcript:
    """Writes the conversation as it happens, the agent's words as they come."""

    def __init__(self, fail: Callable[[str], None], write: Callable[[str], None] | None = None) -> None:
        self.heard = False
        self._fail = fail
        self._write = write or partial(show, end="")
        self._in_reply = False

    def __call__(self, event: Event) -> None:
        match event:
            case Transcribed(error=str(error)):
                self._fail(error)
            case Transcribed(text=text) | MessageAdded(message=Message("user", text)) if text:
                self.heard = True
                self._line("You:", text)
            case ReplyText(text=text):
                self._write(("" if self._in_reply else "Agent: ") + _indented(text))
                self._in_reply = True
            case ToolCalled(call=call):
                self._line("Tool:", f"{call.name} {call.arguments}")
            case MessageAdded(message=Message("tool", result)):
                rest = "…" if len(result) > _RESULT_WIDTH else ""
                self._line("Gave:", " ".join(result[:_RESULT_WIDTH].split()) + rest)
            case ReplyEnded(status=status, error=error):
                self.end_line("" if status == "completed" else f" [{status.replace('_', ' ')}]")
                if error:
                    self._fail(error)
            case TurnReport(first_audio_latency=float(latency)):
                stages = (f"{name} {milliseconds(getattr(event, key))}" for key, name in STAGES.items())
                gaps = f"; {event.underruns} underruns" if event.underruns else ""
                self._line("", f"{milliseconds(latency)} ms to first sound ({', '.join(stages)}){gaps}")

    def end_line(self, remark: str = "") -> None:
        if self._in_reply:
            self._in_reply = False
            self._write(f"{remark}\n")

    def _line(self, label: str, text: str) -> None:
        self.end_line()
        self._write(f"{label:{len(_INDENT)}}{_indented(text)}\n")


def _indented(text: str) -> str:
    """So that no line of anyone's text can pass for another speaker's."""
    return text.replace("\n", f"\n{_INDENT}")
