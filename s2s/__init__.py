"""A full-duplex speech-to-speech voice agent."""
