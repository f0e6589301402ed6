"""Charts of reward, and of what it costs."""

from abreast.analysis.routing import total_usd
from abreast.analysis.summary import Mix, Point, RewardDifference, Summary, points_beside
from abreast.report.answer import headlines
from abreast.report.chart import Axis, Bar, Chart, Charts, Dot, Interval, Row, Rows, Series
from abreast.report.charts.grouping import (
    MOST_ROWS,
    by_model,
    left_out,
    looks_of,
    name_of,
    scope_of,
)
from abreast.report.charts.spending import Figure, bar_charts
from abreast.report.numbers import score_with_interval
from abreast.report.quality_answer import per_correct

_ROLLOUTS = 1000
_COST = Axis(f"USD per {_ROLLOUTS:,} rollouts", unit="dollars")
_REWARD = Axis("mean reward", from_zero=False)
_DIFFERENCE = Axis("difference in mean reward")
_INTERVALS = "With 95% intervals. One that holds 0 cannot tell the arms apart."
_TITLE = "Quality against cost"


def frontier_charts(summary: Summary) -> Charts:
    """Set reward against cost at each model's lightest rung, with the random mix if it has one."""
    charts, looks = Charts([]), looks_of(summary)
    for model, points in by_model(summary, summary.points):
        rung = points_beside(points[0], points)
        place = model, points[0].concurrency
        mixes = {
            c.arm: c.mix for c in summary.comparisons if c.mix and (c.model, c.concurrency) == place
        }
        # A mix counts only the rollouts that its three arms share, so no other arm can join it.
        if len(rung) == 3 and len(mixes) == 1:
            [(router, mix)] = mixes.items()
            series, caption = _against_the_mix(router, mix, rung, looks)
        else:
            series = [_arm(p, _usd_per_rollout(p), p.mean_reward, looks) for p in rung.values()]
            caption = "Each arm over its own completed rollouts, with its classifier's cost."
        if any(dot.hollow for each in series for dot in each.dots):
            caption += " A hollow mark's cost is only a bound."
        absent = (each.name for each in series if not each.dots)
        caption += left_out(absent, "since cost or reward is unknown")
        if any(each.dots for each in series):
            caption = f"Up and to the left is better. {caption}"
            scope = f"{model}, concurrency {place[1]}"
            charts.charts.append(Chart(_TITLE, _COST, _REWARD, series, caption, scope))
    return charts


def _against_the_mix(
    router: str, mix: Mix, rung: dict[str, Point], looks: dict[str, int]
) -> tuple[list[Series], str]:
    strong, cheap, routed = (
        _arm(rung[mix.strong], mix.strong_usd_per_rollout, mix.strong_reward, looks),
        _arm(rung[mix.cheap], mix.cheap_usd_per_rollout, mix.cheap_reward, looks),
        _arm(rung[router], mix.usd_per_rollout, mix.reward, looks),
    )
    perfect = _dots(mix.perfect_usd_per_rollout, mix.perfect_reward, hollow=False)
    series = [strong, routed, cheap, Series("perfect routing", perfect, len(looks))]
    caption = (
        f"Over the {mix.rollouts:,} rollouts that completed on all three arms; perfect routing "
        "chooses with hindsight."
    )
    if not (strong.dots and cheap.dots):
        return series, caption
    gain = mix.over_mix
    if (
        routed.dots
        and mix.mix_reward is not None
        and gain.low is not None
        and gain.high is not None
    ):
        [dot] = routed.dots
        low, high = mix.mix_reward + gain.low, mix.mix_reward + gain.high
        routed.dots[0] = Dot(dot.x, dot.y, low, high, dot.hollow)
        caption += (
            " A router pays if it is above the dashed line by more than its whiskers, "
            "the 95% interval of that lead."
        )
    return [Series("random mix", cheap.dots + strong.dots, 0, is_guide=True), *series], caption


def _arm(point: Point, usd: float | None, reward: float | None, looks: dict[str, int]) -> Series:
    is_bound = point.cost_is_upper_bound or point.usd_per_correct_is_lower_bound
    return Series(point.arm, _dots(usd, reward, hollow=is_bound), looks[point.arm])


def _dots(usd: float | None, reward: float | None, *, hollow: bool) -> list[Dot]:
    return [] if usd is None or reward is None else [Dot(usd * _ROLLOUTS, reward, hollow=hollow)]


def _usd_per_rollout(point: Point) -> float | None:
    usd, completed = total_usd(point), point.coverage.completed if point.coverage else 0
    return usd / completed if usd is not None and completed else None


def reward_charts(summary: Summary) -> Charts:
    """Show each paired difference in reward, and what a correct answer costs."""
    charts, looks = Charts([]), looks_of(summary)
    for _, comparisons in by_model(summary, summary.comparisons):
        rows = [_difference(name_of(summary, c), c.reward, looks[c.arm]) for c in comparisons]
        if any(row.shape for row in rows):
            title = f"Reward against {comparisons[0].baseline}"
            charts.charts.append(Rows(title, _DIFFERENCE, rows, _INTERVALS, scope_of(comparisons)))

    def cost(point: Point) -> Figure:
        if point.usd_per_correct is None:
            return "unknown or undefined", None
        words = f"{per_correct(point)} each"
        return words, Bar(point.usd_per_correct * _ROLLOUTS)

    x = Axis(f"USD per {_ROLLOUTS:,} correct answers", unit="dollars")
    caption = "All that an arm cost, its classifier included, over its correct answers."
    return Charts(
        charts.charts + bar_charts(summary, "Cost of a correct answer", x, cost, caption).charts
    )


def subject_charts(summary: Summary) -> Charts:
    """Show each arm's difference on every subject, where they all fit: a choice would mislead."""
    charts, looks = Charts([]), looks_of(summary)
    for _, routes in by_model(summary, headlines(summary)):
        for c in routes:
            rows = [_difference(each.subject, each.reward, looks[c.arm]) for each in c.by_subject]
            if len(rows) <= MOST_ROWS and any(row.shape for row in rows):
                title = f"{c.arm} against {c.baseline}, by subject"
                charts.charts.append(Rows(title, _DIFFERENCE, rows, _INTERVALS, scope_of([c])))
    return charts


def _difference(name: str, reward: RewardDifference | None, look: int) -> Row:
    if reward is None or reward.delta is None:
        return Row(name, "no pairs", None)
    return Row(
        name, score_with_interval(reward), Interval(reward.delta, reward.low, reward.high), look
    )
