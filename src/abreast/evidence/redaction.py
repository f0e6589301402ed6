"""Keep secrets and this machine's paths out of everything that is written or shown."""

import contextlib
import json
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from abreast.recipe.portable import absolute_paths

REDACTED = "[redacted]"
ELIDED_FOLDER = "…"

# A shorter secret, such as "test", is hidden only where it stands alone.
_SHORTEST_HIDDEN_ANYWHERE = 8


class Redactor:
    """Rewrites text on its way out. The live configuration is never touched."""

    def __init__(self, secrets: Iterable[str], folders: Iterable[Path] = ()) -> None:
        spellings = {spelling for secret in secrets for spelling in _spellings(secret)}
        self._secrets = _any_of(
            re.escape(spelling)
            if len(spelling) >= _SHORTEST_HIDDEN_ANYWHERE
            else rf"(?<![\w.]){re.escape(spelling)}(?!\w)"
            for spelling in sorted(spellings, key=len, reverse=True)
        )
        # Named folders come first, because the general rule cannot see past a space.
        names = sorted({str(folder) for folder in folders if len(folder.parts) > 2}, key=len)
        self._folders = _any_of(rf"{re.escape(name)}(?![\w.-])" for name in reversed(names))

    def hide_secrets(self, text: str) -> str:
        """Return the text without secrets, and as valid Unicode."""
        if not text.isascii():
            text = text.encode(errors="replace").decode()
        return self._secrets.sub(REDACTED, text)

    def clean(self, text: str) -> str:
        """Return the text without secrets and without the folders of absolute paths."""
        text = self.hide_secrets(text)
        if "/" not in text:
            return text
        text = self._folders.sub(ELIDED_FOLDER, text)
        return absolute_paths().sub(lambda path: f"{ELIDED_FOLDER}/{Path(path[0]).name}", text)

    def clean_recipe(self, text: str) -> str:
        """Clean the comments of a portable recipe, without touching what it means."""
        meaning, lines = tomllib.loads(text), text.split("\n")
        for index, line in enumerate(lines):
            setting, mark, comment = line.partition("#")
            if (cleaned := self.clean(comment)) != comment:
                trial = [*lines[:index], setting + mark + cleaned, *lines[index + 1 :]]
                with contextlib.suppress(tomllib.TOMLDecodeError):
                    if tomllib.loads("\n".join(trial)) == meaning:
                        lines[index] = trial[index]
        return "\n".join(lines)

    def clean_json(self, value: Any, depth: int = 8) -> Any:
        """Clean every key and text in a JSON value. What lies deeper than `depth` is elided."""
        if isinstance(value, str):
            return self.clean(value)
        if not depth:
            return ELIDED_FOLDER
        if isinstance(value, dict):
            return {self.clean(k): self.clean_json(item, depth - 1) for k, item in value.items()}
        if isinstance(value, list):
            return [self.clean_json(item, depth - 1) for item in value]
        return value


def _spellings(secret: str) -> set[str]:
    """Return the forms in which a server may echo a secret."""
    plain = {secret, unquote(secret), secret.rpartition(" ")[2]}
    in_json = {json.dumps(text)[1:-1] for text in plain}
    in_url = {quote(text, safe=safe) for text in plain for safe in ("", "/")}
    return (plain | in_json | in_url | {text.replace("/", r"\/") for text in in_json}) - {""}


def _any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(patterns) or "(?!)")
