"""Speech by VoXtream, which clones a voice and speaks from the first word."""

from .handler import VoxtreamTTSArguments, VoxtreamTTSHandler

__all__ = ["VoxtreamTTSArguments", "VoxtreamTTSHandler"]
