"""The threads and queues that run dialogues on shared models."""
