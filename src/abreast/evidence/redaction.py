"""Keep secrets, prompts and this machine's paths out of everything that is written or shown."""

import base64
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from abreast.recipe.portable import absolute_paths, without_comments

REDACTED = "[redacted]"
ELIDED_FOLDER = "…"

# A shorter secret, such as "test", is hidden only where it stands alone.
_SHORTEST_HIDDEN_ANYWHERE = 8
# This much of a secret is hidden even where the rest was cut off.
_TELLING_START = 12


class Redactor:
    """Rewrites text on its way out. The live configuration is never touched."""

    def __init__(
        self,
        secrets: Iterable[str],
        folders: Iterable[Path] = (),
        without_prompts: Callable[[str], str] = str,
    ) -> None:
        self._without_prompts = without_prompts
        self._secrets = [_pattern_of(secrets)]
        # Named folders come first, because the general rule cannot see past a space.
        names = sorted({str(folder) for folder in folders if len(folder.parts) > 2}, key=len)
        self._folders = _any_of(rf"{re.escape(name)}(?![\w.-])" for name in reversed(names))

    def hide(self, secret: str) -> None:
        """Hide one more secret from now on, such as a token that was just minted."""
        self._secrets.append(_pattern_of([secret]))

    def hide_secrets(self, text: str) -> str:
        """Return the text without secrets, and as valid Unicode."""
        for pattern in self._secrets:
            text = pattern.sub(REDACTED, text)
        return text if text.isascii() else text.encode(errors="replace").decode()

    def clean_reply(self, text: str) -> str:
        """Return the text without secrets and without the folders of absolute paths."""
        text = self.hide_secrets(text)
        if "/" not in text:
            return text
        text = self._folders.sub(ELIDED_FOLDER, text)
        return absolute_paths().sub(lambda path: f"{ELIDED_FOLDER}/{Path(path[0]).name}", text)

    def clean(self, text: str) -> str:
        """Clean text like a reply, and take out any prompt that it echoes."""
        return self._without_prompts(self.clean_reply(text))

    def clean_recipe(self, text: str) -> str:
        """Drop a portable recipe's comments: an old key in one cannot be told from other words."""
        return without_comments(text)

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


def _pattern_of(secrets: Iterable[str]) -> re.Pattern[str]:
    forms = sorted({form for secret in secrets for form in _forms(secret)}, key=len)[::-1]
    starts = {form[:_TELLING_START] for form in forms if _has_telling_start(form)}
    cut_short = (rf"{_spelled(start)}(?:[\w%+/=.~-]|\\[/u])*" for start in starts)
    return _any_of([*map(_whole, forms), *cut_short])


def _forms(secret: str) -> set[str]:
    """Return a secret, the parts of it that a server may echo alone, and its base64."""
    secret = re.sub(r"(?i)^(bearer|basic) +", "", secret)
    unescaped = re.sub(r"\\([\\/\"'])|'(')", r"\1\2", secret)  # as a file's reader sees it
    forms = {secret, unescaped, unquote(secret)}
    parts = re.split(r"[\s;,]+|=(?=[^=])", secret)  # the lines of a PEM file, a cookie's values
    forms.update(part for part in parts if len(part) >= _TELLING_START)
    lines = (line.strip() for line in secret.splitlines())  # a log is cleaned line by line
    forms.update(
        line for line in (*lines, *secret.split()[:1]) if len(line) > 5 and not line.isalpha()
    )
    if len(secret) >= _SHORTEST_HIDDEN_ANYWHERE:
        forms.add(base64.b64encode(secret.encode(errors="replace")).decode().rstrip("="))
    return forms - {""}


def _has_telling_start(form: str) -> bool:
    is_address = form.startswith("/") or "://" in form[:_TELLING_START]
    return len(form) > _TELLING_START and not is_address and not form[:_TELLING_START].isdigit()


def _whole(form: str) -> str:
    if form.isdigit() and len(form) < _TELLING_START:
        # It could be any figure, so it is hidden only after a word that announces a key.
        words = ("key", "token", "bearer", "password")
        gaps = (" ", "=", ": ", '":"', '": "')
        after = "|".join(f"(?<={word}{gap})" for word in words for gap in gaps)
        return rf"(?={form})(?i:{after}){form}(?!\w|\.\d)"
    if len(form) < _SHORTEST_HIDDEN_ANYWHERE:
        return rf"(?<![\w./-]){_spelled(form)}(?![\w/-]|\.\w)"
    return _spelled(form)


def _spelled(text: str) -> str:
    """Match text with its characters plain, or escaped for a URL, JSON or HTML, even twice."""

    def either_way(character: str) -> str:
        if character.isascii() and character.isalnum():
            return character
        in_url = "".join(f"%(?:25)?{byte:02x}" for byte in character.encode(errors="replace"))
        code, plus = ord(character), r"|\+" if character == " " else ""
        escaped = rf"{in_url}|\\{{1,4}}u{code:04x}|&#{code};|&#x{code:x};|&[a-z]{{2,4}};{plus}"
        return rf"(?:(?i:{escaped})|\\{{0,3}}{re.escape(character)})"

    return "".join(map(either_way, text))


def _any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(patterns) or "(?!)")
