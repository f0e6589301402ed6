"""What is kept of a Gym result folder, sound or not: no questions, replies or keys."""

import contextlib
import hashlib
import json
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import tomli_w

from abreast.errors import EvidenceError
from abreast.evidence.redaction import REDACTED
from abreast.files.compression import READ_ERRORS, locate, open_bytes
from abreast.integrations.nemo_gym import rows
from abreast.integrations.nemo_gym.import_folder import LOG, METRICS, ROUTES, STATS, content_of
from abreast.recipe.credentials import change_secrets
from abreast.workload.tasks.quotes import ELIDED_PROMPT

SOURCES = "sources.txt"

_ROW_FILES = (rows.INPUTS, rows.ROLLOUTS, rows.FAILURES)
_NUMBERS = ("_ng_task_index", "_ng_rollout_index", "_ng_attempt_index", "reward")
_ONLY_WHEN_HOSTED = ("deployment_toml",)


def evidence_of(folder: Path) -> dict[str, Iterable[str]]:
    """Return the lines of each file to keep. Every original has its digest in `SOURCES`."""
    files: dict[str, Iterable[str]] = {SOURCES: _digests(folder)}
    for name in _ROW_FILES:
        if path := locate(folder, name):
            files[name.replace(".jsonl", ".outline.jsonl")] = _outline(path)
    for name in (rows.CONDITION, ROUTES, STATS, METRICS):
        # Nothing can be taken out of a file that does not parse, so only its digest is kept.
        with contextlib.suppress(EvidenceError, ValueError, RecursionError):
            if content := content_of(folder, name):
                files[name] = [_cleaned(name, content.decode("utf-8-sig"))]
    return files


def digest_of(value: object) -> str:
    """Return the digest of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _digests(folder: Path) -> Iterator[str]:
    for name in (*_ROW_FILES, rows.CONDITION, ROUTES, STATS, METRICS, LOG):
        if path := locate(folder, name):
            with contextlib.suppress(OSError), path.open("rb") as file:
                yield f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {path.name}\n"


def _outline(path: Path) -> Iterator[str]:
    """Yield each row's key, reward and digest, on the line that the row is on."""
    with contextlib.suppress(*READ_ERRORS), open_bytes(path) as file:
        for line in file:
            try:
                row = rows.object_in(line, "")
            except EvidenceError:
                yield '{"unreadable": true}\n' if line.strip() else "\n"
                continue
            numbers = {name: row[name] for name in _NUMBERS if type(row.get(name)) in (int, float)}
            yield f"{json.dumps(numbers | {'sha256': digest_of(row)})}\n"


def _cleaned(name: str, text: str) -> str:
    if name == ROUTES:
        return tomli_w.dumps(_without_secrets(tomllib.loads(text)))
    if name == METRICS:
        return "".join(x for x in text.splitlines(True) if x.startswith(("switchyard_", "# ")))
    value = json.loads(text)
    return f"{json.dumps(value if name == STATS else _without_secrets(value), indent=2)}\n"


def _without_secrets(value: Any, name: str = "", table: str = "") -> Any:
    if isinstance(value, dict):
        return {key: _without_secrets(item, key, name) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_secrets(item, name, table) for item in value]
    if not isinstance(value, str):
        return value
    if table.endswith("headers") or name in _ONLY_WHEN_HOSTED:
        return REDACTED
    if name.endswith("prompt"):  # a judge's, whose examples may be questions
        return ELIDED_PROMPT
    keys = ("url",) if name.endswith("url") else ("env", name)
    return change_secrets(value, keys, lambda _: REDACTED)
