"""How much a client may send. Each limit is well above real use; docs/limits.md lists them all."""

from typing import Annotated

from pydantic import Field

MAX_APPEND_BYTES = 15 * 2**20
MAX_DEPTH = 64
MAX_VALUES = 20_000
MAX_TEXT = 200_000
"""Characters in the instructions, in one item, or in the tools as JSON."""
MAX_TOOLS = 128
MAX_PARTS = 100
MAX_INPUT_ITEMS = 1000
MAX_NAME = 512
MAX_UNCOMMITTED_SECONDS = 3600
"""Some clients append all the time, silence too. OpenAI's sessions end at this age, so none sends more."""

Text = Annotated[str, Field(max_length=MAX_TEXT)]
Name = Annotated[str, Field(max_length=MAX_NAME)]
