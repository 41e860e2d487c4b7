"""What the Talker reads at each position: a text token and a codec token, added together."""

from .config import Config, Qwen3Error
from .text import Passage, Vocabulary

Position = tuple[int, int]

LANGUAGES = {
    "zh": "chinese",
    "en": "english",
    "fr": "french",
    "de": "german",
    "it": "italian",
    "ja": "japanese",
    "ko": "korean",
    "pt": "portuguese",
    "ru": "russian",
    "es": "spanish",
}
_LONGEST_INSTRUCTIONS = 256


def language_name(language: str) -> str:
    """The checkpoints' name for a code such as `en-US`, for a name in any case, or for `auto`."""
    given = language.strip().lower().replace("_", "-").partition("-")[0]
    name = LANGUAGES.get(given, given)
    if name != "auto" and name not in LANGUAGES.values():
        raise Qwen3Error(f"Qwen3-TTS does not speak {language!r}; it has auto, {', '.join(LANGUAGES)}")
    return name


class Prompt:
    """The layout for one voice, language and style."""

    def __init__(
        self, config: Config, vocabulary: Vocabulary, voice: str, language: str, instructions: str = ""
    ) -> None:
        self._config = config
        self.instructed = bool(instructions.strip()) and config.takes_instructions
        text = [config.im_start_token_id, config.assistant_token_id, *vocabulary.encode("\n")]
        if self.instructed:
            turn = vocabulary.encode(f"user\n{instructions}")
            if len(turn) > _LONGEST_INSTRUCTIONS:
                raise Qwen3Error(f"the style instructions are longer than {_LONGEST_INSTRUCTIONS} tokens")
            text = [config.im_start_token_id, *turn, config.im_end_token_id, *vocabulary.encode("\n"), *text]
        self._head = [
            *((token, config.talker.no_code_id) for token in text),
            *((config.tts_pad_token_id, code) for code in self._voice_codes(voice, language)),
            (config.tts_bos_token_id, config.talker.codec_pad_id),
        ]

    def _voice_codes(self, voice: str, language: str) -> list[int]:
        talker, speaker, name = self._config.talker, voice.lower(), language_name(language)
        if speaker not in talker.spk_id:
            raise Qwen3Error(f"this model has no voice {voice!r}; it has {', '.join(talker.spk_id)}")
        if name in ("auto", "chinese") and (dialect := talker.spk_is_dialect.get(speaker)):
            name = str(dialect)
        if name == "auto":
            thought = [talker.codec_nothink_id, talker.codec_think_bos_id]
        elif name in talker.codec_language_id:
            thought = [talker.codec_think_id, talker.codec_think_bos_id, talker.codec_language_id[name]]
        else:
            raise Qwen3Error(f"this model does not speak {name}")
        return [*thought, talker.codec_think_eos_id, talker.spk_id[speaker]]

    def opening(self, passage: Passage, whole: bool) -> list[Position]:
        """The positions before the first frame: with the `whole` text, or with its first token."""
        config, talker = self._config, self._config.talker
        if not whole:
            return [*self._head, (passage.tokens[0], talker.codec_bos_id)]
        text = [(token, talker.codec_pad_id) for token in (*passage.tokens, config.tts_eos_token_id)]
        return [*self._head, *text, (config.tts_pad_token_id, talker.codec_bos_id)]

    def before_frame(self, passage: Passage, whole: bool, frame: int, slot: int) -> Position:
        config = self._config
        if whole or frame > len(passage.tokens):
            text = config.tts_pad_token_id
        else:
            text = passage.tokens[frame] if frame < len(passage.tokens) else config.tts_eos_token_id
        return text, config.talker.last_frame_id(slot)
