"""Keep a model's public name, and nothing that its owner added.

What a log calls a model may be an ARN with an account, a path with a user, a fine-tune with a
company or a deployment with a project. So a name is kept only if it is made of short numbers and
of words that the price list uses in names of models.
"""

import functools
import re
from collections.abc import Mapping

_SEPARATOR = re.compile("[-.:@_]")
_DATE = re.compile(r"[-@_](20\d\d-?\d\d-?\d\d)\b")
_MANY_NUMBERS = re.compile(r"(?:\d+[-.:@_]+){2}\d+(?![\dbkm])")  # as in a date or an address
_MOST_WORDS = 12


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


def is_hidden(shown: str) -> bool:
    """Tell whether a trace's name for a model is only a number."""
    return bool(re.fullmatch(r"model-\d+", shown))


def _public(logged: str) -> str | None:
    name = re.split(r"[/\\]", logged.strip().lower())[-1].removesuffix("[1m]")
    if name in _vocabulary():
        return name
    name = _DATE.sub(lambda date: date[0] * (date[1] in _vocabulary()), name)  # a release's stays
    plain = _DATE.sub("", name)
    words = _SEPARATOR.split(plain)
    is_public = len(words) <= _MOST_WORDS and all(map(_is_known, words))
    has_letters = re.search("[a-z]", plain)
    return name if is_public and has_letters and not _MANY_NUMBERS.search(plain) else None


def _is_known(word: str) -> bool:
    """Allow a known word with another version or size, as in `qwen4` or `a35b`."""
    numbered = re.fullmatch("([a-z]*)[0-9]{1,3}([bkm]?)", word)
    return word in _vocabulary() or bool(numbered and numbered[1] in _vocabulary())


@functools.cache
def _vocabulary() -> frozenset[str]:
    """Return the price list's names of models, and their words and dates."""
    from genai_prices.data import providers  # slow to import

    models = [model for provider in providers for model in provider.models]
    matched = (name for model in models for name in re.findall("'(.*?)'", repr(model.match)))
    text = " ".join([*(model.id for model in models), *matched]).lower()
    patterns = ("[^ /]+", "[a-z0-9]+", "[a-z]+", _DATE)
    return frozenset(["", *(found for each in patterns for found in re.findall(each, text))])
