"""Speech by Piper, streamed from the middle of its model."""

from .handler import PiperTTSArguments, PiperTTSHandler

__all__ = ["PiperTTSArguments", "PiperTTSHandler"]
