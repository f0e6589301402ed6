"""Compare a request as it was sent with what the upstream got, whether translated or not."""

from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any

from abreast.conformance.changes import Change, Path, changes
from abreast.conformance.harmless import is_harmless, tidied
from abreast.conformance.meaning import ANY_EFFORT, meaning
from abreast.conformance.tagging import nearest
from abreast.serving.neutral import Api, Json

UPSTREAM = "upstream"  # the first step of a path that only a translation has


def request_changes(api: Api, sent: Json, upstream: Api, arrived: Json) -> list[Change]:
    """Return what differs, harmless rewrites aside.

    Paths are those of the request that was sent, except for what a translation added.
    """
    ours, theirs = tidied(api, sent, like=sent), tidied(upstream, arrived, like=sent)
    found = _changes(ours, theirs) if api == upstream else _of_meaning(api, ours, upstream, theirs)
    return [c if c.kind == "added" else c._replace(path=_within(sent, c.path)) for c in found]


def _changes(sent: Json, arrived: Json) -> Iterator[Change]:
    # A model writes an object's properties in the order of its schema.
    for change in changes(sent, arrived, lambda path: path[-1:] == ("properties",)):
        if change.kind == "reordered" and isinstance(change.sent[0], int):
            yield from _moves(change)
        elif not is_harmless(change):
            yield change


def _moves(change: Change) -> Iterator[Change]:
    """Name the few items of a list that moved, each with its old and its new place."""
    _, path, before, after = change
    runs = SequenceMatcher(None, before, after).get_matching_blocks()
    stayed = {index for start, _, size in runs for index in before[start : start + size]}
    for place, index in enumerate(before):
        if index not in stayed:
            yield Change("reordered", (*path, index), place, after.index(index))


def _of_meaning(api: Api, sent: Json, upstream: Api, arrived: Json) -> Iterator[Change]:
    (ours, our_paths), (theirs, their_paths) = meaning(api, sent), meaning(upstream, arrived)
    efforts = ours.get("effort"), theirs.get("effort")
    if ANY_EFFORT in efforts and all(efforts) and "none" not in efforts:
        theirs["effort"] = ours["effort"]
    if api == "messages" and "end_user" in ours and theirs.get("safety_identifier"):
        theirs.setdefault("end_user", theirs.pop("safety_identifier"))
    if "output_schema" not in theirs:  # one loss, not two
        ours.pop("strictness", None)
    for change in _changes(ours, theirs):
        path, is_added = change.path, change.kind == "added"
        if is_added and path[:-1] in ((), ("prompt",), ("tools",)):
            yield change._replace(path=(UPSTREAM, *their_paths[path]))
        else:
            start = nearest(our_paths, path[:-1] if is_added else path) or ()
            yield change._replace(path=(*our_paths[start], *path[len(start) :]))


def _within(value: Any, path: Path) -> Path:
    """Cut a path where it leaves the request, as that of a block does where a string was sent."""
    for depth, step in enumerate(path):
        inside = dict(enumerate(value)) if isinstance(value, list) else value
        if not isinstance(inside, dict) or step not in inside:
            return path[:depth]
        value = inside[step]
    return path
