"""Make traces of logs, describe them without running them, and make a smaller corpus of them."""

import contextlib
import math
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import date, datetime, time
from os import PathLike
from pathlib import Path

from msgspec import Struct

from abreast.errors import EvidenceError, InputError
from abreast.files.hub import Fetched
from abreast.workload.builtin import BUILTIN_PREFIX
from abreast.workload.traces.corpus import CorpusStats, describe, open_corpus
from abreast.workload.traces.distill import Rules, data_card, licence_of, rewrite, stats_text
from abreast.workload.traces.logs.importing import ImportedTraces, Importer
from abreast.workload.traces.logs.periods import Period
from abreast.workload.traces.sources import fetch_traces, traces_address
from abreast.workload.traces.trace import SubagentTime

_DRAFT = ".draft-"


class Distilled(Struct, frozen=True, kw_only=True):
    """A distilled corpus, and how it came about."""

    folder: str
    stats: CorpusStats
    source_address: str | None  # on the hub, with the commit that was read
    source_sha256: str
    licence: str | None
    over_output: list[str]  # the ids of the traces left out for their output
    over_context: list[str]
    notes: list[str]  # on departures from the plain rules


def trace_stats(
    path: str | PathLike[str],
    *,
    scale: int = 1,
    max_context: int | None = None,
    subagent_time: SubagentTime = "auto",
) -> CorpusStats:
    """Validate Weka traces, on disk or on the hub, and describe what would be replayed."""
    with open_corpus(
        locate(path), scale=scale, max_context=max_context, subagent_time=subagent_time
    ) as corpus:
        return describe(corpus)


def distill(
    path: str | PathLike[str],
    *,
    out: str | PathLike[str],
    scale: int = 8,
    time_scale: float | None = None,
    idle_cap_s: float | None = 10.0,
    output_below: int | None = 10_000,
    max_context: int | None = None,
    subagent_time: SubagentTime = "auto",
    licence: str | None = None,
) -> Distilled:
    """Write a mini corpus into a new or empty folder: `traces.jsonl`, `stats.txt` and `README.md`.

    Lengths and block size are divided by `scale`, and times by `time_scale`, which defaults to
    `scale`. Gaps with no call in flight are then cut to `idle_cap_s`. Only whole traces with fewer
    than `output_below` output tokens, and no request over `max_context`, are kept. None lifts a
    limit. `licence` goes on the data card, in place of what the source says.
    """
    rules = Rules(
        scale=scale,
        time_scale=scale if time_scale is None else time_scale,
        idle_cap_s=None if idle_cap_s == math.inf else idle_cap_s,
        output_below=output_below,
        max_context=max_context,
        subagent_time=subagent_time,
    )
    _check(rules)
    _refuse_used(folder := Path(out))
    source = locate(path)
    address = source.address if isinstance(source, Fetched) else None
    with _drafting(folder) as draft:
        done = rewrite(source, draft / "traces.jsonl", rules)
        if not licence and not isinstance(source, str):
            licence = licence_of(source)
        stats = trace_stats(draft / "traces.jsonl")
        card = data_card(address, licence, rules, done, stats)
        (draft / "stats.txt").write_bytes(stats_text(stats).encode())
        (draft / "README.md").write_bytes(card.encode(errors="replace"))
    return Distilled(
        folder=str(folder),
        stats=stats,
        source_address=address,
        source_sha256=done.source_sha256,
        licence=licence,
        over_output=done.over_output,
        over_context=done.over_context,
        notes=[*done.notes, *done.ignored],
    )


def import_traces(
    logs: str | PathLike[str] | Iterable[str | PathLike[str]],
    *,
    out: str | PathLike[str],
    since: date | None = None,
    until: date | None = None,
    model_names: Mapping[str, str] | None = None,
    on_progress: Callable[[float, int], None] = lambda share, calls: None,
) -> ImportedTraces:
    """Turn files or folders of logs into an anonymous `traces.jsonl`, in a new or empty folder.

    `since` and `until` are local days, and both are included. A model's name that may be private
    becomes `model-1` and so on, unless `model_names` maps it to another. `on_progress` is told the
    share that is done and the number of calls so far.
    """
    sources = [logs] if isinstance(logs, str | PathLike) else logs
    if since and until and since > until:
        raise InputError(f"{since} is after {until}", place="--since", fix="Swap the two dates.")
    chosen = Period(_local_s(since, time.min, -math.inf), _local_s(until, time.max, math.inf))
    _refuse_used(folder := Path(out).expanduser())
    importer = Importer(model_names or {}, on_progress)
    paths = [Path(source).expanduser() for source in sources]
    with _drafting(folder) as draft, (draft / "traces.jsonl").open("wb") as file:
        importer.run(paths, file, chosen)
    return importer.result(folder)


def _local_s(day: date | None, at: time, default: float) -> float:
    if day is None:
        return default
    year = min(max(day.year, 1972), 2400)  # `timestamp` fails at the ends of the calendar
    return datetime.combine(day.replace(year=year), at).timestamp()


def locate(path: str | PathLike[str]) -> Path | Fetched | str:
    """Return where traces are, after fetching any that are on the hub."""
    name = os.fspath(path)
    if name.startswith(BUILTIN_PREFIX):
        return name
    if not os.path.exists(name) and (address := traces_address(name)):  # noqa: PTH110
        return fetch_traces(address)
    return Path(name)


def _check(rules: Rules) -> None:
    for flag, value, least in (
        ("--scale", rules.scale, 1),
        ("--time-scale", rules.time_scale, 1),
        ("--idle-cap", rules.idle_cap_s, 0),
        ("--output-below", rules.output_below, 1),
        ("--max-context", rules.max_context, 1),
    ):
        if value is not None and not least <= value < math.inf:
            fix = f"Give a number from {least}."
            raise InputError(f"{value} does not fit", place=flag, fix=fix)


def _refuse_used(folder: Path) -> None:
    with contextlib.suppress(OSError):  # the attempt to write will say what is wrong
        # A killed command leaves its draft, in a folder that looks empty.
        is_empty = folder.is_dir() and all(e.name.startswith(_DRAFT) for e in folder.iterdir())
        if os.path.lexists(folder) and not is_empty:
            fix = "Name a new or empty folder: nothing is overwritten."
            raise InputError("this already exists", place=str(folder), fix=fix)


@contextlib.contextmanager
def _drafting(folder: Path) -> Iterator[Path]:
    """Yield a hidden folder to write in, whose files reach `folder` only if all goes well."""
    is_new = not os.path.isdir(folder)  # noqa: PTH112, as `Path.is_dir` may raise
    draft = (folder.parent if is_new else folder) / f"{_DRAFT}{uuid.uuid4().hex[:12]}"
    try:
        draft.mkdir(parents=True)
        yield draft
        if is_new:
            draft.rename(folder)
        else:  # it may be the current folder, or a mount, so it is not replaced
            for file in sorted(draft.iterdir()):
                _refuse_used(folder / file.name)
                file.rename(folder / file.name)
    except OSError as error:
        problem, fix = f"cannot be written ({error.strerror})", "Choose another, or make room."
        raise EvidenceError(problem, place=str(folder), fix=fix) from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)
