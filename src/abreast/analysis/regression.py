"""Did the second run get worse? A pass needs evidence too, so there is a third answer."""

from collections import defaultdict
from typing import NamedTuple

from abreast.analysis.chance import beyond_chance
from abreast.analysis.diff_figures import HOP_LATENCIES, Figure, Name, RunSeries, bad_way
from abreast.analysis.statistics import median, tidy
from abreast.analysis.summary import Verdict
from abreast.analysis.table import PointKey

# Of a false alarm, over all figures. It is under 5%, since drift makes intervals a little narrow.
RISK = 0.04
LARGE = 0.5  # of the arm's own figure in the first run: a pass must rule such a regression out
# A change in a count by so many requests may be chance, even if every round shows the same.
FEWEST_REQUESTS = 3
_REWARDS = ("reward", "mean_reward")
_COUNTED = ("error_rate", *_REWARDS)
_QUEUED = "needs a lighter rung or a tap, since the upstream's queue can hide any delay of a hop."
_ONE_SIDED = 0.9  # each end of this interval is a 95% bound


class Watched(NamedTuple):
    """A figure that is judged."""

    own: str  # on an arm without a baseline
    overhead: str
    large: float | None = None  # for a share or a reward, in place of `LARGE`
    part_of: tuple[str, ...] = ()  # where one of these is judged, it need not rule anything out


WATCHED = [
    Watched("ttft_ms.p50", "ttft_ms.delta"),
    Watched("e2e_ms.p50", "e2e_ms.delta"),
    Watched("tpot_ms.p50", "tpot_ms.delta", part_of=("e2e_ms",)),
    Watched("ttft_ms.mean", "ttft_ms.mean_delta"),  # the means show a slow minority
    Watched("e2e_ms.mean", "e2e_ms.mean_delta"),
    Watched("ttft_ms.p50", "hop_ttft_ms.delta", part_of=("ttft_ms",)),
    Watched("e2e_ms.p50", "hop_e2e_ms.delta", part_of=("e2e_ms",)),
    Watched("wall_ms_per_token", "wall_ms_per_token.delta"),
    Watched("usd_per_request", "cost_ratio"),
    Watched("cache_read_share", "cache_read_share.delta", 0.25, ("usd_per_request", "cost_ratio")),
    Watched("error_rate", "error_rate.delta", 0.2),
    Watched("mean_reward", "reward.delta", 0.1),
]


class _Bar(NamedTuple):
    large: float
    required: bool  # the figure must rule a `large` regression out, and not just fail to show one
    unseen: float = 0  # how much worse the rollouts without a grade could make it


class Judgement(NamedTuple):
    """What one figure says, and the smallest regression in it that would likely have failed."""

    verdict: Verdict | None = None  # None if it is not judged
    detectable: float | None = None


def judge(
    figures: dict[Name, Figure], first: RunSeries, second: RunSeries
) -> tuple[dict[Name, Judgement], list[str]]:
    """Judge the figures that each arm answers for, and say what could not be judged."""
    bars: dict[Name, _Bar] = {}
    reasons = []

    def place(key: PointKey) -> str:
        run = (first if key in first.analysis.points else second).analysis.run
        return f"`{key.arm}` ({key.model}, {run.recipe.load.level(key.concurrency).words})"

    for key in first.analysis.points:
        if key not in second.analysis.points:
            reasons.append(f"{place(key)} is not in the second run.")
        elif not _is_baseline(key, first, second):
            has_baseline = first.baselines.get(key, "") == second.baselines.get(key)
            is_tapped = first.hop_sources.get(key) == second.hop_sources.get(key) == "tap"
            bars |= (own := _bars(key, figures, has_baseline=has_baseline, is_tapped=is_tapped))
            for name in (name for name in own if name.family in _REWARDS):
                bars[name] = own[name]._replace(unseen=_open_share(key, first, second))
            if not any(name.family in ("e2e_ms", "tpot_ms") for name in own):
                reasons.append(f"{place(key)} has no time for whole replies in either run.")
            if has_baseline and not is_tapped and key[:2] not in first.unqueued & second.unqueued:
                reasons.append(f"{place(key)} {_QUEUED}")
    # Each figure that chance could move by its tolerance is one more risk of a false alarm.
    tries = max(1, sum(figures[name].is_noisy for name in bars))
    found = {name: _judged(name, figures[name], bar, tries) for name, bar in bars.items()}
    obstacles: dict[tuple[PointKey, str], list[str]] = defaultdict(list)
    for name, (verdict, _) in found.items():
        if verdict == "invalid":
            obstacles[name.key, _obstacle(figures[name], bars[name])].append(name.metric)
        elif (
            verdict == "fail" and name.family == "tpot_ms" and _began_sooner(name, figures, second)
        ):
            found[name] = Judgement()
    reasons += [f"{place(key)} {why} {', '.join(of)}." for (key, why), of in obstacles.items()]
    return found, reasons


