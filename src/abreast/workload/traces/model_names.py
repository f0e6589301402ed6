"""Keep a model's public name, and nothing that its owner added.

What a log calls a model may be an ARN with an account, a path with a user, a fine-tune with a
company or a deployment with a project. So a name is kept only if it is made of short numbers and
of words that the price list uses in names of models.
"""

import functools
import re
from collections.abc import Mapping

_PIECE = re.compile(r"\d{4}-\d\d-\d\d|\d+|[a-z]+|[^-.:@_]")
_MOST_PIECES = 16


class ModelNames:
    """Gives each logged name the one that traces may show."""

    def __init__(self, chosen: Mapping[str, str] | None = None) -> None:
        self._chosen = {"": "unknown", **(chosen or {})}
        self.shown: dict[str, str] = {}
        self.hidden: list[str] = []  # the logged names that got a number

    def __call__(self, logged: str) -> str:
        """Return the chosen name, else the public one, else `model-1` and so on."""
        if logged not in self.shown:
            if not (name := self._chosen.get(logged) or _public(logged)):
                self.hidden.append(logged)
                name = f"model-{len(self.hidden)}"
            self.shown[logged] = name
        return self.shown[logged]


def _public(logged: str) -> str | None:
    name = re.split(r"[/\\]", logged.strip().lower())[-1].removesuffix("[1m]")
    pieces = _PIECE.findall(name)
    known = all(piece in _vocabulary() or re.fullmatch("[0-9]{1,2}", piece) for piece in pieces)
    numbers = sum(map(str.isdigit, pieces))
    return name if known and numbers < len(pieces) <= _MOST_PIECES else None


@functools.cache
def _vocabulary() -> frozenset[str]:
    from genai_prices.data import providers  # slow to import

    models = [model for provider in providers for model in provider.models]
    names = [
        name for model in models for name in (model.id, *re.findall("'(.*?)'", repr(model.match)))
    ]
    return frozenset(_PIECE.findall(" ".join(names).lower())) - {" ", "/"}
