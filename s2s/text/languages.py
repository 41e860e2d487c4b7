"""Languages by name, as Qwen3-TTS and the clients of its servers give them."""

LANGUAGE_NAMES = {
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
_CODES = {"auto": None} | {name: code for code, name in LANGUAGE_NAMES.items()}


def language_code(given: str) -> str | None:
    """The code for one of these names, and `None` for `auto`. A code such as `en-GB` stays as it is."""
    return _CODES.get(given.strip().lower(), given)
