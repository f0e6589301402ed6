"""Whether harness runs did the same work, and what a reader must know about their import."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from abreast.errors import InputError
from abreast.integrations.agentx.export import RAW_ROWS, SUMMARY, Export
from abreast.integrations.agentx.export_rows import REJECTED, RETOKENISED
from abreast.integrations.agentx.import_config import Config
from abreast.recipe.routes import without_provider


@dataclass(frozen=True)
class Side:
    """One arm's folder."""

    name: str
    folder: Path
    export: Export
    config: Config

    @property
    def plays_whole_sessions(self) -> bool:
        """Whether every session was played from its first request to its last."""
        phase, records = self.config.phase, self.export.records
        if all(record.turn == 0 for record in records):
            return phase.timing_mode is None and self.export.summary is not None
        starts_midway = phase.timing_mode is not None and phase.trajectory_start_max_ratio != 0
        return bool(phase.sessions) and not (phase.duration or phase.requests or starts_midway)

    def same_model_as(self, other: "Side") -> bool:
        """Tell whether two runs asked for one model. A gateway may put a provider in front."""
        names = filter(None, (self.config.model, other.config.model))
        return len(set(map(without_provider, names))) < 2

    def identities(self) -> set[tuple[str, str, int]]:
        """Return what its measured requests are paired by."""
        return {(r.session, r.stream, r.turn) for r in self.export.records if r.phase == "measure"}


_Settings = dict[str, Callable[[Side], Any]]

# With these the arms sent other requests, so a difference is not the route's doing.
_THE_WORK: _Settings = {
    "seed": lambda side: side.export.summary and side.export.summary.seed,
    "API": lambda side: side.config.endpoint.type,
    "streaming": lambda side: side.config.endpoint.streaming,
    "kind of load": lambda side: side.config.phase.type,
    "request rate": lambda side: side.config.phase.rate,
}
_WORTH_KNOWING: _Settings = {
    "version": lambda side: side.export.summary and side.export.summary.version,
    "scenario": lambda side: side.config.scenario,
    "cache busting": lambda side: side.config.busts_cache,
    "duration": lambda side: side.config.phase.duration,
    "number of sessions": lambda side: side.config.phase.sessions,
    "number of requests": lambda side: side.config.phase.requests,
    "earliest start ratio": lambda side: side.config.phase.trajectory_start_min_ratio,
    "latest start ratio": lambda side: side.config.phase.trajectory_start_max_ratio,
}


def check_alike(sides: Sequence[Side], *, allow_unlike: bool) -> list[str]:
    """Refuse runs that did other work than the baseline, and return what else differs."""
    baseline, notes = sides[0], []
    for side in sides[1:]:
        place, both = str(side.folder), f"`{baseline.name}` and `{side.name}`"
        if baseline.export.summary and side.export.summary:
            if lanes := _differences(baseline, side, {"concurrency": _concurrency}):
                fix = "Import the runs of each concurrency into a run of their own."
                raise InputError(f"{both} differ in {lanes[0]}", place=place, fix=fix)
            if work := "; ".join(_other_work(baseline, side)):
                if not allow_unlike:
                    fix = "Run both with one config, or pass --allow-unlike to compare them anyway."
                    raise InputError(f"{both} differ in {work}", place=place, fix=fix)
                notes.append(f"{both} are unlike runs, compared on request: they differ in {work}.")
            rest = _differences(baseline, side, _WORTH_KNOWING)
            if baseline.config.endpoint.extra != side.config.endpoint.extra:
                rest.append("extra body fields")
            notes += [f"{both} differ in {'; '.join(rest)}."] if rest else []
        if baseline.identities().isdisjoint(side.identities()):
            fix = "Run both on one data set, or import each folder alone."
            raise InputError(f"{both} have no request in common", place=place, fix=fix)
    return notes


def _concurrency(side: Side) -> int | None:
    return side.config.concurrency


def _other_work(baseline: Side, side: Side) -> Iterator[str]:
    if not baseline.same_model_as(side):
        yield f"model ({baseline.config.model} and {side.config.model})"
    yield from _differences(baseline, side, _THE_WORK)
    ours, theirs = baseline.config.dataset, side.config.dataset
    # Not their values, which may be prompts.
    if keys := sorted(key for key in ours | theirs if ours.get(key) != theirs.get(key)):
        yield f"data set ({', '.join(keys)})"


def _differences(baseline: Side, side: Side, settings: _Settings) -> list[str]:
    values = ((name, read(baseline), read(side)) for name, read in settings.items())
    return [f"{name} ({_shown(a)} and {_shown(b)})" for name, a, b in values if a != b]


def _shown(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return "unset" if value is None else f"{value:g}" if isinstance(value, float) else str(value)


def caveats(sides: Sequence[Side]) -> Iterator[str]:
    """Yield what these folders cannot show, and what may have skewed their figures."""
    for words, applies in _CAVEATS.items():
        if names := [f"`{side.name}`" for side in sides if applies(side)]:
            yield f"On {', '.join(names)}: {words}"
    if sides[1:] and any(record.in_flight > 1 for record in sides[0].export.records):
        yield (
            "Requests ran side by side, and an export may not show that they queued. Under "
            "queueing, a difference is the net effect and not the hop's cost."
        )
    for first, second in itertools.combinations(sides, 2):
        ours, theirs = first.export.summary, second.export.summary
        both = f"`{first.name}` and `{second.name}`"
        if not (ours and theirs):
            continue
        if ours.benchmark_id and ours.benchmark_id == theirs.benchmark_id:
            yield f"{both} have the same benchmark id, so they are copies of one run."
        elif ours.seed is None and theirs.seed is None:
            yield f"{both} have no seed, so the prompts of a pair may differ."
        elif ours.seed == theirs.seed and not (
            first.config.busts_cache or second.config.busts_cache
        ):
            yield (
                f"{both} sent the same prompts without cache busting. If they share an upstream, "
                "the later run may have found its cache warm."
            )


def _has_note(side: Side, note: str) -> bool:
    return any(note in record.notes for record in side.export.records)


_CAVEATS: dict[str, Callable[[Side], bool]] = {
    f"there is no {SUMMARY}, so the settings are unknown, and so is whether the run finished.": (
        lambda side: side.export.summary is None
    ),
    "success is the harness's word, which takes a stream that ends early or in an error for a "
    f"good one. With {RAW_ROWS} in the folder, abreast judges each stream itself.": (
        lambda side: side.export.replayed < len(side.export.records)
    ),
    "some token counts, and the TPOT, throughput and cost that follow from them, come from the "
    "harness's tokenizer and not from the server's usage.": (
        lambda side: _has_note(side, RETOKENISED)
    ),
    "some replies that the harness took for failures are whole, and count as successes.": (
        lambda side: _has_note(side, REJECTED)
    ),
    "replies were not streamed, so TTFT is the whole latency and there is no TPOT.": (
        lambda side: (
            all("not_streamed" in r.notes for r in side.export.records if r.ok)
            and _has_note(side, "not_streamed")
        )
    ),
    "requests still running when the time was up may have left no record.": (
        lambda side: side.config.phase.duration is not None
    ),
    "requests were sent at a fixed rate, and concurrency is the most that were open at once.": (
        lambda side: bool(side.config.phases) and side.config.concurrency is None
    ),
}
