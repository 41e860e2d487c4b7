"""Speech from any server that speaks OpenAI's speech API."""

from .handler import OpenAITTSArguments, OpenAITTSHandler

__all__ = ["OpenAITTSArguments", "OpenAITTSHandler"]
