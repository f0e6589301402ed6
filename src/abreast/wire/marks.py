"""Tell a prompt by its words, which survive a gateway as its headers and its JSON do not."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

from abreast.wire.ask import Piece
from abreast.wire.values import decode_json

# A replay's salt is eight words of one length, which prose all but never has in a row.
_SALT = re.compile(
    rb"\b(?:%s)\b" % b"|".join(b"(?:[a-z]{%d} ){7}[a-z]{%d}" % (n, n) for n in range(2, 10))
)
_FEWEST_DISTINCT_WORDS = 5  # padding repeats itself
_LONGEST_PREAMBLE = 256 << 10  # that a gateway may put before the salt
_LAST_WORDS, _LAST_WORDS_OF_A_TASK = 16, 64  # tasks often end in the same instruction
_LONGEST_WORD = 32

_PROMPT_KEYS = ("tools", "system", "instructions", "messages", "input")
_TEXT_KEYS = frozenset({"content", "text", "description", "input", "output"})


def mark_of(texts: Sequence[Piece]) -> str | None:
    """Return "SESSION-TURN": digests of a prompt's salt, if it has one, and of its last words.

    It is the same however the words are grouped into `texts`, and whatever precedes the salt.
    """
    if salt := next(_salts(texts), b""):
        last_words = _last_words(texts, _LAST_WORDS)
    else:
        last_words = _last_words(texts[-1:], _LAST_WORDS_OF_A_TASK)
    return f"{(salt and _digest(salt)) or ''}-{_digest(last_words)}" if last_words else None


def texts_of(body: bytes) -> list[bytes] | None:
    """Return the prompt's texts in a request of any of the APIs, or None if it is not JSON."""
    if not isinstance(request := decode_json(body), dict):
        return None
    found = (text for key in _PROMPT_KEYS for text in _texts_in(request.get(key), is_text=True))
    return [text.encode(errors="replace") for text in found if text]


def _texts_in(value: Any, *, is_text: bool) -> Iterator[str]:
    if isinstance(value, str) and is_text:
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _texts_in(item, is_text=is_text)
    elif isinstance(value, dict):
        for key, item in value.items():
            is_quoted = key == "arguments" and isinstance(item, str)
            inner = decode_json(item.encode(errors="replace")) if is_quoted else item
            yield from _texts_in(inner, is_text=key in _TEXT_KEYS)


def _salts(texts: Sequence[Piece]) -> Iterator[bytes]:
    room = _LONGEST_PREAMBLE
    for text in texts:
        for found in _SALT.finditer(text, 0, room):
            if len({*(salt := bytes(found[0])).split()}) >= _FEWEST_DISTINCT_WORDS:
                yield salt
        room = max(0, room - len(text))


def _last_words(texts: Sequence[Piece], count: int) -> bytes:
    words: list[bytes] = []
    for text in reversed(texts):
        words[:0] = bytes(text[-count * _LONGEST_WORD :]).split()
        if len(words) >= count:
            break
    return b" ".join(words[-count:])


def _digest(words: bytes) -> str:
    return hashlib.blake2b(words, digest_size=8).hexdigest()
