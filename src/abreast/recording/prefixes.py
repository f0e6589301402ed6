"""Give prompts block ids, which are counted, and equal as far as their texts are.

There is no tokenizer. The end of a prompt is at the count that the upstream gave, so a prompt that
extends another shares exactly its blocks. Places in between are interpolated by bytes.
"""

from collections.abc import Iterable
from itertools import accumulate, repeat
from typing import NamedTuple

from abreast.recording.prompts import Prompt, prefix_keys
from abreast.recording.recent import Recent
from abreast.workload.traces import blocks
from abreast.workload.traces.blocks import Blocks
from abreast.workload.traces.calls import BLOCK_SIZE

_PIECE_BYTES = 512  # about two blocks
_MOST_PIECES = 2**18  # 128 MiB of distinct text


class _Prefix(NamedTuple):
    key: bytes
    tokens: int
    blocks: Blocks  # of a prompt that starts with it


_EMPTY = _Prefix(b"", 0, ())


class Prefixes:
    """All that a recording's prompts have started with."""

    def __init__(self) -> None:
        self._known = Recent[bytes | str, _Prefix](_MOST_PIECES)
        self._minted = 0

    def blocks_of(self, prompt: Prompt, tokens: int, stored_as: Iterable[str] = ()) -> Blocks:
        """Return a prompt's whole blocks. A later one may continue it by a name in `stored_as`."""
        shared = self._known.get(prompt.continues or "", _EMPTY)
        messages = prompt.messages if shared is _EMPTY else prompt.dialogue
        pieces = [
            content[start : start + _PIECE_BYTES]
            for content in (message.content for message in messages)
            for start in range(0, len(content), _PIECE_BYTES)
        ]
        keys = prefix_keys(pieces, shared.key or (prompt.continues or "").encode())
        seen = 0
        while seen < len(keys) and (known := self._known.get(keys[seen])):
            shared, seen = known, seen + 1

        start = min(shared.tokens, tokens)
        kept = blocks.head(shared.blocks, start // BLOCK_SIZE)
        first = self._minted
        self._minted += tokens // BLOCK_SIZE - blocks.length(kept)
        whole = _Prefix(
            keys[-1] if keys else shared.key, tokens, blocks.append_run(kept, first, self._minted)
        )

        ends = list(accumulate(map(len, pieces[seen:])))
        places = (start + (tokens - start) * end // ends[-1] for end in ends)
        prefixes = [self._known[key] for key in keys[:seen]]
        prefixes += map(_Prefix, keys[seen:], places, repeat(whole.blocks))
        for prefix in reversed(prefixes):  # so that a prompt is forgotten from its end
            self._known[prefix.key] = prefix
        names: list[bytes | str] = [*keys[-1:], *stored_as]
        for name in names:
            self._known[name] = whole
        return whole.blocks
