"""A reply's text, on its way from the LLM to the TTS."""

from collections import deque

from s2s.text import PhraseSplitter, ReasoningFilter, SpeechFilter

WRITING_SPEED = 600
"""Characters a second given to the TTS: ample, yet a long reply never becomes audio all at once."""


class Script:
    def __init__(self, now: float) -> None:
        self.text = ""
        """As written, without reasoning."""
        self.whole = False
        self.unwritten = ""
        """Speakable text that the TTS has not been given."""
        self._reasoning = ReasoningFilter()
        self._speech = SpeechFilter()
        self._sentences = PhraseSplitter()
        self._sentence_ends: deque[int] = deque()
        self._split = 0
        self._allowance = float(WRITING_SPEED)
        self._allowed_at = now

    def add(self, piece: str) -> None:
        self._keep(self._reasoning.push(piece))

    def end(self) -> None:
        self._keep(self._reasoning.flush())
        self.unwritten += self._speech.flush()
        self.whole = True

    def take(self, now: float) -> str:
        """The next text for the TTS."""
        self._allowance = min(WRITING_SPEED, self._allowance + WRITING_SPEED * (now - self._allowed_at))
        self._allowed_at = now
        text, self.unwritten = self.unwritten[: int(self._allowance)], self.unwritten[int(self._allowance) :]
        self._allowance -= len(text)
        for sentence in self._sentences.push(text):
            self._split += len(sentence)
            self._sentence_ends.append(self._split)
        return text

    def passes_sentence_end(self, spoken: int) -> bool:
        """Whether speech that has reached this offset has finished a sentence since the last call."""
        passed = False
        while self._sentence_ends and self._sentence_ends[0] <= spoken:
            self._sentence_ends.popleft()
            passed = True
        return passed

    def written_offset(self, spoken: int) -> int:
        return self._speech.written_offset(spoken)

    def _keep(self, text: str) -> None:
        self.text += text
        self.unwritten += self._speech.push(text)
