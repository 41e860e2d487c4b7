"""What a sound over a reply is: an interruption, or only a cough, a nod or the reply's own echo."""

from typing import Literal

from s2s.contracts import Transcript
from s2s.dialogue.language import QUESTION_MARK, is_nod, split_words
from s2s.dialogue.own_voice import after_own_words, is_own_voice
from s2s.dialogue.reply import Reply
from s2s.dialogue.settings import TurnTakingArguments
from s2s.dialogue.turn import Turn

LONGEST_NOD = 2.0
"""Seconds of unbroken speech that interrupt, whatever they say."""
STT_PATIENCE = 3.0
"""Seconds of silence after which a sound that is still not transcribed is taken to be speech."""
WORDLESS_DIN, LONGEST_DOUBT = 3.0, 10.0
"""Seconds after which a sound is given up on: one without any words, and any other."""
ECHOING = 400
"""Characters of the reply, up to where it has got, that its echo may hold."""
AFTER_QUESTION, BEFORE_QUESTION_ENDS = 1.5, 1.0
"""Seconds around the end of a question in which a "yes" answers it."""

Verdict = Literal["interruption", "nothing", "din"]
"""A din goes on and on, so it is not worth pausing for again."""


def judge(
    turn: Turn, reply: Reply | None, silence: float, settings: TurnTakingArguments, now: float
) -> Verdict | None:
    """`None` while it is too early to tell."""
    final, over = turn.transcript, silence >= settings.resume_silence
    if turn.prompting.error or (final is None and silence >= STT_PATIENCE):
        return "interruption" if turn.surely_user else "nothing"
    if turn.longest_voice >= LONGEST_NOD and not turn.wordless:
        return "interruption"
    if _takes_the_floor(final or _without_last_word(turn.draft), turn, reply, bool(final) and over, now):
        return "interruption"
    if final and over:
        return "nothing"
    if turn.seconds >= (WORDLESS_DIN if turn.wordless and turn.surely_user else LONGEST_DOUBT):
        return "din" if turn.surely_user else "nothing"
    return None


def _without_last_word(draft: Transcript) -> Transcript:
    """The STT makes up the end of a word that is cut off."""
    return Transcript(draft.text.rpartition(" ")[0], draft.language)


def _takes_the_floor(words: Transcript, turn: Turn, reply: Reply | None, whole: bool, now: float) -> bool:
    said = reply.item.text[: reply.item.reached(reply.playout.sent)][-ECHOING:] if reply else ""
    if not turn.surely_user:
        if is_own_voice(words, said, wary=bool(reply and reply.calls)):
            return False
    elif turn.began_in_echo:
        words = after_own_words(words, said)
    if not split_words(words.text):
        return False
    if reply is None or not reply.audible:
        return True
    item, heard = reply.item, reply.playout.heard(now)
    # Where the text has got to is a guess beyond the audio that was sent.
    start = item.reached(heard - AFTER_QUESTION)
    ahead = round(item.reached(heard) * (1 + BEFORE_QUESTION_ENDS / max(heard, BEFORE_QUESTION_ENDS)))
    return bool(QUESTION_MARK.search(item.text, start, ahead)) or not is_nod(words, whole)
