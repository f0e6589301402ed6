"""Recast a turn's messages as an agent sends them: tool definitions, calls and their results.

Names, ids and schemas take tokens too, so as many of the replay's words are left out. What becomes
of a message depends only on those before it, and so prompts that shared a prefix still do.
"""

from collections.abc import Callable
from typing import Literal

from abreast.workload.text import Words
from abreast.workload.traces.session import Role

Kind = Literal[Role, "definition", "call", "result"]

DEFINITION_TOKENS, MOST_DEFINITIONS = 512, 16
# What the wrapping adds to a plain message, measured with ChatML and Hermes-style tool tags.
WRAPPING_TOKENS = {"definition": 51, "call": 26, "result": 12}
EMPTY_RESULT = (b" done",)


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
