"""The structural difference of two JSON values: what was sent, and what arrived."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import accumulate, takewhile
from typing import Any, Literal, NamedTuple

from abreast.conformance.paths import compact

Path = tuple[str | int, ...]
Kind = Literal["missing", "added", "changed", "reordered"]

_ALIKE = 0.5  # the share of its leaves by which an item is known again elsewhere in its list
# Texts are cut only between these, since redaction comes later and would miss half a key.
_WORD = re.compile(r"""[^\s",]+|.""", re.DOTALL)
_WORDS_BEFORE, _LONGEST_EXCERPT = 6, 50


class Change(NamedTuple):
    """One difference. Indices are those of what was sent, but an added item has its new one.

    For `reordered`, `sent` and `arrived` are the indices or keys in each order.
    """

    kind: Kind
    path: Path
    sent: Any = None
    arrived: Any = None


def written(path: Path) -> str:
    """Write a path as in `messages[2].content`."""
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return "".join(steps).removeprefix(".")


def excerpts(*texts: str) -> list[str]:
    """Shorten texts to where they first differ, or a single one to its start."""
    split = [_WORD.findall(text) for text in texts]
    shared = sum(1 for _ in takewhile(lambda at: len(set(at)) == 1, zip(*split, strict=False)))
    is_long = len(texts) > 1 and max(map(len, texts)) > _LONGEST_EXCERPT
    start, found = max(0, shared - _WORDS_BEFORE) if is_long else 0, []
    for words in split:
        lengths = accumulate(map(len, words[start:]))
        end = start + 1 + sum(length < _LONGEST_EXCERPT for length in lengths)
        end = max(end, shared + 1) if is_long else end
        found.append("…" * (start > 0) + "".join(words[start:end]) + "…" * (end < len(words)))
    return found


def from_to(sent: Any, arrived: Any) -> str:
    """Say in a few words how a value was changed."""
    words = "was changed from {} to {}".format(*excerpts(compact(sent), compact(arrived)))
    are_texts = isinstance(sent, str) and isinstance(arrived, str)
    if are_texts and "…" in words and len(sent) != len(arrived):
        words += f" ({len(sent):,} characters became {len(arrived):,})"
    return words


def changes(
    sent: Any, arrived: Any, keys_in_order: Callable[[Path], bool] = lambda _: False
) -> list[Change]:
    """Return every difference, each at the deepest path that both values have.

    Items of lists are matched by likeness, so one that is put in front is one change. The order of
    keys counts only in the objects that `keys_in_order` names. Numbers are alike if they are so in
    32 bits, in which a gateway may keep them.
    """

    def between(old: Any, new: Any, path: Path) -> Iterator[Change]:
        if old == new and repr(old) == repr(new):  # to Python, 1 is True and keys have no order
            return
        if isinstance(old, dict) and isinstance(new, dict):
            pairs, ordered = {key: key for key in old if key in new}, keys_in_order(path)
            old_keys, new_keys = list(old), list(new)
        elif isinstance(old, list) and isinstance(new, list):
            pairs, ordered = _pairs(old, new), True
            old_keys, new_keys = list(range(len(old))), list(range(len(new)))
        else:
            if not _same(old, new):
                yield Change("changed", path, old, new)
            return
        for key in old_keys:
            if key in pairs:
                yield from between(old[key], new[pairs[key]], (*path, key))
            else:
                yield Change("missing", (*path, key), sent=old[key])
        was = {now: before for before, now in pairs.items()}
        for key in new_keys:
            if key not in was:
                yield Change("added", (*path, key), arrived=new[key])
        before, after = [k for k in old_keys if k in pairs], [was[k] for k in new_keys if k in was]
        if ordered and before != after:
            yield Change("reordered", path, before, after)

    return list(between(sent, arrived, ()))


def _same(old: Any, new: Any) -> bool:
    if isinstance(old, float) and isinstance(new, float):
        return math.isclose(old, new, rel_tol=1e-6)
    return bool(old == new) and isinstance(old, bool) == isinstance(new, bool)


def _pairs(old: list[Any], new: list[Any]) -> dict[Any, Any]:
    """Match the most alike first. What is left is matched if it follows the same neighbour."""
    ours, theirs = list(map(_leaves, old)), list(map(_leaves, new))
    ranked = sorted(
        (-2 * (a & b).total() / (a.total() + b.total()), abs(i - j), i, j)
        for i, a in enumerate(ours)
        for j, b in enumerate(theirs)
    )
    pairs: dict[int, int] = {}
    free = set(range(len(new)))
    for unlikeness, _, i, j in ranked:
        if -unlikeness >= _ALIKE and i not in pairs and j in free:
            pairs[i] = j
            free.remove(j)
    for i in range(len(old)):
        j = pairs.get(i - 1, len(new)) + 1 if i else 0
        if i not in pairs and j in free:
            pairs[i] = j
            free.remove(j)
    return pairs


def _leaves(value: Any) -> Counter[tuple[str, str]]:
    """Count a value's leaves, each under its key. No recursion: a gateway decides the depth."""
    found: Counter[tuple[str, str]] = Counter()
    left = [("", value)]
    while left:
        key, item = left.pop()
        if isinstance(item, dict) and item:
            left += item.items()
        elif isinstance(item, list) and item:
            left += ((key, each) for each in item)
        else:
            found[key, repr(item)] += 1
    return found
