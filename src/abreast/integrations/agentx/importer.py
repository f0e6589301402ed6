"""Read result folders of the AgentX harness or AIPerf as the arms of one run."""

import hashlib
import itertools
import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from abreast.errors import InputError, suggest
from abreast.files.compression import locate
from abreast.integrations.agentx.export import ROWS, SUMMARY, Export, read_export
from abreast.integrations.agentx.import_config import config_of
from abreast.integrations.agentx.import_files import files_to_keep, secrets_of, without_echoes
from abreast.integrations.agentx.import_likeness import Side, caveats, check_alike
from abreast.recipe.portable import portable_name
from abreast.records import ArmRound, Dataset, HarnessReport, RoundKey
from abreast.runner.imported import Imported, ImportedArm

UNKNOWN_URL = "http://unknown.invalid"
_DEEPEST_SEARCH = 3


def read_agentx(
    folders: Mapping[str, Path], prices: Mapping[str, Mapping[str, Any]], *, allow_unlike: bool
) -> Imported:
    """Read each arm's folder, and check that they can be compared."""
    sides = [_read_side(name, folder) for name, folder in folders.items()]
    differences = check_alike(sides, allow_unlike=allow_unlike)
    model = portable_name(next(filter(None, (side.config.model for side in sides)), "unknown"))
    # Without a limit in the config, the most sessions that were ever open at once stand for it.
    stated = next(filter(None, (side.config.concurrency for side in sides)), None)
    lanes = stated or 1 + max(record.lane for record in sides[0].export.records)
    for side in sides:
        _complete_records(side, model, lanes)
    summaries = [side.export.summary for side in sides if side.export.summary]
    versions = dict.fromkeys(summary.version or "of an unknown version" for summary in summaries)
    return Imported(
        tool=f"aiperf {', '.join(versions) or 'of an unknown version'}",
        recipe=_recipe(sides, model, lanes) | _priced(sides, model, prices),
        dataset=_dataset(sides[0]),
        arms=[_arm(side) for side in sides],
        started_at=min(filter(None, (side.export.started_at for side in sides))),
        notes=[*differences, *caveats(sides)],
        secrets=frozenset().union(*(secrets_of(summary.config) for summary in summaries)),
    )


def _read_side(name: str, folder: Path) -> Side:
    folder = _result_folder(folder)
    export = read_export(folder, RoundKey("", 1, 0), name)  # the key follows from all the folders
    if not export.records:
        fix = "Name the folder of a run that sent requests."
        raise InputError("holds no request", place=str(folder / ROWS), fix=fix)
    return Side(name, folder, export, config_of(export.summary, str(folder / SUMMARY)))


def _result_folder(folder: Path) -> Path:
    """Look a little way down: AIPerf and InferenceX put a run's files in a folder of their own."""
    for depth in range(_DEEPEST_SEARCH + 1):
        inside = sorted(folder.glob("*/" * depth)) if depth else [folder]
        found = [path for path in inside if locate(path, ROWS)]
        if len(found) > 1:
            fix = f"Name one for each arm, such as {found[0]}."
            raise InputError(f"holds {len(found)} runs", place=str(folder), fix=fix)
        if found:
            return found[0]
    return folder


def _complete_records(side: Side, model: str, lanes: int) -> None:
    sizes = Counter(record.session for record in side.export.records if record.phase == "measure")
    for record in side.export.records:
        record.model, record.concurrency = model, lanes
        if side.plays_whole_sessions:
            record.session_requests = sizes.get(record.session)
        if record.error is not None:
            kind, _, words = record.error.partition(": ")
            record.error = f"{kind}: {without_echoes(words, record.status)}"


def _recipe(sides: list[Side], model: str, lanes: int) -> dict[str, Any]:
    """Describe the runs as far as a recipe can. This one names no data, so it cannot be run."""
    config, summary, phase = sides[0].config, sides[0].export.summary, sides[0].config.phase
    load: dict[str, Any] = {"concurrency": [lanes], "rounds": 1}
    # Throughput is taken over a timed run's whole length, which only equally long runs share.
    if phase.timed_s and all(side.config.phase.timed_s == phase.timed_s for side in sides):
        load["duration_s"] = phase.timed_s
    else:
        load["sessions"] = max(lanes, phase.sessions or phase.requests or 0)
    caps = {
        "idle_cap_s": config.dataset.get("trace_idle_gap_cap_seconds"),
        "run_idle_cap_s": phase.system_idle_gap_cap_seconds,
    }
    return {
        "name": "agentx-import",
        "engine": "agentx",
        **({"seed": summary.seed} if summary and summary.seed is not None else {}),
        "workload": {"traces": f"imported:{config.dataset_name}"}
        | {setting: cap for setting, cap in caps.items() if cap is not None},
        "load": load,
        # Nothing is sent, so no arm needs a budget.
        "arms": [
            {"name": side.name, "url": side.config.url or UNKNOWN_URL, "owned": True}
            | ({"model": asked} if (asked := side.config.model) not in (None, model) else {})
            for side in sides
        ],
        "models": [{"name": model}],
    }


def _priced(
    sides: list[Side], model: str, prices: Mapping[str, Mapping[str, Any]]
) -> dict[str, Any]:
    """Return the recipe's prices. One for the baseline's model holds for its other names too."""
    served = {record.served_model for side in sides for record in side.export.records}
    names = {model, *filter(None, itertools.chain(served, (s.config.model for s in sides)))}
    for name in prices:
        if name not in names:
            problem = f"no folder has a model `{name}`"
            raise InputError(problem, place="--price", fix=suggest(name, map(portable_name, names)))
    by_name = {portable_name(name): dict(price) for name, price in prices.items()}
    if model in by_name and all(sides[0].same_model_as(side) for side in sides):
        asked = (portable_name(side.config.model or model) for side in sides)
        by_name = dict.fromkeys(asked, by_name[model]) | by_name
    return {"prices": by_name} if by_name else {}


def _dataset(side: Side) -> Dataset:
    settings = json.dumps(side.config.dataset, sort_keys=True).encode()
    return Dataset(
        source=side.config.dataset_name,
        sha256=hashlib.sha256(settings).hexdigest(),
        traces=len({record.session.rpartition("#")[0] for record in side.export.records}),
        notes=["An export holds no traces, so the data's digest is that of its settings only."],
    )


def _arm(side: Side) -> ImportedArm:
    flaw = _why_unfinished(side.export)
    return ImportedArm(
        report=ArmRound(arm=side.name, harness=_harness_report(side)),
        records=side.export.records,
        files={**files_to_keep(side.folder)},
        unfinished=flaw and f"on `{side.name}`, {flaw}",
    )


def _harness_report(side: Side) -> HarnessReport | None:
    if (summary := side.export.summary) is None:
        return None
    return HarnessReport(
        version=summary.version,
        scenario=summary.scenario,
        submission_valid=summary.submission_valid,
        invalid_reasons=list(summary.submission_invalid_reasons),
        official_corpus=side.config.has_official_corpus,
        context_overflows=side.export.unrecorded_overflows,
        output_tokens_per_s=summary.output_tokens_per_s,
        theoretical_cache_hit_rate=summary.ideal_cache_hit_rate,
    )


def _why_unfinished(export: Export) -> str | None:
    summary = export.summary
    if summary and summary.cancelled:
        return "the harness was cancelled"
    if summary and export.measured_rows < (counted := summary.succeeded + summary.failed):
        return f"{ROWS} has {export.measured_rows:,} of the {counted:,} requests in its summary"
    return "a file ends in the middle of a line" if export.torn else None
