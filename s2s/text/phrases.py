"""Cutting streamed text into the pieces that a TTS model speaks."""

import re

LONGEST = 300
"""Characters in a piece. A longer sentence is cut at a clause, or else at a word."""
FEWEST_WORDS = 3

_SENTENCE_END = re.compile(r"""[.!?…]+["'”’»)\]]*(?=\s)|[。！？।॥؟۔։።]|(?=\n)""")
_CLAUSE_END = re.compile(r"(?<!\d)[,;]|[,;:](?=\s)|[，、；：،؛—]")
_WORD_END = re.compile(r"(?<=\S)(?=\s)")
_SPEAKABLE = re.compile(r"[^\W_]")
_ABBREVIATION = re.compile(
    r"""(?:
        \b(?:Mr|Mrs|Ms|Mx|Dr|Dra|Prof|St|Mt|Sr|Sra|Srta|Jr|Mme|Mlle|Hr|Fr|Nr|Gen|Capt|Lt|Sgt|Rev|Fig)
      | \b(?:vs|cf|approx|ca|bzw|Jan|Feb|Aug|Sept?|Oct|Nov|Dec)
      | (?<![\w°'’])[A-HJ-Z]     # an initial
      | \b[^\W\d]\.[^\W\d]       # e.g., p.m., U.S.
    )\.\Z""",
    re.VERBOSE,
)
_LIST_NUMBER = re.compile(r"\s*\d{1,2}\.")


class PhraseSplitter:
    """Whole sentences by default, and a shorter phrase for a caller who cannot wait.

    The pieces join up to the text exactly, and the sentences are the same however the text arrives.
    """

    def __init__(self) -> None:
        self.pending = ""
        """The text that no piece has taken yet."""

    def push(self, text: str) -> list[str]:
        """The sentences that this text completes."""
        text, start, sentences = self.pending + text, 0, []
        while length := _sentence_length(text[start : start + LONGEST + 1]):
            sentences.append(text[start : start + length])
            start += length
        self.pending = text[start:]
        return sentences

    def take_phrase(self) -> str:
        """The start of the unfinished sentence, if it holds a clause or three whole words; else nothing."""
        length = _phrase_length(self.pending)
        phrase, self.pending = self.pending[:length], self.pending[length:]
        return phrase

    def likely_phrase(self) -> str:
        """What `take_phrase` will give if the newest word proves to be whole."""
        return self.pending[: _phrase_length(self.pending + " ")]

    def flush(self) -> list[str]:
        """The last sentence, which needs no full stop, unless there is nothing in it to say."""
        rest, self.pending = self.pending, ""
        return [rest] if _SPEAKABLE.search(rest) else []


def _phrase_length(text: str) -> int:
    words = _ends(_WORD_END, text)
    return max(_ends(_CLAUSE_END, text) or words[FEWEST_WORDS - 1 :], default=0)


def _sentence_length(text: str) -> int:
    for end in _ends(_SENTENCE_END, text):
        stop_is_final = not (_ABBREVIATION.search(text, 0, end) or _LIST_NUMBER.fullmatch(text, 0, end))
        if stop_is_final or text[end : end + 1] == "\n":
            return end
    if len(text) <= LONGEST:
        return 0
    return max(_ends(_CLAUSE_END, text) or _ends(_WORD_END, text) or [LONGEST])


def _ends(pattern: re.Pattern[str], text: str) -> list[int]:
    """Where the pattern's matches end, once there is something to say."""
    first = _SPEAKABLE.search(text)
    return [match.end() for match in pattern.finditer(text, first.end())] if first else []