def _is_baseline(key: PointKey, first: RunSeries, second: RunSeries) -> bool:
    """Tell whether both runs set some arm against this point."""
    shared = first.baselines.items() & second.baselines.items()
    return any(other._replace(arm=baseline) == key for other, baseline in shared)


def _open_share(key: PointKey, *runs: RunSeries) -> float:
    """Add up the shares of cut and ungraded rollouts, on a point and its baseline in each run."""
    return sum(
        float((sent.no_grade > 0).sum()) / max(1, len(sent))
        for run in runs
        for arm in {key.arm, run.baselines.get(key, key.arm)}
        for sent in [run.analysis.points[key._replace(arm=arm)].measured]
    )


def _bars(
    key: PointKey, figures: dict[Name, Figure], *, has_baseline: bool, is_tapped: bool
) -> dict[Name, _Bar]:
    """Return the figures that a point is judged on. No queue hides a tapped hop, so that counts."""
    bars: dict[Name, _Bar] = {}
    for own, overhead, points, part_of in WATCHED:
        metric = overhead if has_baseline else own
        for name in filter(figures.get, (Name(key, f"{metric}{end}") for end in ("", ".bound"))):
            whole = figures.get(Name(key, own) if "delta" in name.metric else name)
            size = (whole.change.first if whole else None) or 0
            large = max(points or LARGE * size, 2 * figures[name].tolerance)
            is_covered = any(each.family in part_of for each in bars)
            required = not is_covered or (is_tapped and name.family in HOP_LATENCIES)
            bars.setdefault(name, _Bar(large, required))
    return bars


def _judged(name: Name, figure: Figure, bar: _Bar, tries: int) -> Judgement:
    change, way = figure.change, bad_way(name.metric)
    usual, strict = change.span(_ONE_SIDED), change.span(1 - 2 * RISK / tries)
    if not (usual and strict):
        return Judgement("invalid" if bar.required else None)
    worse_by, floor = way * usual.change, FEWEST_REQUESTS / change.rows * (name.family in _COUNTED)
    needed = max(figure.tolerance, floor, worse_by - strict.towards(way)[0])
    # A regression of just that size would fail half of the time, and this one four times in five.
    detectable = tidy(needed + (usual.high - usual.low) / 4)
    if worse_by > needed:
        return Judgement("fail", detectable)
    # A few rounds give a wide interval even to a harm that is plain in each of them.
    if worse_by >= bar.large and change.by_request:
        changes, rounds = change.by_request
        if beyond_chance(way * changes, rounds, bar.large, tries):
            return Judgement("fail", detectable)
    ruled_out = max(usual.towards(way)[1], worse_by + floor) + bar.unseen <= bar.large
    return Judgement("pass" if ruled_out else "invalid" if bar.required else None, detectable)


def _began_sooner(tpot: Name, figures: dict[Name, Figure], second: RunSeries) -> bool:
    """Tell whether TPOT rose because the first token no longer waits for the next ones."""
    ttft = figures[tpot._replace(metric=tpot.metric.replace("tpot", "ttft"))].change.span()
    rise, good = figures[tpot].change.span(), second.analysis.points[tpot.key].measured.succeeded()
    steps = (median(good.visible_tokens[good.tpot_ms > 0]) or 1) - 1
    return bool(ttft and rise and -ttft.low >= rise.change * steps / 2)


def _obstacle(figure: Figure, bar: _Bar) -> str:
    if None in (figure.change.first, figure.change.second):
        return "has in one run only:"
    if not figure.change.span():
        return "needs at least two rounds in both runs for:"
    if bar.unseen > figure.tolerance:
        return "has too many cut or ungraded replies to rule out a large regression in:"
    return "needs more rounds to rule out a large regression in:"
