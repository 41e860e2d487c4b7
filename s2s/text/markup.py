"""Keeping markdown and emoji out of speech."""

from bisect import bisect_right

import regex

_LINE_START = r"(?<=\n[ \t]{0,8})"
_EMOJI = r"(?![©®™])[\p{Extended_Pictographic}\p{Regional_Indicator}\p{Emoji_Modifier}\ufe0f\u20e3]"
_EMOJIS = rf"(?:{_EMOJI}[\u200d\U000e0020-\U000e007f]*)++"

# At each mark, the first pattern that matches is replaced. A mark that none matches is ordinary text.
_RULES = [
    (regex.compile(pattern), replacement)
    for pattern, replacement in [
        (r"<br ?/?>", "\n"),
        (r"</?(?:b|i|u|p|em|strong|code|ul|ol|li)>", ""),
        (_LINE_START + r"```[\w+#-]{0,20}\n", ""),  # a code fence
        (_LINE_START + r"[-*_=|:][-*_=|: ]{2,200}\n", ""),  # a rule, or the line under a table's head
        (_LINE_START + r"(?:#{1,6}|[-*+•]|>+) ", ""),  # a heading, bullet or quotation
        (_LINE_START + r"\|", ""),
        (r"\|", ","),
        (r"(?<=\s)\*{1,2}(?= )|(?<=[\d)])\*{1,2}(?=[\d(])", "*"),  # arithmetic
        (r"(?<=[A-Za-z\d)])\*(?=[A-Za-z\d(])", "*"),
        (r"(?<=[^\W_])_(?=[^\W_])", "_"),  # a_name
        (r"[*_`]+|~~", ""),
        (r"\]\([^\s)]{0,2000}\)", ""),  # a link's address
        (r"(?<=\w)\[", " "),
        (r"(?<=\s)!\[|[\[\]]", ""),
        (r"\\(?=[*_`#\[\]()])", ""),
        (rf"(?<=\p{{L}}){_EMOJIS}(?=\p{{L}})", " "),
        (_EMOJIS, ""),
    ]
]
_MARK = regex.compile(rf"[<`*_|~\[\]\\]|(?<=\s)!|{_LINE_START}[-=:#+•>]|{_EMOJI}")
_CONTEXT = 9  # characters that the patterns look back


class SpeechFilter:
    """Makes the copy of a streamed reply that goes to TTS, the same however the reply arrives.

    Ordinary text passes at once; only what may yet turn out to be markup is held back.
    """

    def __init__(self) -> None:
        self._before = "\n"
        self._held = ""
        self._written = 0
        self._spoken = 0
        self._anchors = [(0, 0)]  # (spoken, written) offsets after each replacement

    def push(self, text: str) -> str:
        return self._filter(text, more=True)

    def flush(self) -> str:
        """What was held back, now that the reply has ended."""
        return self._filter("", more=False)

    def written_offset(self, spoken: int) -> int:
        """How many characters of the written reply lie behind this many of the filtered copy."""
        anchor = bisect_right(self._anchors, spoken, key=lambda offsets: offsets[0]) - 1
        spoken_before, written_before = self._anchors[anchor]
        return min(written_before + spoken - spoken_before, self._written) if spoken else 0

    def _filter(self, text: str, more: bool) -> str:
        text, at, pieces = self._before + self._held + text, len(self._before), []
        while at < len(text):
            end, piece = _read(text, at, more)
            if end == at:
                break
            pieces.append(piece)
            self._written += end - at
            self._spoken += len(piece)
            if len(piece) != end - at:
                self._anchors.append((self._spoken, self._written))
            at = end
        self._before, self._held = text[:at][-_CONTEXT:], text[at:]
        return "".join(pieces)


def _read(text: str, at: int, more: bool) -> tuple[int, str]:
    """Where the next stretch ends, and what is said for it. It is empty while more text must decide."""
    mark = _MARK.search(text, at)
    if not mark or mark.start() > at:
        end = mark.start() if mark else len(text)
        return end, text[at:end]
    for pattern, replacement in _RULES:
        if match := pattern.match(text, at, partial=more):
            if more and match.end() == len(text):
                return at, ""
            return match.end(), replacement
    return at + 1, text[at]
