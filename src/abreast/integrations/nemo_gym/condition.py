"""One condition of a Switchyard comparison: Gym's rollouts, and what was saved of its proxy.

What is kept of its folder, sound or not, holds no questions, replies or keys.
"""

import contextlib
import hashlib
import json
import re
import tomllib
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import tomlkit
from msgspec import Struct

from abreast.errors import EvidenceError
from abreast.evidence.redaction import REDACTED, Redactor
from abreast.files.compression import locate
from abreast.integrations.nemo_gym import results
from abreast.integrations.nemo_gym.results import CONDITION, Results
from abreast.integrations.switchyard.meter import Log, counts_of
from abreast.recipe.credentials import change_secrets
from abreast.recipe.model import Name
from abreast.recipe.placeholders import map_strings
from abreast.recipe.places import Keys
from abreast.records import RouterCounts
from abreast.workload.echoes import ELIDED_PROMPT

ROUTES = "routes.toml"
STATS = "switchyard-stats-raw.json"
METRICS = "switchyard-metrics.prom"
LOG = "switchyard.log"
SOURCES = "sources.txt"

_ADAPTER = "++policy_model.responses_api_models.switchyard_model"
_HOW_TO_SAVE = {
    CONDITION: f"Run Gym with {_ADAPTER}.condition_dir set to this folder.",
    ROUTES: "Copy the routes file that this Switchyard ran with into the folder.",
    STATS: "Save Switchyard's /v1/stats under this name before it stops.",
    METRICS: "Save Switchyard's /metrics under this name before it stops.",
}
_ANSWERS = re.compile(r"^switchyard_requests_total\{.*\} (\d{1,12})\b", re.MULTILINE)  # by model
_REQUEST = re.compile(r'LLM request (?:handled|failed) .*? session_id="([\w.-]+)"')
_ROW_FILES = (results.INPUTS, results.ROLLOUTS, results.FAILURES)
_NUMBERS = ("_ng_task_index", "_ng_rollout_index", "_ng_attempt_index", "reward")


class Condition(Struct, kw_only=True):
    """What Gym's adapter says about the proxy that it used."""

    route: Name
    mode: str
    proxy_provenance: dict[str, Any] | None = None

    def revision_of(self, software: str) -> str | None:
        """Return the revision of "gym" or "switchyard" that whoever ran it has stated."""
        stated = self.proxy_provenance or {}
        values = (stated.get(f"{software}_{kind}") for kind in ("revision", "commit", "version"))
        # It goes into the receipt, and may well be the path of a checkout.
        return next((Redactor(()).clean(str(value)) for value in values if value), None)


class GymFolder:
    """A condition's result folder. Raises `EvidenceError` for what is missing or unsound in it."""

    def __init__(self, path: Path) -> None:
        self.path, self.results = path, results.read_results(path)
        self.condition = _read_condition(path)
        self.routes, stats, metrics = (_required(path, name) for name in (ROUTES, STATS, METRICS))
        log = _content_of(path, LOG).decode(errors="replace")
        try:
            pages = stats.decode("utf-8-sig"), metrics.decode("utf-8-sig")
            self.router = counts_of(*pages, logged := Log(log.splitlines()))
        except ValueError as error:
            fix = f"Save Switchyard's /v1/stats as {STATS}, and its /metrics as {METRICS}."
            raise EvidenceError(str(error), place=str(path), fix=fix) from None
        if not _is_own_page(pages[1], self.router):
            self.router = counts_of(pages[0], None, logged)
        self.retries = _retries(self.results, self.router, log)
        # Why `router` is not of these rollouts alone, if it is not.
        self.foreign_counts = _misfit(self.results, self.router)


def _content_of(folder: Path, name: str) -> bytes:
    return b"".join(line for _, line in results.lines_of(folder, name))


def _required(folder: Path, name: str) -> bytes:
    if content := _content_of(folder, name):
        return content
    raise EvidenceError("is missing or empty", place=str(folder / name), fix=_HOW_TO_SAVE[name])


def _read_condition(folder: Path) -> Condition:
    place = str(folder / CONDITION)
    stated = results.object_in(_required(folder, CONDITION), place)
    condition = results.typed(stated, Condition, place)
    if condition.mode != "attached":
        problem = "Gym hosted this proxy itself, and its metrics are gone"
        fix = f"Start Switchyard yourself, and attach Gym with {_ADAPTER}.switchyard_base_url."
        raise EvidenceError(problem, place=place, fix=fix)
    for software in ("gym", "switchyard"):
        if condition.revision_of(software) is None:
            fix = f"Run Gym with {_ADAPTER}.proxy_provenance.{software}_revision."
            raise EvidenceError(f"no {software}_revision is stated", place=place, fix=fix)
    return condition


