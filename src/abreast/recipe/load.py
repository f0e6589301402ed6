"""Read a recipe file."""

import contextlib
import os
import re
import shlex
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
import tomlkit

from abreast.errors import InputError
from abreast.files.text import decode
from abreast.recipe import shape
from abreast.recipe.defaults import resolved, with_changed_defaults
from abreast.recipe.effects import check_effects
from abreast.recipe.gateways import check_gateways, with_gateways
from abreast.recipe.model import Recipe
from abreast.recipe.placeholders import fill
from abreast.recipe.places import Keys, SettingError, is_command
from abreast.recipe.portable import make_portable, refuse_keys_as_names
from abreast.recipe.profiles import with_profiles
from abreast.recipe.rules import check_rules

MAX_BYTES = 1 << 20
MAX_NESTING = 32

_WIDEST_INTEGER = 2**63  # as TOML says
_DEEP_KEY = re.compile(r"(?m)^[ \t\[]*+(?:[\w-]++\.){1000}")
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_SYNTAX_FIXES = {
    "^```": "Remove the Markdown fence.",
    "[\xa0\u2000-\u200b\u202f\u3000]": "Replace this line's non-breaking or invisible space.",
    "[\u2018\u2019\u201c\u201d]": "Use straight quotes.",
    "": "Look for a key that is set twice, a bracket left open, or text without quotes.",
}


@dataclass(frozen=True)
class RecipeFile:
    """A valid recipe, and what is needed to run it on this machine."""

    recipe: Recipe
    name: str  # the file, as messages name it
    folder: Path  # what relative paths start from
    portable_text: str
    text: str = field(repr=False)
    private_values: Mapping[str, str] = field(repr=False)

    @property
    def variables(self) -> dict[str, str]:
        """The values for `${VARIABLE}` blanks."""
        return {**os.environ, **self.private_values}

    def path(self, setting: str, keys: Keys) -> Path:
        """Resolve a path from the recipe."""
        return self.folder / os.path.expanduser(fill(setting, self.variables, {}, keys))  # noqa: PTH111

    @contextlib.contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Add this file and the line to any `SettingError` that is raised inside."""
        try:
            yield
        except SettingError as error:
            raise error.located(self.name, self.text) from None


def load_recipe(path: Path) -> RecipeFile:
    """Read and validate a recipe file."""
    return parse_recipe(read_text(path), name=str(path), folder=path.absolute().parent)


def read_text(path: Path) -> str:
    """Return the text of a recipe of any kind, with every line break as a line feed."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except IsADirectoryError:
        fix = "Name a recipe file. A run folder takes `--resume`, or `abreast reproduce`."
        raise InputError("this is a folder", place=str(path), fix=fix) from None
    except OSError as error:
        fix = "Check the path, or write a recipe with `abreast init`."
        raise InputError(error.strerror or "cannot be read", place=str(path), fix=fix) from None
    if len(data) > MAX_BYTES:
        fix = "Is this a trace file? Name it as `traces` inside a recipe."
        raise InputError("a recipe may be at most 1 MiB", place=str(path), fix=fix)
    text = decode(data, path, "UTF-8", fix="Save the recipe as UTF-8.").text
    # Not `with_line_feeds`: a byte-order mark inside a string is part of the setting.
    return re.sub(r"\r\n?", "\n", text)


def parse_recipe(text: str, *, name: str, folder: Path, stored: bool = False) -> RecipeFile:
    """Validate a recipe's text.

    A `stored` one is portable already, and what it leaves out has its first default. The
    `portable_text` of any other is written to be read in that way.
    """
    document = parse_toml(text, name)
    try:
        if not stored:
            refuse_keys_as_names(document)
        shape.convert(document, Recipe)
        if {"rate", "concurrency"} <= document.get("load", {}).keys():
            problem = "a load is either a `rate` or a `concurrency`"
            raise SettingError(("load", "rate"), problem, "Remove one of them.")
        portable, private_values = document, dict[str, str]()
        if not stored:
            portable, private_values = make_portable(with_gateways(document, folder))
        recipe = shape.convert(resolved(portable, first=stored), Recipe)
        if not stored:
            portable = with_profiles(portable, recipe, {**os.environ, **private_values})
            recipe = shape.convert(resolved(portable, first=False), Recipe)
        check_gateways(recipe)
        check_rules(recipe)
        if not stored:
            check_effects(recipe)
    except SettingError as error:
        raise error.located(name, text) from None
    portable = portable if stored else with_changed_defaults(portable)
    portable_text = text if portable == document else tomlkit.dumps(portable)
    return RecipeFile(recipe, name, folder, portable_text, text, private_values)


