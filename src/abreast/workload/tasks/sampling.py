"""Choose and order questions by seed alone, whatever order their files had."""

import hashlib
from collections.abc import Mapping


def sample(subject_of: Mapping[str, str], limit: int | None, seed: int) -> list[str]:
    """Return `limit` ids, as even across subjects as their sizes allow, in a shuffled order.

    Subjects take turns to give a question, so a larger limit keeps the smaller sample.
    """
    given: dict[str, int] = {}
    turn: dict[str, int] = {}
    for id_ in sorted(subject_of, key=lambda id_: _lot(seed, "draw", id_)):
        turn[id_] = given[subject_of[id_]] = given.get(subject_of[id_], 0) + 1
    chosen = sorted(turn, key=lambda id_: (turn[id_], _lot(seed, "turn", id_)))[:limit]
    return sorted(chosen, key=lambda id_: _lot(seed, "order", id_))


def _lot(*key: object) -> bytes:
    # A hash, because `random` may draw differently in another version of Python.
    return hashlib.blake2b(repr(key).encode(), digest_size=16).digest()
