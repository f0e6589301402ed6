"""Keep questions and replies out of the error messages and logs that echo them."""

import re
from collections.abc import Iterable

LEFT_OUT = "[left out: it quotes a question or a reply]"

_PIECE = 20  # letters and digits in a row, which no message shares with a question by chance
_SHORTEST = 8
_CODE_POINT = re.compile(r"\\+u([0-9a-fA-F]{4})")
_NOT_A_LETTER = re.compile(r"\\+[nrt]|[\W_]")


class Quotes:
    """Recognises parts of some texts, however often they have been escaped for JSON."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._pieces = {
            letters[start : start + _PIECE]
            for letters in map(_letters, set(texts))
            if len(letters) >= _SHORTEST
            for start in range(0, max(1, len(letters) - _PIECE + 1), _PIECE // 4)
        }
        self._lengths = {len(piece) for piece in self._pieces}

    def without(self, words: str) -> str:
        """Return the words, or a remark in their place if they hold a quotation."""
        letters = _letters(words)
        windows = (letters[at : at + n] for n in self._lengths for at in range(len(letters)))
        return words if self._pieces.isdisjoint(windows) else LEFT_OUT


def _letters(text: str) -> str:
    return _NOT_A_LETTER.sub("", _CODE_POINT.sub(lambda code: chr(int(code[1], 16)), text))
