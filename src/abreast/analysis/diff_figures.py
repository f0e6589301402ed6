"""The figures that two runs are compared on, and how far each may move and still be the same."""

import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from abreast.analysis.arranged import Analysis
from abreast.analysis.figures import round_lengths_s
from abreast.analysis.metrics import figure_at
from abreast.analysis.ratios import bills_or_bounds
from abreast.analysis.series import Change, Series
from abreast.analysis.statistics import Floats, by_round
from abreast.analysis.summary import Comparison, Point, Summary
from abreast.analysis.table import PointKey, Requests, key_of, pair

TOLERANCE = 0.10  # of a point's figure
OVERHEAD_TOLERANCE = 0.25  # of an overhead, which is a small difference of large figures
LATENCIES = ("ttft_ms", "tpot_ms", "e2e_ms")
HOP_LATENCIES = ("hop_ttft_ms", "hop_e2e_ms")
LEAST_TOLERANCE = dict.fromkeys(("ttft_ms", "e2e_ms", *HOP_LATENCIES), 2.0)
LEAST_TOLERANCE |= {"tpot_ms": 0.2, "cache_read_share": 0.01, "error_rate": 0.01}
REWARD_TOLERANCE = 0.02  # whatever its size: a tenth of a high reward is the gap between two models

_REWARDS = ("mean_reward", "reward")
_HIGHER_IS_BETTER = ("output_tokens_per_s", "cache_read_share", *_REWARDS)


class Name(NamedTuple):
    """One figure of one point."""

    key: PointKey
    metric: str

    @property
    def family(self) -> str:
        """What is measured: `ttft_ms` for `ttft_ms.p50` and `ttft_ms.delta`."""
        return self.metric.partition(".")[0]


def bad_way(metric: str) -> int:
    """Return the sign of a change for the worse."""
    return -1 if metric.startswith(_HIGHER_IS_BETTER) else 1


class Figure(NamedTuple):
    """A figure's change, and how much of one does not count."""

    change: Change
    tolerance: float

    @property
    def is_noisy(self) -> bool:
        """Tell whether chance alone could well move it by its whole tolerance."""
        span = self.change.span()
        return span is not None and span.high - span.low > self.tolerance


def compared(first: "RunSeries", second: "RunSeries") -> dict[Name, Figure]:
    """Return every figure that either run has."""
    names = first.series | second.series
    changes = {name: Change(first.series.get(name), second.series.get(name)) for name in names}
    figures = {}
    for name, change in changes.items():
        sources = {run.hop_sources.get(name.key) for run in (first, second)} - {None}
        if name.family in HOP_LATENCIES and len(sources) > 1:
            continue  # by the server's word, the wait in its queue is inside, and by the tap not
        share, sized = OVERHEAD_TOLERANCE if name.metric.endswith("delta") else TOLERANCE, change
        if name.metric == "wall_ms_per_token.delta":  # as much as throughput may move
            share, sized = TOLERANCE, changes[name._replace(metric=name.family)]
        size = (abs(sized.first or 0) + abs(sized.second or 0)) / 2
        tolerance = max(share * size, LEAST_TOLERANCE.get(name.family, 0.0))
        if name.family in _REWARDS:
            tolerance = REWARD_TOLERANCE
        if (change.first, change.second) != (None, None):
            figures[name] = Figure(change, tolerance)
    return figures