def _misfit(found: Results, router: RouterCounts) -> str | None:
    """Its counts are process-wide: those of other traffic would be charged to this condition."""
    completed = found.completed.values()
    calls = (call for rollout in completed for call in rollout.capture.calls)
    captured = Counter(call.model for call in calls if (call.status_code or 200) < 400)
    # A rollout that failed or went missing may have been answered first.
    perhaps = len(found.inputs) - len(completed) + found.earlier_attempts
    counts = [("", sum(use.calls for use in router.answers.values()), captured.total())]
    # Another condition's statistics have the same total, from other models.
    if captured.keys() & router.answers.keys():
        counts += [
            (f" by `{model}`", use.calls, captured[model]) for model, use in router.answers.items()
        ]
    for whose, answered, seen in counts:
        if not seen <= answered <= seen + perhaps:
            return f"Switchyard counts {answered:,} answers{whose}, but Gym captured {seen:,}"
    return None


def _is_own_page(metrics: str, router: RouterCounts) -> bool:
    """Fail-opens that the page lacks count as none, so it must be whole, and this proxy's."""
    answered = sorted(use.calls for use in router.answers.values() if use.calls)
    counted = sorted(filter(None, map(int, _ANSWERS.findall(metrics))))
    return counted in ([], answered) and "switchyard_total_requests" in metrics


def _retries(found: Results, router: RouterCounts, log: str) -> int | None:
    """Count the calls that Gym sent again. Its own files show only the last try of each."""
    # Without this line the log is absent, or has warnings only.
    if "LLM request handled" in log and (seen := Counter(_REQUEST.findall(log))):
        rollouts = found.outcomes.values()
        return sum(max(0, seen[r.rollout_id] - max(1, len(r.capture.calls))) for r in rollouts)
    uses = (*router.answers.values(), *router.classifiers.values())
    return None if any(use.errors for use in uses) else 0


def evidence_of(folder: Path) -> dict[str, Iterable[str]]:
    """Return the lines of each file to keep. Every original has its digest in `SOURCES`."""
    files: dict[str, Iterable[str]] = {SOURCES: _digests(folder)}
    for name in _ROW_FILES:
        if locate(folder, name):
            files[name.replace(".jsonl", ".outline.jsonl")] = _outline(folder, name)
    for name in (CONDITION, ROUTES, STATS, METRICS):
        # Nothing can be taken out of a file that does not parse, so only its digest is kept.
        with contextlib.suppress(EvidenceError, ValueError, RecursionError):
            if content := _content_of(folder, name):
                files[name] = [_cleaned(name, content.decode("utf-8-sig"))]
    return files


def digest_of(value: object) -> str:
    """Return the digest of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _digests(folder: Path) -> Iterator[str]:
    for name in (*_ROW_FILES, CONDITION, ROUTES, STATS, METRICS, LOG):
        if path := locate(folder, name):
            with contextlib.suppress(OSError), path.open("rb") as file:
                yield f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {path.name}\n"


def _outline(folder: Path, name: str) -> Iterator[str]:
    """Yield each row's key, reward and digest, on the line that the row is on."""
    with contextlib.suppress(EvidenceError):
        for place, line in results.lines_of(folder, name):
            try:
                row = results.object_in(line, place)
            except EvidenceError:
                yield '{"unreadable": true}\n' if line.strip() else "\n"
                continue
            numbers = {key: row[key] for key in _NUMBERS if type(row.get(key)) in (int, float)}
            yield f"{json.dumps(numbers | {'sha256': digest_of(row)})}\n"


def _cleaned(name: str, text: str) -> str:
    if name == ROUTES:
        return tomlkit.dumps(map_strings(tomllib.loads(text), _without_secrets))
    if name == METRICS:
        return "".join(x for x in text.splitlines(True) if x.startswith(("switchyard_", "# ")))
    value = json.loads(text)
    kept = value if name == STATS else map_strings(value, _without_secrets)
    return f"{json.dumps(kept, indent=2)}\n"


def _without_secrets(text: str, keys: Keys) -> str:
    *_, table, name = "", "", *(key for key in keys if isinstance(key, str))
    if table.endswith("headers") or name == "deployment_toml":  # a hosted proxy's whole config
        return REDACTED
    if name.endswith("prompt"):  # a judge's, whose examples may be questions
        return ELIDED_PROMPT
    like_setting = ("url",) if name.endswith("url") else ("env", name)
    return change_secrets(text, like_setting, lambda _: REDACTED)
