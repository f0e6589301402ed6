"""Take secrets and absolute paths out of a recipe, so that its stored copy can be published.

Each becomes a `${ABREAST_SECRET_n}` or `${ABREAST_PATH_n}` blank. The values stay in memory.
"""

import copy
import functools
import itertools
import os
import re
from pathlib import Path, PurePosixPath
from typing import Any

from abreast.recipe.credentials import change_secrets, exposes_secret
from abreast.recipe.placeholders import VARIABLE, map_strings, strings_in
from abreast.recipe.places import Keys, SettingError, is_command, is_in_service

SECRET_PREFIX, PATH_PREFIX = "ABREAST_SECRET_", "ABREAST_PATH_"

_PATH_SETTINGS = ("traces", "tasks", "tokenizer", "ca_file", "file", "model", "python")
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
    _refuse_keys_in_commands(document)
    return map_strings(_with_portable_names(document), extractor.take_from), extractor.values


def _refuse_keys_in_commands(value: Any, keys: Keys = ()) -> None:
    if is_command(keys):
        # What a variable holds is checked once the environment is known.
        if isinstance(value, list) and exposes_secret(
            [VARIABLE.sub("", str(word)) for word in value]
        ):
            raise key_in_command(keys)
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            _refuse_keys_in_commands(item, (*keys, key))


def key_in_command(keys: Keys) -> SettingError:
    """Describe a credential in a service's command."""
    fix = "Any user of the machine can read it there: pass it through `env` instead."
    return SettingError(keys, "a key would be on the service's command line", fix)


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
        self._in_use = variables_in_use

    def take_from(self, text: str, keys: Keys) -> str:
        text = change_secrets(text, keys, self._secret)
        if is_in_service(keys) or {"extra_body", "headers", "description", "note"} & {*keys}:
            if absolute_paths().match(text) and os.path.exists(text):  # noqa: PTH110
                return self._path(text)  # whole, since it may hold spaces
            return absolute_paths().sub(lambda match: self._path(match[0]), text)
        return self._path(text) if keys[-1] in _PATH_SETTINGS and text.startswith("/") else text

    def _secret(self, value: str) -> str:
        return value if VARIABLE.search(value) else self._blank(SECRET_PREFIX, value)

    def _path(self, text: str) -> str:
        # Only what comes before another blank, such as `{port}`, is known now.
        known, rest = re.split(r"(?=\$?\{|\Z)", text, maxsplit=1)
        path = PurePosixPath(known)
        slash = "/" if known.endswith("/") else ""
        return f"{self._blank(PATH_PREFIX, str(path.parent))}/{path.name}{slash}{rest}"

    def _blank(self, prefix: str, value: str) -> str:
        names = (f"{prefix}{number}" for number in itertools.count(1))
        name = next(
            n for n in names if n not in self._in_use and self.values.get(n, value) == value
        )
        self.values[name] = value
        return f"${{{name}}}"
