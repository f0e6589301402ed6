"""The simulator's chat template and tokenizer: one token per word."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple

import numpy as np

BLOCK_TOKENS = 32

Lifetime = Literal["5m", "1h"]


class Message(NamedTuple):
    """A message, or one block of it, whichever API it arrived by."""

    role: str
    text: str
    marker: Lifetime | None = None  # asks to cache the prompt up to its end


class Boundary(NamedTuple):
    """The end of a message."""

    tokens: int  # from the start of the prompt
    hash: int  # of all of them
    marker: Lifetime | None


@dataclass(frozen=True, slots=True)
class Prompt:
    """A prompt's length, and a hash per block that also covers all the blocks before it.

    One that is cached by markers has `boundaries` instead.
    """

    tokens: int
    block_hashes: list[int]
    boundaries: Sequence[Boundary] = ()


def tokenize(messages: Sequence[Message], *, by_markers: bool = False) -> Prompt:
    """Count and hash a conversation. The template adds three tokens to each message."""
    parts = [f" <start> {message.role} {message.text} <end>".encode() for message in messages]
    rendered = b"".join(parts)
    # Several times as fast as str.split, which builds an object for every word.
    is_space = np.frombuffer(rendered, dtype=np.uint8) <= ord(" ")
    token_starts = np.flatnonzero(is_space[:-1] > is_space[1:])

    if by_markers:
        ends = np.searchsorted(token_starts, list(accumulate(map(len, parts)))).tolist()
        markers = (message.marker for message in messages)
        return Prompt(len(token_starts), [], list(map(Boundary, ends, _chained(parts), markers)))
    # A block needs a token after it, so even a repeated prompt leaves one to compute.
    blocks = [rendered[start:end] for start, end in pairwise(token_starts[::BLOCK_TOKENS].tolist())]
    return Prompt(len(token_starts), _chained(blocks))


def _chained(pieces: list[bytes]) -> list[int]:
    return list(accumulate(pieces, lambda chain, piece: hash((chain, piece)), initial=0))[1:]
