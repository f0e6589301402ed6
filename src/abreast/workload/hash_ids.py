"""Parse a trace's `hash_ids`, which are nearly all of its bytes, into a few runs for each call."""

import msgspec

from abreast.workload import blocks
from abreast.workload.blocks import Blocks
from abreast.workload.weka_schema import MAX_INPUT_TOKENS

_DECODER = msgspec.json.Decoder(list[int] | None, strict=False)


class HashIdParser:
    """Collects the id lists of one trace, and renumbers the ids so that they form runs.

    Nearly every list repeats the one before, so the text is compared and only what is new is
    parsed. A list's last id is held apart: it may stand for a partial block that never recurs,
    and must then neither spoil that comparison nor break a run.
    """

    def __init__(self) -> None:
        self._numbers: dict[int, int] = {}
        self._lists: list[tuple[Blocks, list[int]]] = []  # all but the last id, and the last
        self._stem: Blocks = ()
        self._stem_text = b""

    def add(self, text: bytes) -> None:
        """Take the JSON text of the next list. Raises `ValueError` if it is not one."""
        if len(text) > 2 * MAX_INPUT_TOKENS and text.count(b",") >= MAX_INPUT_TOKENS:
            raise ValueError("too many hash ids")
        if self._stem and text.startswith(self._stem_text):
            known, new_text = self._stem, b"[" + text[len(self._stem_text) :]
        else:
            known, new_text = (), text
        try:
            new_ids = _DECODER.decode(new_text) or []
        except msgspec.DecodeError as error:
            raise ValueError(error) from None
        self._stem = self._extend(known, new_ids[:-1])
        self._stem_text = text[: text.rfind(b",") + 1]
        self._lists.append((self._stem, new_ids[-1:]))

    def finish(self) -> list[Blocks]:
        """Return every list, in the order added."""
        return [self._extend(stem, last) for stem, last in self._lists]

    def _extend(self, known: Blocks, ids: list[int]) -> Blocks:
        numbers = self._numbers
        return blocks.extend(known, [numbers.setdefault(id_, len(numbers)) for id_ in ids])
