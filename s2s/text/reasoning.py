"""Keeping a model's reasoning out of its reply."""

import regex

_TAG = regex.compile(r"<(/?)(?:think|thinking|thought|reasoning)>")


class ReasoningFilter:
    """Drops `<think>…</think>` and its kin, closed or not, and the blank lines before the answer."""

    def __init__(self) -> None:
        self._held = ""
        self._thinking = False
        self._begun = False

    def push(self, text: str) -> str:
        text, at, answer = self._held + text, 0, ""
        while (tag := _TAG.search(text, at, partial=True)) and not tag.partial:
            answer += "" if self._thinking else text[at : tag.start()]
            self._thinking, at = not tag[1], tag.end()
        end = tag.start() if tag else len(text)
        answer += "" if self._thinking else text[at:end]
        self._held = text[end:]
        answer = answer if self._begun else answer.lstrip()
        self._begun |= bool(answer)
        return answer

    def flush(self) -> str:
        """What looked like the start of a tag, now that the reply has ended."""
        held, self._held = self._held, ""
        return "" if self._thinking else held
