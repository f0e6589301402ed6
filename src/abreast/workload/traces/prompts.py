"""Build a turn's messages on demand."""

import hashlib
from collections.abc import Callable, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Literal

from abreast.workload.text import Vocabulary, Words
from abreast.workload.traces import blocks
from abreast.workload.traces.session import Role, Session, Turn

_PROBE_WORDS = 10
_PROBE_REQUEST = b". Count from one to twenty."  # so that a real model has something to say
Kind = Literal[Role, "definition", "call", "result"]

DEFINITION_TOKENS, MOST_DEFINITIONS = 512, 16
# What the wrapping adds to a plain message, measured with ChatML and Hermes-style tool tags.
WRAPPING_TOKENS = {"definition": 51, "call": 26, "result": 12}
EMPTY_RESULT = (b" done",)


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

    def build_with_tail(
        self, turn_index: int, *, tools: bool, meanwhile: Callable[[], None] = lambda: None
    ) -> tuple[Sequence[tuple[Kind, Words]], int]:
        """Return the messages, plain or tool-shaped, and how many bytes at their end are filler.

        Their text is ready to go between JSON quotes. Filler stands for the part of a prompt after
        its last whole block, and is never sent again. `meanwhile` is called between messages.
        """
        turn, layout = self._session.turns[turn_index], self._session.layout(turn_index)
        if self._merge_roles:
            groups = groupby(layout, key=itemgetter(0))
            layout = [(role, sum(tokens for _, tokens in group)) for role, group in groups]
        in_blocks = blocks.length(turn.blocks) * self._session.block_size
        filler = max(0, min(turn.input_tokens - in_blocks, layout[-1][1]))
        read = self._reader(turn, meanwhile)
        if tools:
            return ToolShaper(read, self._salt).shape(layout, filler)
        return self._plain(read, layout, filler)

    def _plain(
        self, read: Callable[[int], Words], layout: list[tuple[Role, int]], filler: int
    ) -> tuple[list[tuple[Kind, Words]], int]:
        """The salt takes the place of the first tokens of the first message."""
        lengths = [tokens for _, tokens in layout]
        replaced = min(lengths[0], self._salt_tokens)
        lengths[0] -= replaced
        in_salt = max(0, filler - lengths[-1])
        lengths[-1] -= filler - in_salt
        read(replaced)
        texts, tail = list(map(read, lengths)), read(filler - in_salt)
        texts[0] = (self._salt, *texts[0]) if self._salt else texts[0]
        texts[-1] += tail
        of_salt = len(self._salt) - len(self._salt.rsplit(b" ", in_salt)[0])
        roles = map(itemgetter(0), layout)
        return list(zip(roles, texts, strict=True)), sum(map(len, tail)) + of_salt

    def mark_sent(self, turn_index: int) -> int:
        """Note that a turn is sent, and return how many of its tokens a perfect cache would hold.

        That is its longest run of leading blocks in common with any turn marked before.
        """
        return self._sent.add(self._session.turns[turn_index].blocks) * self._session.block_size

    def _reader(self, turn: Turn, meanwhile: Callable[[], None]) -> Callable[[int], Words]:
        """Return what gives out a prompt's words in order: its blocks, then its filler."""
        size, words = self._session.block_size, self._vocabulary.words
        runs = ((self._origin + first * size, (stop - first) * size) for first, stop in turn.blocks)
        filler = _position(f"{self._key}\0{turn.stream}\0{turn.number}"), turn.input_tokens
        position = left = 0

        def read(tokens: int) -> Words:
            nonlocal position, left
            meanwhile()
            parts: list[bytes | memoryview] = []
            while tokens > left:
                parts += words(position, left)
                tokens -= left
                position, left = next(runs, filler)
                meanwhile()
            parts += words(position, tokens)
            position, left = position + tokens, left - tokens
            return tuple(parts)

        return read


def probe_prompt(vocabulary: Vocabulary, salt: str) -> list[tuple[Role, bytes]]:
    """Return one user message of about 24 tokens, for a request that is not measured."""
    return [("user", salt.encode() + vocabulary.text(0, _PROBE_WORDS) + _PROBE_REQUEST)]


def _position(key: str) -> int:
    return int.from_bytes(hashlib.blake2b(key.encode(), digest_size=7).digest())


class ToolShaper:
    """Makes one prompt from its words, which `read` gives out in order."""

    def __init__(self, read: Callable[[int], Words], salt: bytes) -> None:
        self._read, self._salt, self._salt_tokens = read, (salt,), len(salt.split())
        self._owed = 0  # tokens that were added, and have not been made up for yet
        self._messages: list[tuple[Kind, Words]] = []

    def shape(
        self, layout: list[tuple[Role, int]], tail_tokens: int
    ) -> tuple[list[tuple[Kind, Words]], int]:
        """Return the messages, and how many bytes at their end are the tail's.

        Templates differ in whether tools or the first message come first, so the salt opens both.
        """
        *earlier, (last_role, last_tokens) = layout
        (role, tokens), *rest = [*earlier, (last_role, last_tokens - tail_tokens)]
        tokens -= self._define_tools(tokens - 1 if role == "system" else 0)
        self._add(role, tokens, salted=True)
        for role, tokens in rest:
            after_call = self._messages[-1][0] == "call"
            if role != "assistant":
                self._add("result" if after_call else role, tokens)
                continue
            if after_call:  # every API wants a result for each call
                self._messages.append(("result", EMPTY_RESULT))
                self._owed += WRAPPING_TOKENS["result"] + 1
            self._add("call", tokens)
        tail, (kind, text) = self._words(tail_tokens), self._messages[-1]
        self._messages[-1] = kind, text + tail
        return self._messages, sum(map(len, tail))

    def _define_tools(self, room: int) -> int:
        """Turn the start of the system prompt into tools, and return the tokens that they took."""
        count = min(room // DEFINITION_TOKENS, MOST_DEFINITIONS)
        for number in range(max(1, count)):
            self._add("definition", DEFINITION_TOKENS if count else 0, salted=not number)
        return count * DEFINITION_TOKENS

    def _add(self, kind: Kind, tokens: int, *, salted: bool = False) -> None:
        self._owed += WRAPPING_TOKENS.get(kind, 0) + salted * self._salt_tokens
        self._messages.append((kind, self._salt * salted + self._words(tokens)))

    def _words(self, tokens: int) -> Words:
        """Return the next words, less those that are owed. One is always left."""
        left_out = max(0, min(self._owed, tokens - 1))
        self._owed -= left_out
        if left_out:
            self._read(left_out)
        return self._read(tokens - left_out)