class RunSeries:
    """A run's figures. A hunt for a `regression` needs some that no summary holds."""

    def __init__(self, analysis: Analysis, summary: Summary, *, regression: bool) -> None:
        self.analysis = analysis
        self.baselines = {key_of(each): each.baseline for each in summary.comparisons}
        self.unqueued = {(c.model, c.arm) for c in summary.comparisons if not c.upstream_saturated}
        self.hop_sources = {key_of(c): c.hop_source for c in summary.comparisons if c.hop_source}
        self.series: dict[Name, Series] = {}
        self._points = {key_of(point): point for point in summary.points}
        self._plays = np.array([zlib.crc32(repr(play).encode()) for play in analysis.plays], float)
        for each in summary.comparisons:
            self._add(each, self._overheads(each))
        for point in summary.points:
            self._add(point, self._own(point))
        for each in summary.comparisons if regression else ():
            self._add(each, self._further_overheads(each), in_summary=False)
        for point in summary.points if regression else ():
            self._add(point, self._further_own(point), in_summary=False)

    def _add(
        self, subject: Point | Comparison, found: dict[str, Series], *, in_summary: bool = True
    ) -> None:
        for metric, series in found.items():
            if not in_summary or figure_at(subject, metric) is not None:
                self.series[Name(key_of(subject), metric)] = series.known()

    def _overheads(self, comparison: Comparison) -> dict[str, Series]:
        pairs = pair(*(self._measured(point) for point in self._sides(comparison)))
        statistics = {f"{metric}.delta": np.median for metric in LATENCIES + HOP_LATENCIES}
        means = {"ttft_ms.mean_delta": np.mean, "reward.delta": np.mean}
        return {
            metric: self._over(pairs.arm, statistic, pairs.deltas(metric.partition(".")[0]))
            for metric, statistic in (statistics | means).items()
        }

    def _own(self, point: Point) -> dict[str, Series]:
        sent = self.analysis.points[key_of(point)].waited
        good, millions = sent.succeeded(), (sent.input_tokens + sent.output_tokens) / 1e6
        usd = np.nan_to_num(bills_or_bounds(point, sent))  # a failure may have no usage
        settled = np.where(sent.no_grade > 0, 0, usd)  # as their rewards are left out
        found = {
            **{f"{m}.p50": self._over(good, np.median, getattr(good, m)) for m in LATENCIES},
            "ttft_ms.p90": self._over(good, lambda ms: np.percentile(ms, 90), good.ttft_ms),
            "mean_reward": self._over(good, np.mean, good.reward),
            "output_tokens_per_s": self._over_rounds(_ratio, point),
            "cache_read_share": self._over(good, _ratio, good.cached_tokens, good.input_tokens),
            "usd_per_million_tokens": self._over(sent, _ratio, sent.cost_usd, millions),
            "usd_per_correct": self._over(sent, _ratio, settled, np.nan_to_num(sent.reward)),
            "error_rate": self._over(sent, np.mean, 1 - sent.ok),
        }
        if point.usd_per_correct_is_lower_bound:
            del found["usd_per_correct"]
        return found

    def _further_overheads(self, comparison: Comparison) -> dict[str, Series]:
        """Each is in the form that a change in the upstream alone leaves as it was."""
        baseline, point = self._sides(comparison)
        pairs = pair(self._measured(baseline), self._measured(point))
        ours, theirs = pairs.arm, pairs.baseline
        reads = ours.cached_tokens, ours.input_tokens, theirs.cached_tokens, theirs.input_tokens
        unanswered = pairs.sent[0].answered.astype(float) - pairs.sent[1].answered
        usd = bills_or_bounds(point, ours), bills_or_bounds(baseline, theirs)
        return {
            "e2e_ms.mean_delta": self._over(ours, np.mean, pairs.deltas("e2e_ms")),
            "wall_ms_per_token.delta": self._over_rounds(_less(_ms_per_token), point, baseline),
            "cache_read_share.delta": self._over(ours, _less(_ratio), *reads),
            f"cost_ratio{_if_bound(point, baseline)}": self._over(ours, _ratio, *usd),
            "error_rate.delta": self._over(pairs.sent[1], np.mean, unanswered),
        }

    def _further_own(self, point: Point) -> dict[str, Series]:
        """Its error rate counts empty replies too."""
        sent = self.analysis.points[key_of(point)].waited
        good = sent.succeeded()
        usd = bills_or_bounds(point, good)
        return {
            "ttft_ms.mean": self._over(good, np.mean, good.ttft_ms),
            "e2e_ms.mean": self._over(good, np.mean, good.e2e_ms),
            "wall_ms_per_token": self._over_rounds(_ms_per_token, point),
            f"usd_per_request{_if_bound(point)}": self._over(good, np.mean, usd),
            "error_rate": self._over(sent, np.mean, 1 - sent.answered.astype(float)),
        }

    def _sides(self, comparison: Comparison) -> tuple[Point, Point]:
        key = key_of(comparison)
        return self._points[key._replace(arm=comparison.baseline)], self._points[key]

    def _measured(self, point: Point) -> Requests:
        return self.analysis.points[key_of(point)].measured

    def _over(self, requests: Requests, statistic: Callable[..., Any], *columns: Floats) -> Series:
        # Each run numbers its plays anew, and another recipe may give a turn another prompt.
        prompts = np.nan_to_num(requests.planned_input_tokens) % 2**20
        works = self._plays[requests.play.astype(int)] * 2**20 + prompts
        return Series(works + 1j * requests.identities().imag, requests.round, statistic, columns)

    def _over_rounds(self, statistic: Callable[..., Any], *points: Point) -> Series:
        """Return a figure of each point's output tokens and seconds."""
        columns, round_s = [], self.analysis.run.recipe.load.round_s
        rounds = sorted(self.analysis.points[key_of(points[0])].finished)
        for point in points:
            data, good = self.analysis.points[key_of(point)], self._measured(point).succeeded()
            tokens = by_round(good.output_tokens, good.round, np.sum)
            none = np.nan if point.output_tokens_per_s is None else 0.0
            for totals in (tokens, round_lengths_s(data, round_s)):
                columns.append(np.array([totals.get(r, 0) + none for r in rounds]))
        return Series(np.array(rounds), np.array(rounds, float), statistic, tuple(columns))


def _ratio(parts: Floats, wholes: Floats) -> Any:
    return parts.sum() / wholes.sum()


def _ms_per_token(tokens: Floats, seconds: Floats) -> Any:
    return 1000 * _ratio(seconds, tokens)


def _less(statistic: Callable[[Floats, Floats], Any]) -> Callable[..., Any]:
    """Return the statistic of an arm's two columns, less that of the baseline's two."""
    return lambda *columns: statistic(*columns[:2]) - statistic(*columns[2:])


def _if_bound(*points: Point) -> str:
    """An upper bound compares only with another, so it is a figure of its own."""
    return ".bound" * any(point.cost_is_upper_bound for point in points)
