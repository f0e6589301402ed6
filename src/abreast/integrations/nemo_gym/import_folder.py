"""One condition of a Switchyard comparison: Gym's rollouts, and what was saved of its proxy."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec import Struct

from abreast.errors import EvidenceError
from abreast.evidence.redaction import Redactor
from abreast.files.compression import READ_ERRORS, locate, open_bytes
from abreast.integrations.nemo_gym import rows
from abreast.integrations.nemo_gym.results import Results, read_results
from abreast.integrations.switchyard.stats import Log, counts_of
from abreast.recipe.model import Name
from abreast.records import RouterCounts

ROUTES = "routes.toml"
STATS = "switchyard-stats-raw.json"
METRICS = "switchyard-metrics.prom"
LOG = "switchyard.log"

_ADAPTER = "++policy_model.responses_api_models.switchyard_model"
_HOW_TO_SAVE = {
    rows.CONDITION: f"Run Gym with {_ADAPTER}.condition_dir set to this folder.",
    ROUTES: "Copy the routes file that this Switchyard ran with into the folder.",
    STATS: "Save Switchyard's /v1/stats under this name before it stops.",
    METRICS: "Save Switchyard's /metrics under this name before it stops.",
}
_ANSWERS = re.compile(r"^switchyard_requests_total\{.*\} (\d{1,12})\b", re.MULTILINE)  # by model
_REQUEST = re.compile(r'LLM request (?:handled|failed) .*? session_id="([\w.-]+)"')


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


@dataclass(frozen=True)
class GymFolder:
    """A result folder that is sound in itself."""

    path: Path
    condition: Condition
    routes: bytes
    results: Results
    router: RouterCounts
    retries: int | None
    foreign_counts: str | None  # why `router` is not of these rollouts alone, if it is not


def read_folder(path: Path) -> GymFolder:
    """Read a condition, or raise `EvidenceError` for what is missing or unsound in it."""
    results, condition = read_results(path), _read_condition(path)
    routes, stats, metrics = (_required(path, name) for name in (ROUTES, STATS, METRICS))
    log = (content_of(path, LOG) or b"").decode(errors="replace")
    try:
        pages = stats.decode("utf-8-sig"), metrics.decode("utf-8-sig")
        router = counts_of(*pages, Log(log.splitlines()))
    except ValueError as error:
        fix = f"Save Switchyard's /v1/stats as {STATS}, and its /metrics as {METRICS}."
        raise EvidenceError(str(error), place=str(path), fix=fix) from None
    if not _is_own_page(pages[1], router):
        router = counts_of(pages[0], None, Log(log.splitlines()))
    retries = _retries(results, router, log)
    return GymFolder(path, condition, routes, results, router, retries, _misfit(results, router))


def content_of(folder: Path, name: str) -> bytes | None:
    """Return one of a folder's small files, or None if it is absent."""
    if (path := locate(folder, name)) is None:
        return None
    try:
        with open_bytes(path) as file:
            return file.read()
    except READ_ERRORS as error:
        raise rows.unreadable(path, error) from None


def _required(folder: Path, name: str) -> bytes:
    if content := content_of(folder, name):
        return content
    raise EvidenceError("is missing or empty", place=str(folder / name), fix=_HOW_TO_SAVE[name])


def _read_condition(folder: Path) -> Condition:
    place = str(folder / rows.CONDITION)
    condition = rows.typed(
        rows.object_in(_required(folder, rows.CONDITION), place), Condition, place
    )
    if condition.mode != "attached":
        problem = "Gym hosted this proxy itself, and its metrics are gone"
        fix = f"Start Switchyard yourself, and attach Gym with {_ADAPTER}.switchyard_base_url."
        raise EvidenceError(problem, place=place, fix=fix)
    for software in ("gym", "switchyard"):
        if condition.revision_of(software) is None:
            fix = f"Run Gym with {_ADAPTER}.proxy_provenance.{software}_revision."
            raise EvidenceError(f"no {software}_revision is stated", place=place, fix=fix)
    return condition


def _misfit(results: Results, router: RouterCounts) -> str | None:
    """Its counts are process-wide: those of other traffic would be charged to this condition."""
    completed = [rollout for rollout in results.outcomes.values() if not rollout.failed]
    calls = (call for rollout in completed for call in rollout.capture.calls)
    captured = Counter(call.model for call in calls if (call.status_code or 200) < 400)
    # A rollout that failed or went missing may have been answered first.
    perhaps = len(results.inputs) - len(completed) + results.earlier_attempts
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


def _retries(results: Results, router: RouterCounts, log: str) -> int | None:
    """Count the calls that Gym sent again. Its own files show only the last try of each."""
    if "LLM request handled" in log:  # else the log is absent, or has warnings only
        seen = Counter(_REQUEST.findall(log))
        if seen:
            return sum(
                max(0, seen[rollout.rollout_id] - max(1, len(rollout.capture.calls)))
                for rollout in results.outcomes.values()
            )
    uses = (*router.answers.values(), *router.classifiers.values())
    return None if any(use.errors for use in uses) else 0
