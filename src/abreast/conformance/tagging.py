"""JSON in which some values carry a tag, so that a path can be traced to what put it there."""

from collections.abc import Callable
from typing import Any, NamedTuple

from abreast.conformance.changes import Path

_ABSENT = object()


class Tagged(NamedTuple):
    """A value that is there only if its tag is wanted. In its place goes `otherwise`, if given."""

    tag: Any
    value: Any
    otherwise: Any = _ABSENT


def untagged(
    tree: Any, is_wanted: Callable[[Any], bool] = lambda _: True
) -> tuple[Any, dict[Path, Any]]:
    """Return plain JSON, and the tag at each path. What loses all of its items is left out too."""
    tags: dict[Path, Any] = {}

    def plain(node: Any, path: Path) -> Any:
        if isinstance(node, Tagged):
            if not is_wanted(node.tag):
                return plain(node.otherwise, path)
            tags[path] = node.tag
            return plain(node.value, path)
        if not (isinstance(node, dict | list) and node):
            return node
        is_list, kept = isinstance(node, list), dict[Any, Any]()
        for key, item in enumerate(node) if isinstance(node, list) else node.items():
            step = len(kept) if is_list else key
            if (value := plain(item, (*path, step))) is not _ABSENT:
                kept[step] = value
        return (list(kept.values()) if is_list else kept) or _ABSENT

    return plain(tree, ()), tags


def nearest(tags: dict[Path, Any], path: Path) -> Path | None:
    """Return the longest start of a path that has a tag."""
    return next((path[:n] for n in range(len(path), 0, -1) if path[:n] in tags), None)
