"""Prompt text of a known length in tokens, made of words that are one token each."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from abreast.errors import InputError
from abreast.files.hub import download_tokenizer

SALT_TOKENS = 8

# Text in pieces, none of them empty. Most are views of a vocabulary, which cost no copy.
Words = tuple[bytes | memoryview, ...]

_Encode = Callable[[str], list[int]]

_MIN_SALT_WORDS = 64  # 6 bits for each of a salt's words
_POOL_WORDS = 1_048_573  # a prime, so blocks of any size start at different words on every lap
_CHECKED_WORDS = 2_000
_NO_TOKENIZER_FIX = "Leave `tokenizer` out; lengths are then close for the usual tokenizers."
_TEXT = """
add age air all and any are art ask bad bar big bit box but buy can car cut day did end eye far
few fit for get got had has her him his hot how its job key law let log lot low man map may net
new not now off old one our out own pay per put red run saw say see set she six sum the too top
try two use was way who why yet you
able also area back base been best body book both call came card care case city code cold come
copy core cost dark data date deep does done door down draw drop each easy edge else even ever
face fact fall fast feel file find fine fire five flow food form four free from full game gave
give goal good half hand hard have head help here high hold home hope hour idea into item join
just keep kind know land last late lead left less life like line link list live load long look
lost made main make many mark mean mind mode more most move much must name near need next node
note once only open over page part pass past path plan play port post rate read real rest road
role room root rule safe said same save seem seen self send show side sign site size some soon
sort step stop such sure take talk task team tell term test text than that them then they this
time told took tool tree true turn type unit used user very view wait walk wall want week well
went were what when wide will with word work year
about above after again array block board break build cause check class clear close could count
cover early error event every field final first found frame front given great group house image
index input large later learn level light local major match might model never night often order
other paper place point power press print range right round scale short since small sound space
stand start state still store study table their there these thing think those three total under
until value water where which while white whole world would write
"""

WORDS = tuple(_TEXT.split())


class Vocabulary:
    """An endless sequence of words drawn at random, each with a space before it."""

    def __init__(self, words: Sequence[str], tokenizer_sha256: str | None = None) -> None:
        self.tokenizer_sha256 = tokenizer_sha256  # of tokenizer.json
        self._words = tuple(words)
        self._salt_words = _largest_set_of_one_length(words)
        # A hash, unlike a library's generator, gives the same pool in every version.
        noise = hashlib.shake_128(b"abreast").digest(2 * _POOL_WORDS)
        picks = np.frombuffer(noise, "<u2") % len(words)
        padded = np.array([f" {word}".encode() for word in words])
        self._pool = memoryview(padded.take(picks).tobytes().translate(None, b"\0"))
        offsets = np.zeros(_POOL_WORDS + 1, np.int32)
        np.cumsum(np.strings.str_len(padded).astype(np.int32).take(picks), out=offsets[1:])
        self._offsets = offsets.data  # indexing a memoryview is several times faster

    def __reduce__(self) -> tuple[object, ...]:
        # A worker is sent the words, and makes the same pool of them once.
        return _vocabulary_of, (self._words, self.tokenizer_sha256)

    def text(self, position: int, tokens: int) -> bytes:
        """Return `tokens` words from `position` on, as ASCII that needs no JSON escaping."""
        return b"".join(self.words(position, tokens))

    def words(self, position: int, tokens: int) -> Words:
        """Return the same text without copying it."""
        first = position % _POOL_WORDS
        laps, stop = divmod(first + tokens, _POOL_WORDS)
        start, end = self._offsets[first], self._offsets[stop]
        if not laps:
            return (self._pool[start:end],) if tokens else ()
        return tuple(
            filter(None, (self._pool[start:], *[self._pool] * (laps - 1), self._pool[:end]))
        )

    def salt(self, key: str) -> str:
        """Return words that stand for `key`: at least 48 bits, in a fixed number of bytes."""
        number = int.from_bytes(hashlib.sha256(key.encode()).digest())
        salt = ""
        for _ in range(SALT_TOKENS):
            number, pick = divmod(number, len(self._salt_words))
            salt += f" {self._salt_words[pick]}"
        return salt


def load_vocabulary(tokenizer: str | Path | None) -> Vocabulary:
    """Return the built-in words, narrowed to those that are one token for `tokenizer`.

    A `Path` is a tokenizer.json or its folder. A `str` is a hub name, with an optional `@revision`.
    """
    if tokenizer is None:
        return _vocabulary_of(tuple(WORDS), None)
    place = f"tokenizer {tokenizer}"
    path = download_tokenizer(tokenizer) if isinstance(tokenizer, str) else tokenizer
    encode, sha256 = _read_tokenizer(path, place)
    words = _single_tokens(encode)
    if len(_largest_set_of_one_length(words)) < _MIN_SALT_WORDS:
        raise InputError(
            f"only {len(words)} of {len(WORDS)} common English words are one token each, "
            "which is too few to build prompts from",
            place=place,
            fix=_NO_TOKENIZER_FIX,
        )
    vocabulary = Vocabulary(words, sha256)
    counted = len(encode(vocabulary.text(0, _CHECKED_WORDS).decode()))
    if abs(counted / _CHECKED_WORDS - 1) > 0.01:
        raise InputError(
            f"it makes {counted:,} tokens of {_CHECKED_WORDS:,} one-token words, "
            "so prompt lengths would be wrong",
            place=place,
            fix=_NO_TOKENIZER_FIX,
        )
    return vocabulary


@cache
def _vocabulary_of(words: tuple[str, ...], tokenizer_sha256: str | None) -> Vocabulary:
    return Vocabulary(words, tokenizer_sha256)


def _read_tokenizer(path: Path, place: str) -> tuple[_Encode, str]:
    from tokenizers import Tokenizer  # slow to import, and seldom needed

    fix = "Give a tokenizer.json, the folder that holds one, or a Hugging Face model's name."
    try:
        content = (path / "tokenizer.json" if path.is_dir() else path).read_bytes()
    except OSError as error:
        problem = f"cannot read {error.filename}: {error.strerror}"
        raise InputError(problem, place=place, fix=fix) from None
    try:
        tokenizer = Tokenizer.from_str(content.decode("utf-8-sig")).compile()
    except Exception as error:  # the library raises nothing more specific
        raise InputError(f"this is not a tokenizer.json ({error})", place=place, fix=fix) from None

    def encode(text: str) -> list[int]:
        try:
            encoding = tokenizer.encode(
                text, add_special_tokens=False, padding=None, truncation=None
            )
        except Exception:  # a tokenizer with no token for the unknown refuses such text
            return []
        return list(encoding.ids)

    return encode, hashlib.sha256(content).hexdigest()


def _single_tokens(encode: _Encode) -> list[str]:
    """Return the words that add one token of their own in the middle of a text."""
    opening = len(encode("the"))
    added = {word: encode(f"the {word}")[opening:] for word in WORDS}
    tokens = {word: ids[0] for word, ids in added.items() if len(ids) == 1}
    uses = Counter(tokens.values())  # unknown words share one token
    return [word for word, token in tokens.items() if uses[token] == 1]


def _largest_set_of_one_length(words: Sequence[str]) -> list[str]:
    lengths = Counter(map(len, words))
    commonest = max(lengths, key=lengths.__getitem__, default=0)
    return [word for word in words if len(word) == commonest]
