"""Find generated prompt text in the error messages and logs that echo it."""

import itertools
import re

from abreast.workload.tasks.quotes import ELIDED_PROMPT
from abreast.workload.text import WORDS

_FEWEST_PROMPT_WORDS = 12  # more than an ordinary sentence has in a row
_PROMPT_WORDS = frozenset(WORDS)
_SHORT_WORDS = re.compile(rf"\b[a-z]{{3,5}}(?: [a-z]{{3,5}}\b){{{_FEWEST_PROMPT_WORDS - 1},}}+")


def without_generated_text(text: str) -> str:
    """Return the text with `ELIDED_PROMPT` in the place of each run of the prompts' words."""
    return _SHORT_WORDS.sub(_without_prompt, text)


def _without_prompt(match: re.Match[str]) -> str:
    kept: list[str] = []
    for is_prompt, group in itertools.groupby(match[0].split(" "), _PROMPT_WORDS.__contains__):
        words = list(group)
        kept += [ELIDED_PROMPT] if is_prompt and len(words) >= _FEWEST_PROMPT_WORDS else words
    return " ".join(kept)
