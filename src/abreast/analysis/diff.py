"""Do two runs agree? Each figure gets an equivalence test, so noise never passes for agreement."""

from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

from abreast.analysis.arranged import Analysis, PointData
from abreast.analysis.figures import round_lengths_s
from abreast.analysis.gates import figure_at
from abreast.analysis.routing import describe_routing
from abreast.analysis.statistics import CONFIDENCE, Statistic, by_round, half_width, tidy
from abreast.analysis.summary import Point, Summary
from abreast.analysis.table import PointKey, key_of, pair
from abreast.evidence.layout import OUTPUT_FORMAT

Agreement = Literal["agree", "differ", "cannot tell"]

TOLERANCE = 0.10  # of a point's figure
OVERHEAD_TOLERANCE = 0.25  # of an overhead, which is a small difference of large figures
LATENCIES = ("ttft_ms", "tpot_ms", "e2e_ms")
HOP_LATENCIES = ("hop_ttft_ms", "hop_e2e_ms")
LEAST_TOLERANCE = dict.fromkeys(("ttft_ms", "e2e_ms", *HOP_LATENCIES), 2.0)
LEAST_TOLERANCE |= {"tpot_ms": 0.2, "cache_read_share": 0.01, "error_rate": 0.01}
REWARD_TOLERANCE = 0.02  # whatever its size: a tenth of a high reward is the gap between two models

_DIFFERENCES: dict[str, Statistic] = {f"{m}.delta": np.median for m in LATENCIES + HOP_LATENCIES}
_DIFFERENCES |= {"ttft_ms.mean_delta": np.mean, "reward.delta": np.mean}
_REWARDS = ("mean_reward", "reward.delta")
_HIGHER_IS_BETTER = ("output_tokens_per_s", "cache_read_share", *_REWARDS)
_RULE = (
    "A figure's change is the mean of its changes round by round, so it is not quite second minus "
    "first. It gets a 95% interval over the rounds. The runs agree on it if that whole interval "
    "lies within the tolerance, and differ if the change exceeds the tolerance and {}. Anything "
    "else is cannot tell. The tolerance is 10% of a figure or 25% of an overhead, and at least "
    "2 ms (0.2 ms for TPOT, 1 point for a share). For a reward it is 0.02."
)
RULE = _RULE.format("is more than chance, allowing for the number of noisy figures")
REGRESSION_RULE = _RULE.format("the interval excludes zero")


class FigureDiff(Struct, frozen=True, kw_only=True):
    """One figure in both runs. `change` is the second minus the first, averaged over rounds."""

    model: str
    arm: str
    concurrency: int
    metric: str
    first: float | None
    second: float | None
    change: float | None = None
    low: float | None = None
    high: float | None = None
    tolerance: float | None = None
    agreement: Agreement = "cannot tell"
    worse: bool = False


class Diff(Struct, frozen=True, kw_only=True):
    """Two runs, figure by figure."""

    format: int = OUTPUT_FORMAT
    first: str
    second: str
    same_recipe: bool
    stamp: str | None
    agreement: Agreement
    regressed: bool
    rule: str = RULE
    figures: list[FigureDiff]


class _Figure(NamedTuple):
    value: float | None
    rounds: dict[int, float]


_ABSENT = _Figure(None, {})


def diff_runs(
    first: tuple[Analysis, Summary], second: tuple[Analysis, Summary], *, regression: bool = False
) -> Diff:
    """Compare every figure that either run has. A hunt for a `regression` risks false alarms."""
    before, after = _figures(*first), _figures(*second)
    both = {name: (before.get(name, _ABSENT), after.get(name, _ABSENT)) for name in before | after}
    figures = [_compare(*name, *sides) for name, sides in both.items()]
    if not regression:
        # Each noisy figure is one more chance of a false alarm, so they share the 5% (Bonferroni).
        confidence = 1 - (1 - CONFIDENCE) / max(1, sum(map(_is_noisy, figures)))
        figures = [
            _compare(*name, *sides, confidence) if _is_noisy(alone) else alone
            for alone, (name, sides) in zip(figures, both.items(), strict=True)
        ]
    figures = [figure for figure in figures if (figure.first, figure.second) != (None, None)]
    outcomes = {figure.agreement for figure in figures}
    agreement: Agreement = "agree" if outcomes == {"agree"} else "cannot tell"
    return Diff(
        first=first[1].run_id,
        second=second[1].run_id,
        same_recipe=not first[0].run.digests().isdisjoint(second[0].run.digests()),
        stamp=first[1].stamp or second[1].stamp,
        agreement="differ" if "differ" in outcomes else agreement,
        regressed=any(figure.worse for figure in figures),
        rule=REGRESSION_RULE if regression else RULE,
        figures=figures,
    )


def _is_noisy(figure: FigureDiff) -> bool:
    """Tell whether chance alone could well move a figure by its whole tolerance."""
    low, high, tolerance = figure.low, figure.high, figure.tolerance
    return low is not None and high is not None and high - low > (tolerance or 0)


