"""The rules of conversation, as pure code: no thread, clock, socket or model."""
