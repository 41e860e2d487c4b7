"""Speech to text by Whisper."""

from .handler import WhisperSTTArguments, WhisperSTTHandler

__all__ = ["WhisperSTTArguments", "WhisperSTTHandler"]
