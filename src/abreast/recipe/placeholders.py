"""The two kinds of blank in a recipe: `${VARIABLE}` from the environment, and `{port}`."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import msgspec

from abreast.recipe.places import Keys, SettingError

VARIABLE = re.compile(r"(?<!\$)\$\{(?P<variable>[A-Za-z_]\w*)\}", re.ASCII)
PORT_OF_SERVICE = re.compile(r"(?<!\$)\{(?:(?P<service>[\w.-]+)\.)?port\}")
# Whatever `fill` may replace in a recipe.
BLANK = re.compile(
    r"\$\$\{|(?<!\$)(?:\$\{[A-Za-z_]\w*\}"
    r"|\{(?:(?:[\w.-]+\.)?port|port[23]|python|scratch|user|upstream_[a-z]+)\})",
    re.ASCII,
)
_ANY_BLANK = re.compile(rf"\$\$\{{|{VARIABLE.pattern}|(?<!\$)\{{(?P<local>[\w.-]+)\}}")


def fill(text: str, variables: Mapping[str, str], local: Mapping[str, str], keys: Keys) -> str:
    """Fill the blanks in one pass. Other braces stay, and `$${` stands for a literal `${`."""

    def value_of(match: re.Match[str]) -> str:
        if match["variable"]:
            return variable(match["variable"], variables, keys)
        return local.get(match["local"], match[0]) if match["local"] else "${"

    return _ANY_BLANK.sub(value_of, text)


def variable(name: str, variables: Mapping[str, str], keys: Keys) -> str:
    """Return an environment variable's value, which must be set and not be empty."""
    if value := variables.get(name, "").strip():
        return value
    if name.startswith("ABREAST_PATH_"):
        fix = f"Name it with --recipe-dir when reproducing, or: export {name}=FOLDER"
        raise SettingError(keys, "the folder of this path was not stored with the run", fix)
    if name.startswith("ABREAST_SECRET_"):
        fix = f"Set it first: export {name}=..."
        raise SettingError(keys, "the secret in this setting was not stored with the run", fix)
    # A key can pass for a name, and must not be repeated then.
    if len(name) > 16 and not (name.isupper() and "_" in name):
        fix = "Give a variable's name here, never the key itself, and export that variable."
        raise SettingError(keys, "the environment has no variable of this name", fix)
    fix = f"Set it first: export {name}=..."
    raise SettingError(keys, f"the environment variable {name} is not set", fix)


def strings_in(value: Any) -> Iterator[str]:
    """Yield every piece of text in some settings."""
    return (text for _, text in placed_strings(value, ()))


def placed_strings(value: Any, keys: Keys) -> Iterator[tuple[Keys, str]]:
    """Yield every piece of text in the settings at `keys`, with its own keys."""
    if isinstance(value, str):
        yield keys, value
    elif isinstance(value, msgspec.Struct):
        yield from placed_strings(msgspec.structs.asdict(value), keys)
    elif isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from placed_strings(item, (*keys, key))


def map_strings(value: Any, change: Callable[[str, Keys], str], keys: Keys = ()) -> Any:
    """Return a copy of parsed TOML with `change` applied to every piece of text."""
    if isinstance(value, str):
        return change(value, keys)
    if isinstance(value, dict):
        return {key: map_strings(item, change, (*keys, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [map_strings(item, change, (*keys, index)) for index, item in enumerate(value)]
    return value
