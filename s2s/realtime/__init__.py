"""The OpenAI Realtime protocol, as a pure translation: JSON in and out, commands and events behind."""