def blanked_again(stored: RecipeFile) -> RecipeFile:
    """Return a stored recipe with blanks for the keys that an earlier abreast left in it."""
    with stored.locating_errors():
        portable, values = make_portable(parse_toml(stored.text, stored.name))
    if not values:
        return stored
    text = tomlkit.dumps(portable)
    again = parse_recipe(text, name=stored.name, folder=stored.folder, stored=True)
    return replace(again, text=stored.text, private_values=values)


def with_defaults_of(stored: Recipe, source: RecipeFile) -> Recipe:
    """Return a user's recipe with the first defaults, wherever a stored one still has those."""
    written, _ = make_portable(with_gateways(parse_toml(source.text, source.name), source.folder))
    first = msgspec.convert(resolved(written, first=True), Recipe)
    return msgspec.convert(_nearer(*msgspec.to_builtins([stored, source.recipe, first])), Recipe)


def _nearer(then: Any, today: Any, first: Any) -> Any:
    """Return `today`, with the `first` value in each place where `then` has that too."""
    if then == first:
        return first
    if all(isinstance(each, dict) for each in (then, today, first)):
        kept = (key for key in today if key in then or key in first)
        return {key: _nearer(then.get(key), today[key], first.get(key)) for key in kept}
    if all(isinstance(each, tuple) and len(each) == len(then) for each in (then, today, first)):
        return tuple(map(_nearer, then, today, first))
    return today


def parse_toml(text: str, name: str) -> Any:
    """Return a recipe's tables, with the short forms expanded."""
    if deep := _DEEP_KEY.search(text):  # tomllib would take minutes over a very long one
        line = text.count("\n", 0, deep.start()) + 1
        too_deep = _too_deep(())
        raise InputError(too_deep.problem, place=f"{name}:{line}", fix=too_deep.fix)
    try:
        return _normalised(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise _syntax_error(error, name, text) from None
    except ValueError:  # from tomllib, for an integer of thousands of digits
        raise _too_wide(()).located(name, text) from None
    except RecursionError:
        raise _too_deep(()).located(name, text) from None
    except SettingError as error:
        raise error.located(name, text) from None


def _normalised(value: Any, keys: Keys = ()) -> Any:
    """Expand the short forms: one load for a list, and a command in one string."""
    if len(keys) > MAX_NESTING:
        raise _too_deep(keys[:3])
    if isinstance(value, dict):
        return {key: _normalised(item, (*keys, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_normalised(item, (*keys, index)) for index, item in enumerate(value)]
    if isinstance(value, str) and _NOT_TEXT.search(value):
        raise SettingError(keys, "this text holds a NUL or a byte that is not UTF-8", "Remove it.")
    if isinstance(value, int) and abs(value) >= _WIDEST_INTEGER:
        raise _too_wide(keys)
    if isinstance(value, float) and value.is_integer() and abs(value) < _WIDEST_INTEGER:
        value = value if "extra_body" in keys else int(value)  # so that 1e6 is a whole number
    if keys == ("load", "concurrency") and isinstance(value, int):
        return [value]
    if keys == ("load", "rate") and isinstance(value, int | float):
        return [value]
    if is_command(keys) and isinstance(value, str):
        try:
            return shlex.split(value)
        except ValueError as error:
            raise SettingError(keys, str(error).lower(), "Write it as a list of words.") from None
    return value


def _too_wide(keys: Keys) -> SettingError:
    return SettingError(keys, "a whole number has more than 64 bits", "Give a smaller one.")


def _too_deep(keys: Keys) -> SettingError:
    return SettingError(keys, f"nested more than {MAX_NESTING} levels deep", "Flatten it.")


def _syntax_error(error: tomllib.TOMLDecodeError, name: str, text: str) -> InputError:
    problem, _, position = str(error).rpartition(" (at ")
    lines = text.rstrip().split("\n")
    numbers = re.findall(r"\d+", position) or [str(len(lines))]  # "at end of document"
    line = "".join(lines[int(numbers[0]) - 1 :][:1])
    fix = next(fix for sign, fix in _SYNTAX_FIXES.items() if re.search(sign, line))
    problem = problem[:1].lower() + problem[1:]
    return InputError(f"not valid TOML: {problem}", place=":".join([name, *numbers]), fix=fix)
