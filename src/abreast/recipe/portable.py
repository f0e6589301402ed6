"""Take secrets and absolute paths out of a recipe, so that its stored copy can be published.

Each becomes a `${ABREAST_SECRET_n}` or `${ABREAST_PATH_n}` blank. The values stay in memory.
"""

import copy
import functools
import itertools
import os
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

from abreast.recipe.credentials import (
    NAME,
    by_label,
    change_secrets,
    change_spans,
    exposes_secret,
    secrets_in,
    takes_blanks,
)
from abreast.recipe.key_names import is_key_under, is_unmistakable
from abreast.recipe.key_shapes import Span
from abreast.recipe.model import Recipe
from abreast.recipe.placeholders import BLANK, VARIABLE, map_strings, strings_in
from abreast.recipe.places import Keys, SettingError, is_command, is_in_service

SECRET_PREFIX, PATH_PREFIX = "ABREAST_SECRET_", "ABREAST_PATH_"
MOST_SECRETS = 1000  # each is looked for in all that a run writes

_PATH_SETTINGS = ("traces", "tasks", "tokenizer", "ca_file", "file", "model", "python")
_OWN_BLANKS = re.compile(rf"((?:\$\{{(?:{SECRET_PREFIX}|{PATH_PREFIX})\d+\}})+)")
_STORED_AS_IS = "It would be stored with the run as it is: take the key out."
# A scheme as in "Bearer ${KEY}", a few signs, or a piece of a URL.
_AROUND_A_KEY = re.compile(r"[A-Za-z-]++ ++|\W*+\w{0,3}\W*+|(?:\w++:/)?/.*", re.DOTALL)
_STRING_OR_COMMENT = re.compile(
    r'''("""(?:\\.|[^\\])*?"{3,5}|\'\'\'.*?'{3,5}|"(?:\\.|[^"\\])*+"|'[^']*+')'''
    r"|(?<![ \t])[ \t]*+#[^\n]*",
    re.DOTALL,
)


@functools.cache
def absolute_paths() -> re.Pattern[str]:
    """Match absolute paths of this machine, which sets `/home/x` apart from `/v1/models`."""
    tops = sorted(top.name for top in Path("/").iterdir() if top.name != "dev")
    # A path may also follow a colour code in a log, or an escaped line break in JSON.
    start = r"(?=/)(?:(?<=file://)|(?<=\dm)|(?<=\\n)|(?<![\w/.~}…)\]-]))"
    return re.compile(rf"{start}/(?:{'|'.join(map(re.escape, tops))})/[^\s\"'`:;,()<>\[\]\\]*")


def without_comments(text: str) -> str:
    """Return valid TOML with the same meaning and line numbers, and no comments."""
    return _STRING_OR_COMMENT.sub(lambda match: match[1] or "", text)


