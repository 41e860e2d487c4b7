"""Text that arrives in pieces, turned into the tokens that it would have had whole."""

import re
import unicodedata
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

from tokenizers import Regex, models, pre_tokenizers

from .config import Qwen3Error

# Qwen's rule for where tokens may not merge, with a bound on the length of a run.
_PIECE = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}{1,48}|\p{N}"
    r"| ?[^\s\p{L}\p{N}]{1,16}[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_SPACES = re.compile(r"\s+")
_BREAK = re.compile(r"[ ，、；。！？]")
_SYLLABLE = re.compile(r"[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")

# A passage's length is in beats: about one token of English, which takes 0.29 s to say.
SECONDS_A_BEAT = 0.29
_SHORTEST_SENTENCE = 6
_USUAL_PASSAGE = 100
_LONG_PASSAGE = 160
_LONGEST_PASSAGE = 220


class Vocabulary:
    """Knows no control tokens, so no text can turn into one."""

    def __init__(self, folder: Path) -> None:
        try:
            self._merges = models.BPE.from_file(str(folder / "vocab.json"), str(folder / "merges.txt"))
        except Exception as error:
            raise Qwen3Error(f"cannot read vocab.json and merges.txt in {folder}: {error}") from None
        self._splitter = pre_tokenizers.Split(Regex(_PIECE), "isolated")
        self._bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)

    def pieces(self, text: str) -> list[str]:
        printable = unicodedata.normalize("NFC", text).encode(errors="ignore").decode()
        return [piece for piece, _ in self._splitter.pre_tokenize_str(printable)]

    def tokens(self, piece: str) -> list[int]:
        ((spelling, _),) = self._bytes.pre_tokenize_str(piece)
        return [token.id for token in self._merges.tokenize(spelling)]

    def encode(self, text: str) -> list[int]:
        return [token for piece in self.pieces(text) for token in self.tokens(piece)]


@dataclass
class Passage:
    """The text of one generation."""

    tokens: list[int] = field(default_factory=list)
    characters: int = 0
    beats: float = 0
    speakable: bool = False
    closed: bool = False


class Script:
    """An utterance's text as passages: one for an ordinary reply, or one a sentence if `by_sentence`."""

    def __init__(self, vocabulary: Vocabulary, by_sentence: bool) -> None:
        self._by_sentence = by_sentence
        self._vocabulary = vocabulary
        self._passages = deque([Passage()])
        self._open = self._passages[0]
        self._unsettled = ""
        self._finished = False

    def write(self, text: str) -> None:
        if self._finished:
            return
        pieces = self._vocabulary.pieces(_SPACES.sub(" ", self._unsettled + text))
        self._unsettled = pieces.pop() if pieces else ""  # more text could still change its tokens
        for piece in pieces:
            self._add(piece)

    def end_sentence(self) -> None:
        """The text so far ends a sentence, where a passage may end."""
        if self._open.beats >= (_SHORTEST_SENTENCE if self._by_sentence else _USUAL_PASSAGE):
            self._settle()
            self._next_passage()

    def finish(self) -> None:
        self._settle()
        self._open.closed = self._finished = True

    def take(self) -> Passage | None:
        """The next passage, once there is enough of it to begin."""
        while self._passages and self._passages[0].closed and not self._passages[0].speakable:
            self._passages.popleft()
        if (
            self._passages
            and self._passages[0].speakable
            and (self._passages[0].closed or not self._by_sentence)
        ):
            return self._passages.popleft()
        return None

    @property
    def exhausted(self) -> bool:
        return self._finished and not any(passage.speakable for passage in self._passages)

    def _settle(self) -> None:
        self._add(self._unsettled.rstrip())
        self._unsettled = ""

    def _next_passage(self) -> None:
        self._open.closed = True
        self._open = Passage()
        self._passages.append(self._open)

    def _add(self, piece: str) -> None:
        if self._open.beats >= (_LONG_PASSAGE if _BREAK.match(piece) else _LONGEST_PASSAGE):
            self._next_passage()
        passage = self._open
        passage.characters += len(piece)
        if piece := piece if passage.tokens else piece.lstrip():
            tokens = self._vocabulary.tokens(piece)
            passage.tokens += tokens
            passage.beats += max(len(tokens), len(_SYLLABLE.findall(piece)), 2 * piece.isdigit())
            passage.speakable |= any(map(str.isalnum, piece))
