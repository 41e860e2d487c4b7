"""A transformers chat checkpoint, run in this process."""

from .handler import LocalLLMArguments, LocalLLMHandler

__all__ = ["LocalLLMArguments", "LocalLLMHandler"]
