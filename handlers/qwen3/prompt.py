"""What the Talker reads at each position: a text token and a codec token, added together."""

from .config import Config, Qwen3Error
from .text import Passage, Vocabulary
from .voice import Voice

Position = tuple[int, int]

_LONGEST_INSTRUCTIONS = 256


class Prompt:
    """The layout for one voice, language and style.

    After its head come two tracks: the text, and the frames. Each starts with the voice's reference, if it
    has one. They lie side by side or, if the text is read `whole`, one after the other.
    """

    def __init__(
        self,
        config: Config,
        vocabulary: Vocabulary,
        voice: Voice,
        language: str | None,
        instructions: str = "",
        whole: bool = False,
    ) -> None:
        self._config, self._whole, self.reference = config, whole, voice.reference
        if voice.description:
            instructions = f"{voice.description} {instructions}".strip()
        self.instructed = bool(instructions.strip()) and config.takes_instructions
        text = [config.im_start_token_id, config.assistant_token_id, *vocabulary.encode("\n")]
        if self.instructed:
            turn = vocabulary.encode(f"user\n{instructions}")
            if len(turn) > _LONGEST_INSTRUCTIONS:
                what = "voice's description and the style" if voice.description else "style"
                raise Qwen3Error(f"the {what} instructions are longer than {_LONGEST_INSTRUCTIONS} tokens")
            text = [config.im_start_token_id, *turn, config.im_end_token_id, *vocabulary.encode("\n"), *text]
        self._head = [
            *((token, config.talker.no_code_id) for token in text),
            *((config.tts_pad_token_id, code) for code in self._voice_codes(voice, language)),
            (config.tts_bos_token_id, config.talker.codec_pad_id),
        ]
        self._past_text = voice.reference.tokens if voice.reference else ()
        self._past_frames = voice.reference.frame_ids if voice.reference else range(0)

    def _voice_codes(self, voice: Voice, language: str | None) -> list[int]:
        talker = self._config.talker
        if language in (None, "chinese") and voice.dialect:
            language = voice.dialect
        if language is None:
            thought = [talker.codec_nothink_id, talker.codec_think_bos_id]
        elif language in talker.codec_language_id:
            thought = [talker.codec_think_id, talker.codec_think_bos_id, talker.codec_language_id[language]]
        else:
            raise Qwen3Error(f"this model does not speak {language}")
        return [
            *thought,
            talker.codec_think_eos_id,
            *([] if voice.speaker_id is None else [voice.speaker_id]),
        ]

    @property
    def by_sentence(self) -> bool:
        """Beside a reference's frames there is room for seconds of text, all of which must be known."""
        return self._whole or self.reference is not None

    def opening(self, passage: Passage) -> list[Position]:
        """The positions before the first frame."""
        config, talker = self._config, self._config.talker
        codes = [talker.codec_bos_id, *self._past_frames]
        if not self._whole:
            return [*self._head, *((self._text(passage, index), code) for index, code in enumerate(codes))]
        text = [*self._past_text, *passage.tokens, config.tts_eos_token_id]
        return [
            *self._head,
            *((token, talker.codec_pad_id) for token in text),
            *((config.tts_pad_token_id, code) for code in codes),
        ]

    def before_frame(self, passage: Passage, frame: int, slot: int) -> Position:
        config = self._config
        text = config.tts_pad_token_id if self._whole else self._text(passage, len(self._past_frames) + frame)
        return text, config.talker.last_frame_id(slot)

    def reads_text(self, passage: Passage, frame: int) -> bool:
        """Whether some of the text so far is read before this frame, and not before the previous one."""
        return not self._whole and len(self._past_frames) + frame < len(self._past_text) + len(passage.tokens)

    def _text(self, passage: Passage, index: int) -> int:
        if index < len(self._past_text):
            return self._past_text[index]
        index -= len(self._past_text)
        if index < len(passage.tokens):
            return passage.tokens[index]
        return (
            self._config.tts_eos_token_id if index == len(passage.tokens) else self._config.tts_pad_token_id
        )
