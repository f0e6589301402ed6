"""Read a config of the AgentX harness, and keep track of every key that was not taken from it."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit, urlunsplit

import msgspec
import yaml

from abreast.errors import InputError
from abreast.files.text import read_bytes
from abreast.integrations.agentx.config import TEMPLATE
from abreast.recipe.load import MAX_BYTES

BLANK = re.compile(r"\$\{(?P<variable>[A-Za-z_]\w*)(?::(?P<default>[^}]*))?\}", re.ASCII)

_DURATION = re.compile(r"(?i)(\d+(?:\.\d+)?)\s*(s|sec|m|min|h|hr|hour)")
_SECONDS = {"s": 1, "m": 60, "h": 3600}


class Table(dict[str, Any]):
    """What is still unread of a mapping in the config, by keys in snake_case."""

    def __init__(self, content: Any, place: str, file: Path, left_behind: list[str]) -> None:
        if not isinstance(content, dict | None):
            fix = "Write its settings as `key: value`."
            raise InputError("this is not a mapping", place=_at(file, place), fix=fix)
        written = content or {}
        super().__init__({_snake(key): item for key, item in written.items() if item is not None})
        self._place, self._file, self._left_behind = place, file, left_behind
        self._spelling = {_snake(key): str(key) for key in written}  # which may be camelCase
        self._inner: list[Table] = []

    def raw(self, key: str) -> Any:
        """Take a value as it is written."""
        return self.pop(key, None)

    def take(self, key: str, kind: Any = str, *, keeps_blanks: bool = False) -> Any:
        """Take a value of a type, or None where it is unset or known only when the harness runs."""
        return self.typed(key, self.raw(key), kind, keeps_blanks=keeps_blanks)

    def typed(self, key: str, value: Any, kind: Any = str, *, keeps_blanks: bool = False) -> Any:
        """Convert a value that stands under `key`. A `${VARIABLE:default}` gives its default."""
        if isinstance(value, str):
            if TEMPLATE.search(value):
                return self.leave(key, "templates are not worked out")
            for blank in BLANK.finditer(value):
                if blank["default"] is not None:
                    self.leave(key, f"the variable {blank['variable']} (its default is used)")
                elif not keeps_blanks:
                    return self.leave(key, f"it depends on the variable {blank['variable']}")
            value = BLANK.sub(lambda b: b[0] if b["default"] is None else b["default"], value)
            if kind is not str and (duration := _DURATION.fullmatch(value.strip())):
                value = float(duration[1]) * _SECONDS[duration[2][0].lower()]
        try:
            return None if value is None else msgspec.convert(value, kind, strict=False)
        except msgspec.ValidationError as error:
            place, fix = _at(self._file, self.name_of(key)), "Correct it in the config."
            raise InputError(f"this value does not fit ({error})", place=place, fix=fix) from None

    def table(self, key: str) -> "Table":
        """Take a mapping, which is empty if it is unset."""
        return self._enter(self.raw(key), self.name_of(key))

    def tables(self, key: str) -> list["Table"]:
        """Take a list of mappings, or a single one."""
        if not isinstance(self.get(key), list):
            return [self.table(key)] if key in self else []
        return [self._enter(t, f"{self.name_of(key)}[{n}]") for n, t in enumerate(self.raw(key))]

    def expect(self, key: str, reason: str, *harmless: Any) -> None:
        """Take a setting for which a recipe has no place, and mention it unless it is harmless."""
        if key in self and self.raw(key) not in harmless:
            self.leave(key, reason)

    def leave(self, key: str, reason: str) -> None:
        """Note why a key is not carried over. Its value is never shown, since it may be secret."""
        self._left_behind.append(f"{self.name_of(key)}: {reason}")

    def abandon(self, reason: str) -> None:
        """Note why none of the remaining keys is carried over."""
        self._left_behind.append(f"{self._place}{_listed(map(self._spelling.get, self))}: {reason}")
        self.clear()

    def leftovers(self) -> Iterator[str]:
        """Yield each key, here and further in, that nothing has taken."""
        for table in self._inner:
            yield from table.leftovers()
        for key, value in self.items():
            inside = _listed(value) if isinstance(value, dict) else ""
            yield f"{self.name_of(key)}{inside}: a recipe has no such setting"

    def name_of(self, key: str) -> str:
        """Return a key's whole name, as the config spells it."""
        return f"{self._place}.{self._spelling.get(key, key)}".lstrip(".")

    def _enter(self, content: Any, place: str) -> "Table":
        self._inner.append(Table(content, place, self._file, self._left_behind))
        return self._inner[-1]


def read_config(path: Path, left_behind: list[str]) -> Table:
    """Return a config's top level. What its tables leave behind is added to the list."""
    data = read_bytes(path, MAX_BYTES, if_larger="Name the harness's YAML config, not a data set.")
    try:
        return Table(yaml.safe_load(data), "", path, left_behind)
    except yaml.MarkedYAMLError as error:  # its own text quotes the line, which may hold a key
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        problem, fix = f"this is not YAML ({error.problem})", "Check the indentation and quotes."
        raise InputError(problem, place=f"{path}{line}", fix=fix) from None
    except (yaml.YAMLError, ValueError, RecursionError):
        fix = "Save it as UTF-8."
        raise InputError("this is not YAML text", place=str(path), fix=fix) from None


def joined_url(base: str, path: str | None) -> str:
    """Return the URL that the harness requests: it adds the path unless the base ends in it."""
    tail = ("v1/chat/completions" if path is None else path).lstrip("/")
    if BLANK.fullmatch(base):
        return base if path is None else f"{base}/{tail}"
    parts = urlsplit(base if "://" in base else f"http://{base}")
    head = parts.path.rstrip("/")
    if tail and not head.endswith(f"/{tail}"):
        head += "/" + (tail.removeprefix("v1/") if head.endswith("/v1") else tail)
    return urlunsplit(parts._replace(path=head))


def _snake(key: object) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(key)).lower()


def _listed(keys: Iterable[object]) -> str:
    return f" ({names})" if (names := ", ".join(map(str, keys))) else ""


def _at(file: Path, place: str) -> str:
    return f"{file}: {place}" if place else str(file)
