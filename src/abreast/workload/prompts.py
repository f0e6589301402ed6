"""Build a turn's messages on demand."""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter

from abreast.workload import blocks
from abreast.workload.session import Role, Session, Turn
from abreast.workload.text import Vocabulary
from abreast.workload.tool_shape import Kind, ToolShaper

_PROBE_WORDS = 10
_PROBE_REQUEST = b". Count from one to twenty."  # so that a real model has something to say


class Prompts:
    """The prompts of one play of a session.

    Block `n` of a trace is the `n`th stretch of `block_size` words after a position drawn from the
    seed and the trace's id, so a run of blocks is one slice of the vocabulary's text.
    """

    def __init__(
        self,
        session: Session,
        vocabulary: Vocabulary,
        *,
        seed: int,
        salt: str,
        merge_roles: bool = False,
    ) -> None:
        self._session, self._vocabulary, self._merge_roles = session, vocabulary, merge_roles
        self._key = f"{seed}\0{session.trace_id}"
        self._origin = _position(self._key)
        self._salt, self._salt_tokens = salt.encode(), len(salt.split())
        self._sent = blocks.PerfectCache()

    def build(self, turn_index: int) -> list[tuple[Role, bytes]]:
        """Return each message's role and text, ready to go between JSON quotes.

        The salt takes the place of the first tokens of the first message.
        """
        layout, text = self._layout(turn_index), self._reader(turn_index)
        (first_role, first_tokens), *rest = layout
        replaced = min(first_tokens, self._salt_tokens)
        text.read(replaced)
        opening = self._salt + text.read(first_tokens - replaced)
        return [(first_role, opening), *[(role, text.read(tokens)) for role, tokens in rest]]

    def build_with_tail(
        self, turn_index: int, *, tools: bool
    ) -> tuple[Sequence[tuple[Kind, bytes]], int]:
        """Return the messages, plain or tool-shaped, and how many bytes at their end are filler.

        Filler stands for the part of a prompt after its last whole block, and is never sent again.
        """
        turn, layout = self._session.turns[turn_index], self._layout(turn_index)
        in_blocks = sum(stop - first for first, stop in turn.blocks) * self._session.block_size
        filler = max(0, min(turn.input_tokens - in_blocks, layout[-1][1]))
        if tools:
            return ToolShaper(self._reader(turn_index).read, self._salt).shape(layout, filler)
        messages = self.build(turn_index)
        last = messages[-1][1]
        return messages, len(last) - len(last.rsplit(b" ", filler)[0])

    def mark_sent(self, turn_index: int) -> int:
        """Note that a turn is sent, and return how many of its tokens a perfect cache would hold.

        That is its longest run of leading blocks in common with any turn marked before.
        """
        return self._sent.add(self._session.turns[turn_index].blocks) * self._session.block_size

    def _layout(self, turn_index: int) -> list[tuple[Role, int]]:
        layout = self._session.layout(turn_index)
        if not self._merge_roles:
            return layout
        return [
            (role, sum(tokens for _, tokens in group))
            for role, group in groupby(layout, key=itemgetter(0))
        ]

    def _reader(self, turn_index: int) -> "_Reader":
        return _Reader(self._vocabulary, self._stretches(self._session.turns[turn_index]))

    def _stretches(self, turn: Turn) -> Iterator[tuple[int, int]]:
        """Yield the position and length of each piece of a prompt: its blocks, then its filler."""
        size = self._session.block_size
        for first, stop in turn.blocks:
            yield self._origin + first * size, (stop - first) * size
        yield _position(f"{self._key}\0{turn.stream}\0{turn.number}"), turn.input_tokens


def probe_prompt(vocabulary: Vocabulary, salt: str) -> list[tuple[Role, bytes]]:
    """Return one user message of about 24 tokens, for a request that is not measured."""
    return [("user", salt.encode() + vocabulary.text(0, _PROBE_WORDS) + _PROBE_REQUEST)]


class _Reader:
    """Reads stretches of a vocabulary's text as if they were one."""

    def __init__(self, vocabulary: Vocabulary, stretches: Iterator[tuple[int, int]]) -> None:
        self._text, self._stretches = vocabulary.text, stretches
        self._position = self._left = 0

    def read(self, tokens: int) -> bytes:
        parts = []
        while tokens > self._left:
            parts.append(self._text(self._position, self._left))
            tokens -= self._left
            self._position, self._left = next(self._stretches)
        parts.append(self._text(self._position, tokens))
        self._position += tokens
        self._left -= tokens
        return b"".join(parts)


def _position(key: str) -> int:
    return int.from_bytes(hashlib.blake2b(key.encode(), digest_size=7).digest())
