"""The simulator's chat template and tokenizer: one token per word."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

BLOCK_TOKENS = 32


class Message(NamedTuple):
    """A message, whichever API it arrived by."""

    role: str
    text: str


@dataclass(frozen=True, slots=True)
class Prompt:
    """A prompt's length, and a hash per block that also covers all the blocks before it."""

    tokens: int
    block_hashes: list[int]


def tokenize(messages: Iterable[Message]) -> Prompt:
    """Count and hash a conversation. The template adds three tokens to each message."""
    rendered = "".join(f" <start> {role} {text} <end>" for role, text in messages).encode()
    # Several times as fast as str.split, which builds an object for every word.
    is_space = np.frombuffer(rendered, dtype=np.uint8) <= ord(" ")
    token_starts = np.flatnonzero(is_space[:-1] > is_space[1:])

    # A block needs a token after it, so even a repeated prompt leaves one to compute.
    block_hashes = []
    chain = 0
    for start, end in pairwise(token_starts[::BLOCK_TOKENS].tolist()):
        chain = hash((chain, rendered[start:end]))
        block_hashes.append(chain)
    return Prompt(len(token_starts), block_hashes)
