"""What the STT handlers share: the settings that say which languages to expect."""

from typing import Annotated

from pydantic import AfterValidator, Field

from s2s.contracts import Arguments, S2SError
from s2s.text.languages import known_language

AUTO = "auto"
PLAIN_SECONDS = 2.0
"""A word or two sounds like many languages, so only a turn this long may change the usual one."""


def _known_or_auto(given: str) -> str:
    return AUTO if given.lower() == AUTO else known_language(given)


class HearingArguments(Arguments):
    language: Annotated[str, AfterValidator(_known_or_auto)] = Field(
        "en", description="The language spoken, as a code such as en, or auto to detect it."
    )
    languages: tuple[Annotated[str, AfterValidator(known_language)], ...] = Field(
        (), description="The languages that auto may detect. Empty: any."
    )

    def expected(self, asked: str | None) -> str:
        """The language of one transcription: a code, or `AUTO`."""
        try:
            return _known_or_auto(asked) if asked else self.language
        except ValueError as error:
            raise S2SError(f"{error}.") from None

    def likeliest(self, usual: str | None) -> str:
        """The language to assume when the sound does not tell."""
        if usual and (usual in self.languages or not self.languages):
            return usual
        return next(iter(self.languages), "en")