def _compare(
    key: PointKey, metric: str, first: _Figure, second: _Figure, confidence: float = CONFIDENCE
) -> FigureDiff:
    """Return the outcome for one figure. It takes this much confidence to say that it differs."""
    known = {**key._asdict(), "metric": metric, "first": first.value, "second": second.value}
    # The same seed plays the same sessions in the same round, so pairing removes the workload.
    shared = sorted(first.rounds.keys() & second.rounds.keys())
    changes = np.array([second.rounds[r] - first.rounds[r] for r in shared])
    half = half_width(changes)
    if first.value is None or second.value is None or half is None:
        return FigureDiff(**known)
    share = OVERHEAD_TOLERANCE if metric.endswith("delta") else TOLERANCE
    size = (abs(first.value) + abs(second.value)) / 2
    tolerance = max(share * size, LEAST_TOLERANCE.get(metric.partition(".")[0], 0.0))
    if metric in _REWARDS:
        tolerance = REWARD_TOLERANCE
    change = float(changes.mean())
    agreement: Agreement = "cannot tell"
    if abs(change) + half <= tolerance and abs(second.value - first.value) <= tolerance:
        agreement = "agree"
    elif abs(change) > max(tolerance, half_width(changes, confidence) or 0):
        agreement = "differ"
    return FigureDiff(
        **known,
        change=tidy(change),
        low=tidy(change - half),
        high=tidy(change + half),
        tolerance=tidy(tolerance),
        agreement=agreement,
        worse=agreement == "differ" and (change < 0) == (metric in _HIGHER_IS_BETTER),
    )


def _figures(analysis: Analysis, summary: Summary) -> dict[tuple[PointKey, str], _Figure]:
    figures = {}
    for comparison in summary.comparisons:
        key = key_of(comparison)
        baseline = analysis.points[key._replace(arm=comparison.baseline)]
        pairs = pair(baseline.measured, analysis.points[key].measured)
        for metric, statistic in _DIFFERENCES.items():
            if getattr(comparison, column := metric.partition(".")[0]):
                rounds = by_round(pairs.deltas(column), pairs.arm.round, statistic)
                figures[key, metric] = _Figure(figure_at(comparison, metric), rounds)
    for point in summary.points:
        data = analysis.points[key_of(point)]
        for metric, rounds in _by_round(analysis, data, point).items():
            figures[data.key, metric] = _Figure(figure_at(point, metric), rounds)
    return figures


def _by_round(analysis: Analysis, data: PointData, point: Point) -> dict[str, dict[int, float]]:
    """Return each of a point's own figures, round by round."""
    measured, good = data.measured, data.measured.succeeded()

    def shares(parts: dict[int, float], wholes: dict[int, float]) -> dict[int, float]:
        return {r: part / wholes[r] for r, part in parts.items() if wholes.get(r)}

    columns = "input_tokens", "output_tokens", "cached_tokens", "cost_usd"
    inputs, outputs, cached, usd = (by_round(getattr(good, c), good.round, np.sum) for c in columns)
    seconds = round_lengths_s(data, analysis.run.recipe.load.round_s)
    millions = {r: (tokens + outputs.get(r, 0)) / 1e6 for r, tokens in inputs.items()}
    return {
        **{f"{metric}.p50": by_round(getattr(good, metric), good.round) for metric in LATENCIES},
        "ttft_ms.p90": by_round(good.ttft_ms, good.round, lambda values: np.percentile(values, 90)),
        "mean_reward": by_round(good.reward, good.round, np.mean),
        "output_tokens_per_s": shares(outputs, seconds),
        "cache_read_share": shares(cached, inputs),
        "usd_per_million_tokens": shares(usd, millions),
        "usd_per_correct": _usd_per_correct(analysis, data, point),
        "error_rate": by_round(1 - measured.ok, measured.round, np.mean),
    }


def _usd_per_correct(analysis: Analysis, data: PointData, point: Point) -> dict[int, float]:
    """Return the one cost that holds the classifier's.

    A round may have no correct answer, so the ratio is made linear: each round gets the whole
    figure plus its own excess of cost, and the rounds' mean is that figure.
    """
    whole, measured = point.usd_per_correct, data.measured
    if whole is None or point.usd_per_correct_is_lower_bound:
        return {}
    usd, correct = (
        by_round(np.nan_to_num(column), measured.round, np.sum)
        for column in (measured.cost_usd, measured.reward)
    )
    for round_, report in data.finished.items():
        if report.router and round_ in usd:
            routing = describe_routing(data, report.router, analysis.run.prices)
            usd[round_] += float(routing.classifier_cost_usd or 0)
    usual = sum(correct.values()) / len(correct)
    return {r: whole + (usd[r] - whole * correct[r]) / usual for r in usd}
