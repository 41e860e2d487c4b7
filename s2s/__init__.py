"""A full-duplex speech-to-speech voice agent."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from s2s.audio.local import LocalAudioStreamer as LocalAudioStreamer
    from s2s.audio.recording import RecordingStreamer as RecordingStreamer
    from s2s.client.remote import RemotePipeline as RemotePipeline
    from s2s.config import load_settings as load_settings
    from s2s.contracts import S2SError as S2SError
    from s2s.dialogue.settings import Options as Options
    from s2s.dialogue.settings import SpeculativeTurns as SpeculativeTurns
    from s2s.pipeline import SpeechToSpeechPipeline as SpeechToSpeechPipeline
    from s2s.runtime.runtime import Runtime as Runtime

# Imported on first use, so that a handler or `s2s --help` does not pay for the whole product.
_HOMES = {
    "LocalAudioStreamer": "s2s.audio.local",
    "Options": "s2s.dialogue.settings",
    "RecordingStreamer": "s2s.audio.recording",
    "RemotePipeline": "s2s.client.remote",
    "Runtime": "s2s.runtime.runtime",
    "S2SError": "s2s.contracts",
    "SpeculativeTurns": "s2s.dialogue.settings",
    "SpeechToSpeechPipeline": "s2s.pipeline",
    "load_settings": "s2s.config",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 's2s' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
