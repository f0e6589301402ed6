"""Turn parsed TOML into typed settings, or say exactly which key is wrong."""

import functools
import json
import math
import re
import types
from decimal import Decimal
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import msgspec

from abreast.errors import suggest
from abreast.recipe.places import Keys, SettingError

T = TypeVar("T")

_PLAIN_WORDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text in quotes",
    Decimal: "an amount of dollars from 0",
    dict: "a table",
    tuple: "a list",
}
_MISPLACED = {
    "api_key": "Recipes hold no keys: name an environment variable with `api_key_env`.",
    "workers": "Move it to the top of the recipe, above the first table.",
    "ray": "Move it to the top of the recipe, above the first table.",
}


def convert(value: Any, kind: type[T], keys: Keys = ()) -> T:
    """Return `value` as `kind`. Unknown keys are errors."""
    _check(value, kind, keys)
    return msgspec.convert(value, kind)


def _check(value: Any, kind: Any, keys: Keys) -> None:
    # msgspec's own messages leave out dictionary keys and suggest nothing, hence this walk.
    bare, _ = unwrap(kind)
    origin, arguments = get_origin(bare), get_args(bare)
    if isinstance(value, float) and not math.isfinite(value):
        raise SettingError(keys, f"{value} is not a usable number", "Give a finite value.")
    if isinstance(value, dict) and isinstance(bare, type) and issubclass(bare, msgspec.Struct):
        _check_table(value, bare, keys)
    elif isinstance(value, dict) and (origin is dict or bare is Any):
        for key, item in value.items():
            _check(item, arguments[1] if arguments else Any, (*keys, key))
    elif isinstance(value, list) and (origin is tuple or bare is Any):
        for index, item in enumerate(value):
            _check(item, arguments[0] if arguments else Any, (*keys, index))
    try:
        converted = msgspec.convert(value, kind)
    except msgspec.ValidationError:
        raise _wrong_value(value, kind, keys) from None
    if isinstance(converted, Decimal) and not (converted.is_finite() and 0 <= converted < 10**12):
        raise _wrong_value(value, kind, keys)


def _check_table(table: dict[str, Any], kind: type[msgspec.Struct], keys: Keys) -> None:
    fields = fields_of(kind)
    for key, value in table.items():
        if key not in fields:
            fix = _MISPLACED.get(key) or suggest(key, fields)
            raise SettingError((*keys, key), f"unknown key `{key}`", fix)
        _check(value, fields[key].type, (*keys, key))
    for key, field in fields.items():
        if field.required and key not in table:
            raise SettingError((*keys, key), f"`{key}` is missing", f"Add {_expected(field.type)}.")


@functools.cache
def fields_of(kind: type[msgspec.Struct]) -> dict[str, msgspec.structs.FieldInfo]:
    """Return a table's fields by their names in a recipe."""
    return {field.encode_name: field for field in msgspec.structs.fields(kind)}


def _wrong_value(value: Any, kind: Any, keys: Keys) -> SettingError:
    # Text is not repeated: it may be a key that was pasted into the wrong place.
    vague: dict[type, str] = {str: "this text", dict: "a table", list: "this list"}
    shown = str(value).lower() if isinstance(value, bool) else vague.get(type(value))
    is_choice = get_origin(unwrap(kind)[0]) is Literal
    if is_choice and isinstance(value, str) and re.fullmatch(r"[A-Za-z_ ]{1,16}", value):
        shown = f'"{value}"'
    elif value == "":
        shown = "empty text"
    elif isinstance(value, str) and unwrap(kind)[0] in (int, float, bool):
        shown = "text in quotes"
    return SettingError(keys, f"{shown or value} does not fit here", f"Give {_expected(kind)}.")


def _expected(kind: Any) -> str:
    bare, description = unwrap(kind)
    if get_origin(bare) is Literal:
        return " or ".join(map(json.dumps, get_args(bare)))
    if get_origin(bare) is tuple and not description and _expected(get_args(bare)[0]) == "a table":
        return "a list of tables, each under a heading in [[double brackets]]"
    return description or _PLAIN_WORDS.get(get_origin(bare) or bare, "a table")


def unwrap(kind: Any) -> tuple[Any, str | None]:
    """Strip `| None` and annotations from a type, and return its description too."""
    if get_origin(kind) in (Union, types.UnionType):
        kind = get_args(kind)[0]
    if get_origin(kind) is Annotated:
        bare, meta = get_args(kind)
        return bare, meta.description
    return kind, None
