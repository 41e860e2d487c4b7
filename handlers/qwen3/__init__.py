"""A streaming Qwen3-TTS engine."""
