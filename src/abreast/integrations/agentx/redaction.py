"""Copy a harness's own files without the keys and prompts that they may hold.

The keys of a run that abreast did not start are unknown, so they have to be told by their look.
"""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from abreast.evidence.recorder import LONGEST_SERVER_TEXT
from abreast.evidence.redaction import REDACTED
from abreast.files.compression import locate, open_bytes
from abreast.integrations.agentx.export import ROWS, SUMMARY
from abreast.recipe.credentials import change_secrets, secrets_in
from abreast.recipe.placeholders import placed_strings
from abreast.recipe.places import Keys
from abreast.workload.echoes import ELIDED_PROMPT

_HIDDEN_BY_THE_HARNESS = "<redacted>"
_NAMES_OF_THE_WORK = ("models", "tokenizer", "datasets")  # which may look as random as a key
_REFUSED_KEY = (401, 403)
# Settings that hold text which was sent, and the command line, which may hold any setting.
_WITHHELD = re.compile(r"cli_command|template|user_files|.*system_prompt|texts?|messages")
_ECHOED_REQUEST = re.compile(r"""(?s)\\*["'](input|body|messages|content|prompt)\\*["'] *:.*""")
_AFTER_SCHEME = re.compile(r"(?i)\b(bearer|basic) +[\w+/=.~-]{6,}")
_OPAQUE_WORD = re.compile(r"(?<![\w+=-])(?=[\w+=-]*\d)(?=[\w+=-]*[A-Za-z])[\w+=-]{16,}")


def secrets_of(config: dict[str, Any]) -> set[str]:
    """Return the credentials that a config shows. The harness hides the well-known ones only."""
    found = {
        secret
        for keys, text in placed_strings(config, ())
        if keys[0] not in _NAMES_OF_THE_WORK
        for secret in secrets_in(text, _as_recipe_keys(keys))
    }
    return found - {_HIDDEN_BY_THE_HARNESS}


def without_echoes(words: str, status: int | None) -> str:
    """Return a server's complaint without the key or the request that it may repeat."""
    if status in _REFUSED_KEY:
        return "(the server's words are withheld, since they may repeat the key)"
    words = _ECHOED_REQUEST.sub(ELIDED_PROMPT, words[: 4 * LONGEST_SERVER_TEXT])
    words = change_secrets(words, ("description",), lambda _: REDACTED)
    return _OPAQUE_WORD.sub(REDACTED, _AFTER_SCHEME.sub(rf"\1 {REDACTED}", words))


def files_to_keep(folder: Path) -> dict[str, Iterable[str]]:
    """Return the lines of the rows and of the summary. Other files hold prompts, or nothing new."""
    readers = {ROWS: _rows, SUMMARY: _summary}
    return {name: read(path) for name, read in readers.items() if (path := locate(folder, name))}


def _rows(path: Path) -> Iterator[str]:
    with open_bytes(path) as file:
        for line in file:
            if b'"error"' not in line:
                yield line.decode("utf-8-sig", errors="replace")
                continue
            try:
                row = json.loads(line)
            except ValueError:
                continue  # a torn last line, which the run's notes mention
            yield json.dumps(_cleaned(row), separators=(",", ":")) + "\n"


def _summary(path: Path) -> Iterator[str]:
    with open_bytes(path) as file:
        yield json.dumps(_cleaned(json.load(file)), indent=2) + "\n"


def _cleaned(value: Any, key: str = "", table: str = "") -> Any:
    if key in ("error", "error_details") and isinstance(value, dict):
        words = without_echoes(str(value.get("message", "")), value.get("code"))
        kept = {name: value[name] for name in ("code", "type") if name in value}
        return kept | {"message": words}
    is_inline_data = (table, key) == ("datasets", "records")
    is_header = table == "headers" or (key == "headers" and isinstance(value, list))
    if value and (is_inline_data or is_header or _WITHHELD.fullmatch(key)):
        return REDACTED
    if (table, key) in (("artifacts", "dir"), ("output", "artifact_directory")):
        return Path(str(value)).name
    if isinstance(value, dict):
        return {name: _cleaned(item, name, key) for name, item in value.items()}
    if isinstance(value, list):
        return [_cleaned(item, key, table) for item in value]
    return value


def _as_recipe_keys(keys: Keys) -> Keys:
    """Return the recipe setting whose rules tell what is secret in this one."""
    keys = tuple(key for key in keys if isinstance(key, str))  # a list's items go by its name
    if keys[-1] in ("urls", "url", "path"):
        return ("url",)
    return keys if "headers" in keys else ("extra_body", keys[-1])
