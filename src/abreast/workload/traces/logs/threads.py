"""Follow threads or spans up to the one that began them."""

from collections.abc import Callable


def ancestry(name: str, parent_of: Callable[[str], str | None]) -> list[str]:
    """Return a name, its parent's, and so on. A circle ends where it closes."""
    line = {name: None}
    while (parent := parent_of(name)) and parent not in line:
        line[name := parent] = None
    return list(line)
