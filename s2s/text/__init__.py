"""Written text on its way to being spoken. Pure."""

from s2s.text.markup import SpeechFilter
from s2s.text.phrases import PhraseSplitter
from s2s.text.reasoning import ReasoningFilter

__all__ = ["PhraseSplitter", "ReasoningFilter", "SpeechFilter"]
