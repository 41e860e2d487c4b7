"""Languages, by code and by English name: the hundred that Whisper knows."""

import re

_TABLE = """
    af afrikaans, am amharic, ar arabic, as assamese, az azerbaijani, ba bashkir, be belarusian, bg bulgarian,
    bn bengali, bo tibetan, br breton, bs bosnian, ca catalan, cs czech, cy welsh, da danish, de german,
    el greek, en english, es spanish, et estonian, eu basque, fa persian, fi finnish, fo faroese, fr french,
    gl galician, gu gujarati, ha hausa, haw hawaiian, he hebrew, hi hindi, hr croatian, ht haitian creole,
    hu hungarian, hy armenian, id indonesian, is icelandic, it italian, ja japanese, jw javanese, ka georgian,
    kk kazakh, km khmer, kn kannada, ko korean, la latin, lb luxembourgish, ln lingala, lo lao, lt lithuanian,
    lv latvian, mg malagasy, mi maori, mk macedonian, ml malayalam, mn mongolian, mr marathi, ms malay,
    mt maltese, my myanmar, ne nepali, nl dutch, nn nynorsk, no norwegian, oc occitan, pa punjabi, pl polish,
    ps pashto, pt portuguese, ro romanian, ru russian, sa sanskrit, sd sindhi, si sinhala, sk slovak,
    sl slovenian, sn shona, so somali, sq albanian, sr serbian, su sundanese, sv swedish, sw swahili,
    ta tamil, te telugu, tg tajik, th thai, tk turkmen, tl tagalog, tr turkish, tt tatar, uk ukrainian,
    ur urdu, uz uzbek, vi vietnamese, yi yiddish, yo yoruba, yue cantonese, zh chinese
"""
NAMES = dict(entry.strip().split(" ", 1) for entry in _TABLE.split(","))
"""English names in lower case, by code."""
_CODES = {name: code for code, name in NAMES.items()} | {"cmn": "zh", "fil": "tl", "jv": "jw", "nb": "no"}


def language_code(given: str) -> str:
    """`en` for `en`, `en-US`, `EN` or `English`. What is not known comes back in lower case."""
    family = re.split("[-_]", given.strip().lower())[0]
    return _CODES.get(family, family)


def known_language(given: str) -> str:
    """The code, for a setting: raises `ValueError` for a language that is not known."""
    if (code := language_code(given)) not in NAMES:
        raise ValueError(f"{given!r} is not the code of a known language, such as en, de or zh")
    return code
