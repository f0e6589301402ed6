"""Keep prompts and replies, generated or not, out of the messages and logs that echo them."""

import itertools
import re
from collections.abc import Iterable

from abreast.workload.text import WORDS

ELIDED_PROMPT = "[prompt]"

_FEWEST_PROMPT_WORDS = 12  # more than an ordinary sentence has in a row
_PROMPT_WORDS = frozenset(WORDS)
_SHORT_WORDS = re.compile(rf"\b[a-z]{{3,5}}(?: [a-z]{{3,5}}\b){{{_FEWEST_PROMPT_WORDS - 1},}}+")

_PIECE = 20  # letters and digits in a row, which a message hardly shares with a question by chance
_STRIDE = 4
_SHORTEST = 8
_LETTER_OR_ESCAPE = re.compile(r"\\u[0-9a-fA-F]{4}|\\[nrt]|[^\W_]")


def without_generated_text(text: str) -> str:
    """Return the text with `ELIDED_PROMPT` in the place of each run of the prompts' words."""
    return _SHORT_WORDS.sub(_without_prompt, text)


def _without_prompt(match: re.Match[str]) -> str:
    kept: list[str] = []
    for is_prompt, group in itertools.groupby(match[0].split(" "), _PROMPT_WORDS.__contains__):
        words = list(group)
        kept += [ELIDED_PROMPT] if is_prompt and len(words) >= _FEWEST_PROMPT_WORDS else words
    return " ".join(kept)


class Quotes:
    """Recognises parts of some texts, however often they have been escaped for JSON."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self._pieces: set[str] = set()
        for letters in map(_letters, set(texts)):
            if len(letters) >= _SHORTEST:
                last = max(0, len(letters) - _PIECE)
                self._pieces.update(letters[at : at + _PIECE] for at in range(0, last, _STRIDE))
                self._pieces.add(letters[last:])
        self._lengths = {len(piece) for piece in self._pieces}

    def without(self, words: str) -> str:
        """Return the words with `ELIDED_PROMPT` in the place of each quotation."""
        if not self._pieces or not (spans := self._spans_in(_letters(words))):
            return words
        places = [match for match in _LETTER_OR_ESCAPE.finditer(words) if _letter(match[0])]
        kept, position = [], 0
        for first, end in spans:
            kept.append(words[position : places[first].start()])
            position = places[end - 1].end()
        return ELIDED_PROMPT.join([*kept, words[position:]])

    def _spans_in(self, letters: str) -> list[tuple[int, int]]:
        found = sorted(
            (at, at + length)
            for length in self._lengths
            for at in range(len(letters) - length + 1)
            if letters[at : at + length] in self._pieces
        )
        spans: list[tuple[int, int]] = []
        for first, end in found:
            # A short gap is likelier a letter that was escaped in another way than a new quotation.
            if spans and first <= spans[-1][1] + _PIECE:
                spans[-1] = (spans[-1][0], max(end, spans[-1][1]))
            else:
                spans.append((first, end))
        return spans


def _letters(text: str) -> str:
    return "".join(map(_letter, _LETTER_OR_ESCAPE.findall(text)))


def _letter(written: str) -> str:
    """Return the letter or digit that is written, or nothing for any other escape."""
    if len(written) == 1:
        return written
    character = chr(int(written[-4:], 16)) if "u" in written else ""
    return character if character.isalnum() else ""
