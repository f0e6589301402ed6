"""The errors that reach people as one message instead of a traceback."""

from collections.abc import Callable, Iterable, Sequence
from typing import Self


class AbreastError(Exception):
    """A problem, the place where it is, and what to do about it."""

    def __init__(self, problem: str, *, place: str | None = None, fix: str | None = None) -> None:
        self.problem, self.place, self.fix = problem, place, fix
        message = f"{place}: {problem}" if place else problem
        super().__init__(f"{message.rstrip('.')}. {fix}" if fix else message)

    def rewritten(self, change: Callable[[str], str]) -> Self:
        """Return this error with `change` applied to all its words."""
        self.args = (change(str(self)),)
        self.problem, self.place = change(self.problem), self.place and change(self.place)
        self.fix = self.fix and change(self.fix)
        return self


class InputError(AbreastError):
    """A mistake in a recipe, trace, argument or setting. Exit status 2."""


class UntrustedError(InputError):
    """A run from elsewhere would do `actions` on this machine, and nobody has agreed to them."""

    def __init__(self, folder: str, actions: Sequence[str]) -> None:
        problem = "this run was not made here, so nothing was started or sent"
        super().__init__(problem, place=folder, fix="If you trust it, pass --trust.")
        self.actions = actions
        self.add_note("\n- ".join(["It would:", *actions]))


class EvidenceError(AbreastError):
    """A run folder that cannot be read or written. Exit status 3."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a next step for a name that is not among the choices."""
    import difflib  # `--help` should not wait for it

    names = sorted(choices)
    if close := difflib.get_close_matches(word, names, n=1):
        return f"Did you mean `{close[0]}`?"
    return f"Choose from: {', '.join(names)}." if names else "Remove it."


def first_few(names: Sequence[str], most: int = 3) -> str:
    """List the first few names for a message, and count the rest."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