def make_portable(document: dict[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the document with blanks in place of private values, and what the blanks stand for."""
    extractor = _Extractor({n for text in strings_in(document) for n in VARIABLE.findall(text)})
    refuse_keys_as_names(document)
    refuse_unblankable_keys(document)
    named = _with_portable_names(document)
    portable = map_strings(named, lambda text, at: extractor.take_from(text, by_label(named, at)))
    return map_strings(portable, extractor.take_copies_from), extractor.values


def refuse_keys_as_names(value: Any, keys: Keys = ()) -> None:
    """Refuse a key that is used as a name in a table, before another message spells it out."""
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(key, str) and secrets_in(key, NAME):
                raise SettingError(keys, "a name in this table seems to hold a key", _STORED_AS_IS)
            refuse_keys_as_names(item, (*keys, key))


def refuse_unblankable_keys(value: Any, keys: Keys = ()) -> None:
    """Refuse a key where no blank can stand for it. The message does not repeat it."""
    if is_command(keys) and isinstance(value, list | tuple):
        # What a variable holds is checked once the environment is known.
        if exposes_secret([VARIABLE.sub("", str(word)) for word in value]):
            raise key_in_command(keys)
    elif isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            refuse_unblankable_keys(item, (*keys, key))
    elif isinstance(value, str) and not takes_blanks(keys):
        if secrets_in(VARIABLE.sub("", value), NAME):
            raise SettingError(keys, "this text seems to hold a key", _STORED_AS_IS)
    elif isinstance(value, int) and value >= 10**6 and "extra_body" in keys:
        name = next(key for key in reversed(keys) if isinstance(key, str))
        if is_key_under(name, str(value)):
            raise SettingError(keys, "this number seems to be a key", "Put it in quotes.")


def key_in_command(keys: Keys) -> SettingError:
    """Describe a credential in a service's command."""
    fix = "Any user of the machine can read it there: pass it through `env` instead."
    return SettingError(keys, "a key would be on the service's command line", fix)


def literal_parts(secret: str) -> list[Span]:
    """Return the places in a secret that need a blank.

    Blanks are filled in one pass, so those that it holds already stay, and split it.
    """
    pieces, parts, start = re.split(f"({BLANK.pattern})", secret), [], 0
    for index, piece in enumerate(pieces):
        # After a blank of an earlier abreast comes the rest of a key; beside others, maybe none.
        is_all_key = len(pieces) == 1 or (index and SECRET_PREFIX in pieces[index - 1])
        if index % 2 == 0 and piece.strip() and (is_all_key or not _AROUND_A_KEY.fullmatch(piece)):
            parts.append((start + len(piece) - len(piece.lstrip()), start + len(piece.rstrip())))
        start += len(piece)
    return parts


def values_by_place(
    stored: Recipe, known: Mapping[str, str], original: Recipe, values: Mapping[str, str]
) -> dict[str, str]:
    """Return what a stored recipe's blanks stand for, if it was made from the `original`.

    Blanks are paired by their place, since an earlier abreast may have numbered them otherwise.
    `known` holds those added to the stored recipe since, and `values` the original's.
    """

    def filled(blanks: str, variables: Mapping[str, str]) -> str:
        return VARIABLE.sub(lambda blank: variables.get(blank[1], blank[0]), blanks)

    ours, theirs = (
        _OWN_BLANKS.split(msgspec.json.encode(recipe, order="sorted").decode())
        for recipe in (stored, original)
    )
    if ours[::2] != theirs[::2]:
        return {}
    found = {}
    for our_blanks, their_blanks in zip(ours[1::2], theirs[1::2], strict=True):
        match VARIABLE.split(filled(our_blanks, known)):
            case [before, name, after] if (whole := filled(their_blanks, values)) != their_blanks:
                found[name] = whole.removeprefix(before).removesuffix(after)
    return found


def portable_name(model: str) -> str:
    """Call a model that is served under its absolute path by the last part of that path."""
    return PurePosixPath(model).name if model.startswith("/") else model


def _with_portable_names(document: dict[str, Any]) -> dict[str, Any]:
    """Rename the models. Each arm still requests the name as it was written."""

    document = copy.deepcopy(document)
    for model in document["models"]:
        if model["name"].startswith("/"):
            for arm in document["arms"]:
                if "model" not in arm:
                    overrides = model.setdefault("arms", {}).setdefault(arm["name"], {})
                    overrides.setdefault("model", model["name"])
            model["name"] = portable_name(model["name"])
        if "aliases" in model:
            model["aliases"] = list(map(portable_name, model["aliases"]))
    for gate in document.get("gates", ()):
        if "model" in gate:
            gate["model"] = portable_name(gate["model"])
    return document


class _Extractor:
    def __init__(self, variables_in_use: set[str]) -> None:
        self.values: dict[str, str] = {}
        self._names: dict[tuple[str, str], str] = {}
        self._unused = {
            prefix: itertools.filterfalse(
                variables_in_use.__contains__, map(f"{prefix}{{}}".format, itertools.count(1))
            )
            for prefix in (SECRET_PREFIX, PATH_PREFIX)
        }

    def take_from(self, text: str, keys: Keys) -> str:
        if takes_blanks(keys):
            text = change_secrets(text, keys, self._secret)
        if len(self.values) > MOST_SECRETS:
            problem = f"the recipe seems to hold more than {MOST_SECRETS:,} keys and folders"
            raise SettingError(keys, problem, "Keep this text in a file of its own.")
        if is_in_service(keys) or {"extra_body", "headers", "description", "note"} & {*keys}:
            if absolute_paths().match(text) and os.path.exists(text):  # noqa: PTH110
                return self._path(text)  # whole, since it may hold spaces
            return absolute_paths().sub(lambda match: self._path(match[0]), text)
        return self._path(text) if keys[-1] in _PATH_SETTINGS and text.startswith("/") else text

    def take_copies_from(self, text: str, keys: Keys) -> str:
        """Blank the secrets that were recognised elsewhere."""
        if not takes_blanks(keys):
            return text
        held = (secret for secret in self._telling if secret in text)
        copies = (m.span() for secret in held for m in re.finditer(re.escape(secret), text))
        return change_spans(text, copies, self._secret)

    @functools.cached_property
    def _telling(self) -> list[str]:
        """The secrets that could be nothing else, wherever they stand."""
        return [v for prefix, v in self._names if prefix == SECRET_PREFIX and is_unmistakable(v)]

    def _secret(self, value: str) -> str:
        return change_spans(
            value, literal_parts(value), functools.partial(self._blank, SECRET_PREFIX)
        )

    def _path(self, text: str) -> str:
        # Only what comes before another blank, such as `{port}`, is known now.
        known, rest = re.split(r"(?=\$?\{|\Z)", text, maxsplit=1)
        path = PurePosixPath(known)
        slash = "/" if known.endswith("/") else ""
        return f"{self._blank(PATH_PREFIX, str(path.parent))}/{path.name}{slash}{rest}"

    def _blank(self, prefix: str, value: str) -> str:
        if (name := self._names.get((prefix, value))) is None:
            name = self._names[prefix, value] = next(self._unused[prefix])
            self.values[name] = value
        return f"${{{name}}}"
