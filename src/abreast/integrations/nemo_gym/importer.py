"""Make one run of NeMo Gym result folders, if they can be compared."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from abreast.errors import EvidenceError, InputError, suggest
from abreast.files.compression import locate
from abreast.integrations.nemo_gym import condition, results
from abreast.integrations.nemo_gym.condition import METRICS, ROUTES, GymFolder
from abreast.integrations.nemo_gym.results import CONDITION, FAILURES, INPUTS, ROLLOUTS, Key
from abreast.records import ArmRound, Dataset, RoundKey
from abreast.runner.importing import Imported, ImportedArm

MODEL = "switchyard"
NO_SUBJECT = "general"

_SUBJECT_FIELDS = ("subcategory", "subject", "subset_for_metrics")
_GONE = "http://switchyard.invalid"  # nothing is sent, but a recipe's arm must have a URL
_ARM = {"url": _GONE, "router_url": _GONE, "owned": True}


def read_gym(
    paths: Mapping[str, Path], max_missing: float, prices: Mapping[str, Mapping[str, object]]
) -> Imported:
    """Return the folders as the arms of a run, or raise `EvidenceError` if they are unlike."""
    _check_arguments(list(paths.values()), max_missing)
    folders = {name: GymFolder(path) for name, path in paths.items()}
    baseline, *others = folders.values()
    for other in others:
        _check_alike(baseline, other)
    inputs, repeats = baseline.results.inputs, _repeats_of(baseline)
    _check_prices(prices, folders.values())
    peaks = {name: max(f.results.in_flight.values(), default=1) for name, f in folders.items()}
    key = RoundKey(MODEL, max(peaks.values()), 0)
    began = min((t for f in folders.values() for t, _ in f.results.spans.values()), default=None)
    workload = {
        "tasks": INPUTS,
        "repeats": repeats,
        "max_missing": max_missing,
        "prompt_cache": "on",  # as far as anything here tells
    }
    return Imported(
        tool=f"nemo-gym {baseline.condition.revision_of('gym')}",
        recipe={
            "name": "nemo-gym-import",
            "engine": "nemo-gym",
            "workload": workload | _sampling_of(inputs),
            "load": {"concurrency": [key.concurrency], "rounds": 1},
            "arms": [
                {"name": name, "model": folder.condition.route} | _ARM
                for name, folder in folders.items()
            ],
            "models": [{"name": MODEL}],
            "prices": {model: dict(price) for model, price in prices.items()},
        },
        dataset=Dataset(
            source=INPUTS,
            sha256=condition.digest_of([inputs[name] for name in sorted(inputs)]),
            traces=len(inputs) // repeats,
            tasks=_ids_by_subject(inputs),
        ),
        arms=[
            ImportedArm(
                report=ArmRound(
                    arm=name,
                    retries=folder.retries,
                    router=None if folder.foreign_counts else folder.router,
                ),
                records=results.records_of(folder.results, key, name).values(),
                files=condition.evidence_of(folder.path),
            )
            for name, folder in folders.items()
        ],
        started_at=None if began is None else datetime.fromtimestamp(began, UTC),
        services={"switchyard": baseline.condition.revision_of("switchyard")},
        notes=list(_notes(folders, peaks)),
    )


def _check_arguments(folders: list[Path], max_missing: float) -> None:
    if not 0 <= max_missing <= 1:
        problem = f"the share of missing rollouts cannot be {max_missing:g}"
        raise InputError(problem, fix="Give a number from 0 to 1, such as 0.05 for 5%.")
    if len(folders) < 2:
        fix = "Name the baseline's folder, and then the router's."
        raise InputError("a comparison needs at least two folders", fix=fix)
    for index, folder in enumerate(folders):
        place = str(folder)
        if not any(locate(folder, name) for name in (ROLLOUTS, INPUTS)):
            fix = f"Name the folder that holds one condition's {ROLLOUTS}."
            raise InputError("this is not a NeMo Gym result folder", place=place, fix=fix)
        if any(folder.samefile(earlier) for earlier in folders[:index]):
            raise InputError("is named twice", place=place, fix="Name one folder for each arm.")


def _check_alike(baseline: GymFolder, other: GymFolder) -> None:
    def refuse(name: str, problem: str, fix: str) -> EvidenceError:
        return EvidenceError(f"{problem} {baseline.path}", place=str(other.path / name), fix=fix)

    ours, theirs = (folder.condition.proxy_provenance or {} for folder in (baseline, other))
    if field := _first_difference(ours, theirs):
        fix = "Run every condition on the same builds of Gym and Switchyard."
        raise refuse(CONDITION, f"its provenance has another `{field}` than that of", fix)
    if other.routes != baseline.routes:
        fix = "Put every route into one file, and run each condition with that."
        raise refuse(ROUTES, "is not byte for byte the one in", fix)
    fix = "Run every condition with the same tasks, prompt, repeats and sampling settings."
    asked, also_asked = baseline.results.inputs, other.results.inputs
    for key in sorted(asked.keys() ^ also_asked.keys()):
        where = "is absent, but was asked in" if key in asked else "was not asked in"
        raise refuse(INPUTS, f"{key} {where}", fix)
    for key in sorted(asked):
        if field := _first_difference(asked[key], also_asked[key]):
            raise refuse(INPUTS, f"{key} has another `{field}` than in", fix)
    if not baseline.results.completed.keys() & other.results.completed.keys():
        fix = f"See why in {FAILURES}, and run the conditions again."
        raise refuse(ROLLOUTS, "no rollout completed both here and in", fix)


def _first_difference(first: Mapping[str, Any], second: Mapping[str, Any]) -> str | None:
    """Return the dotted name of a field in which two objects differ."""
    for name in {**first, **second}:
        ours, theirs = first.get(name), second.get(name)
        if isinstance(ours, dict) and isinstance(theirs, dict):
            if inner := _first_difference(ours, theirs):
                return f"{name}.{inner}"
        elif ours != theirs:
            return name
    return None


def _repeats_of(folder: GymFolder) -> int:
    inputs = folder.results.inputs
    repeats = 1 + max(key.repeat for key in inputs)
    for task, count in Counter(key.task for key in inputs).items():
        if count != repeats:
            problem = f"task {task} has {count:,} of {repeats:,} repeats"
            fix = "Run every task with the same --num-repeats."
            raise EvidenceError(problem, place=str(folder.path / INPUTS), fix=fix)
    return repeats


def _check_prices(prices: Mapping[str, object], folders: Collection[GymFolder]) -> None:
    called = {name for f in folders for name in (*f.router.answers, *f.router.classifiers)}
    rollouts = (rollout for f in folders for rollout in f.results.outcomes.values())
    called |= {call.model for rollout in rollouts for call in rollout.capture.calls if call.model}
    for name in sorted(prices.keys() - called):
        problem = f"there is a price for `{name}`, but no such model was called"
        raise InputError(problem, fix=suggest(name, called))


def _sampling_of(inputs: Mapping[Key, dict[str, Any]]) -> dict[str, Any]:
    """Return the settings that all requests share, as a recipe has them."""

    def shared(name: str) -> object:
        requests = (row.get("responses_create_params") for row in inputs.values())
        first, *rest = (each.get(name) if isinstance(each, dict) else None for each in requests)
        return first if all(value == first for value in rest) else None

    temperature, limit = shared("temperature"), shared("max_output_tokens")
    settings = {"temperature": temperature if isinstance(temperature, int | float) else "unset"}
    return settings | ({"max_output_tokens": limit} if isinstance(limit, int) else {})


def _ids_by_subject(inputs: Mapping[Key, dict[str, Any]]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for key in sorted(key for key in inputs if key.repeat == 0):
        subjects = (inputs[key].get(name) for name in _SUBJECT_FIELDS)
        subject = next((each for each in subjects if each and isinstance(each, str)), NO_SUBJECT)
        found.setdefault(subject, []).append(str(key.task))
    return dict(sorted(found.items()))


def _notes(folders: Mapping[str, GymFolder], peaks: Mapping[str, int]) -> Iterator[str]:
    if len(set(peaks.values())) > 1:
        loads = ", ".join(f"`{name}` {peak}" for name, peak in peaks.items())
        yield f"The arms had unlike numbers of requests in flight ({loads}), which biases latency."
    for name, folder in folders.items():
        if folder.foreign_counts:
            yield (
                f"On `{name}`, {folder.foreign_counts}, so its statistics are left out. Give each "
                "condition a fresh Switchyard, and save them when Gym has ended."
            )
        elif folder.router.fail_opens is None:
            yield f"On `{name}`, {METRICS} is cut short or another proxy's: fail-opens are unknown."
        if regraded := folder.results.regraded:
            yield (
                f"On `{name}`, {regraded:,} rewards are not what the chosen letter earns. They are "
                "taken as given, but were edited or come from another grader."
            )
        if folder.retries is None:
            yield f"Without Switchyard's log, it is unknown how often Gym retried on `{name}`."
        if again := folder.results.earlier_attempts:
            yield f"On `{name}`, Gym was resumed and made {again:,} failed attempts again."
