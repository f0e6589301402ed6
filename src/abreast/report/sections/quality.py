"""Graded tasks: coverage, reward, and what it costs."""

from collections.abc import Iterator

from msgspec.structs import replace

from abreast.analysis.numbers import (
    count,
    dollars,
    number,
    percent,
    score,
    score_with_interval,
    span,
)
from abreast.analysis.summary import Mix, Point, RewardDifference, Summary, points_beside
from abreast.levels import level_of
from abreast.report.answer import headlines
from abreast.report.chart import AnyChart, Axis, Bar, Chart, Dot, Interval, Row, Rows, Series
from abreast.report.document import Document, Table, section
from abreast.report.reward_claims import ROLLOUTS, marked_cost, per_correct, unseen_legend
from abreast.report.sections import grouping

_COST = Axis(f"USD per {ROLLOUTS:,} rollouts", unit="dollars")
_REWARD = Axis("mean reward", from_zero=False)
_DIFFERENCE = Axis("difference in mean reward")
_INTERVALS = "With 95% intervals. One that holds 0 cannot tell the arms apart."


def coverage_section(summary: Summary) -> Document:
    """Account for every rollout, before any figure that rests on them."""
    table = Table(
        [
            "arm",
            grouping.load_column(summary),
            "expected",
            "completed",
            "failed",
            "cut",
            "ungraded",
            "missing",
            "unpaired",
        ]
    )
    for point in summary.points:
        if c := point.coverage:
            counts = c.expected, c.completed, c.failed, c.cut, c.ungraded, c.missing, c.unpaired
            table.add(*grouping.row_of(point), *map(count, counts))
    legend = "Cut: it reached the output limit before it had answered. Ungraded: its grader failed."
    return section("Coverage", table, legend)


def judge_section(summary: Summary) -> Document:
    """Show what grading each arm's replies took."""
    table = Table(["arm", grouping.load_column(summary), "calls", "tokens", "cost"])
    for point in summary.points:
        if used := point.judging:
            cells = count(used.calls), count(used.tokens), dollars(used.cost_usd)
            table.add(*grouping.row_of(point), *cells)
    return section("The judge", table, "None of this is in an arm's tokens, cost or latency.")


def reward_section(summary: Summary) -> Document:
    """Show each arm's reward and cost, and the paired differences."""
    columns = [
        "arm",
        grouping.load_column(summary),
        "reward",
        "no answer",
        "answer tok",
        "classifier tok",
        "mean ms",
    ]
    arms = Table([*columns, "per correct"])
    for p in summary.points:
        classifier_tokens = p.routing.classifier_tokens if p.routing else None
        counts = map(count, (p.unanswered, p.answer_tokens, classifier_tokens))
        cells = score(p.mean_reward), *counts, number(p.e2e_ms.mean), per_correct(p)
        arms.add(*grouping.row_of(p), *cells)
    legend = (
        "Means over each arm's completed rollouts. Per correct: what those that every arm "
        "completed cost, the classifier included, over the correct ones among them. A dash is "
        f"unknown or undefined.{unseen_legend(summary.points)}"
    )
    tables = section("Reward and cost", arms, legend)

    table = Table(
        [
            "arm",
            grouping.load_column(summary),
            "pairs",
            "tasks",
            "win/tie/loss",
            "reward",
            "with the missing",
        ]
    )
    for c in summary.comparisons:
        if r := c.reward:
            sizes = count(r.pairs), count(r.tasks), f"{r.wins}/{r.ties}/{r.losses}"
            extremes = span((r.worst_case, r.best_case), lambda x: score(x, signed=True))
            table.add(*grouping.row_of(c), *sizes, score_with_interval(r), extremes)
    legend = (
        "Mean of paired differences [95% interval], with a task's repeats as one draw. The "
        "interval allows for any grade of a cut or ungraded reply. With the missing: if every "
        "rollout without a reward had gone the worst way, and the best."
    )
    tables += section(f"Reward against {summary.points[0].arm}", table, legend)
    return grouping.with_charts(tables, reward_charts(summary))


def mix_section(summary: Summary) -> Document:
    """Set each router beside its two models, a random mix of them, and perfect routing."""
    document: Document = []
    for c in summary.comparisons:
        if (mix := c.mix) is None:
            continue
        points = points_beside(c, summary.points)
        table = Table(["policy", "reward", "cost per rollout", "difference"])
        random = "random mix"
        if mix.strong_share is not None:
            random = f"random, {percent(mix.strong_share)} {mix.strong}"
        lead = f"{score_with_interval(mix.over_mix)} over random"
        lag = f"{score_with_interval(mix.below_perfect)} over {c.arm}"
        for policy, reward, usd, difference in (
            (mix.strong, mix.strong_reward, mix.strong_usd_per_rollout, ""),
            (mix.cheap, mix.cheap_reward, mix.cheap_usd_per_rollout, ""),
            (random, mix.mix_reward, mix.mix_usd_per_rollout, ""),
            (c.arm, mix.reward, mix.usd_per_rollout, lead),
            ("perfect routing", mix.perfect_reward, mix.perfect_usd_per_rollout, lag),
        ):
            cost = marked_cost(usd, points[policy]) if policy in points else dollars(usd)
            table.add("", policy, score(reward), cost, difference)
        legend = (
            f"Over the {mix.rollouts:,} rollouts that completed on all three arms; costs also hold "
            "any without a grade. Perfect routing sends each task to the model that did better on "
            "it, lucky guesses included."
        )
        document += section(f"Does routing pay? {grouping.place_of(c)}", table, legend)
    return document


def subject_section(summary: Summary) -> Document:
    """Show the reward on each subject, if there are several."""
    if all(len(point.reward_by_subject) <= 1 for point in summary.points):
        return []
    columns = [
        "subject",
        "arm",
        grouping.load_column(summary),
        "pairs",
        "baseline",
        "reward",
        "difference",
    ]
    table = Table(columns, labels=2)
    rows = [(each, c) for c in summary.comparisons for each in c.by_subject]
    for each, c in sorted(rows, key=lambda row: row[0].subject):
        r = each.reward
        cells = count(r.pairs), score(r.baseline_mean), score(r.arm_mean), score_with_interval(r)
        table.add(c.model, each.subject, c.arm, str(level_of(c)), *cells)
    if not summary.comparisons:
        table = Table(["subject", grouping.load_column(summary), "reward"])
        for p in summary.points:
            for subject, reward in p.reward_by_subject.items():
                table.add(p.model, subject, str(level_of(p)), score(reward))
    return grouping.with_charts(section("Reward by subject", table), _subject_charts(summary))


def frontier_charts(summary: Summary) -> Iterator[AnyChart]:
    """Set reward against cost at each model's lightest rung, with the random mix if it has one."""
    looks = grouping.looks_of(summary)
    for model, points in grouping.by_model(summary, summary.points):
        rung = points_beside(points[0], points)
        own = (c for c in summary.comparisons if c.model == model)
        mixes = {c.arm: c.mix for c in own if c.mix and c.concurrency == points[0].concurrency}
        # A mix counts only the rollouts that its three arms share, so no other arm can join it.
        if len(rung) == 3 and len(mixes) == 1:
            [(router, mix)] = mixes.items()
            series, caption = _against_the_mix(router, mix, rung, looks)
        else:
            series = [
                _arm(p, p.paired.usd_per_rollout, p.paired.mean_reward, looks)
                for p in rung.values()
            ]
            caption = "Over the rollouts that every arm completed, with its classifier's cost."
        if any(dot.hollow for each in series for dot in each.dots):
            caption += " A hollow mark's cost is only a bound."
        absent = (each.name for each in series if not each.dots)
        caption += grouping.left_out(absent, "since cost or reward is unknown")
        caption, scope = f"Up and to the left is better. {caption}", grouping.scope_of(points[:1])
        yield Chart("Quality against cost", _COST, _REWARD, series, caption, scope)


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
    gain, mixed = mix.over_mix, mix.mix_reward
    if routed.dots and mixed is not None and gain.low is not None and gain.high is not None:
        low, high = max(0, mixed + gain.low), min(1, mixed + gain.high)
        routed.dots[0] = replace(routed.dots[0], low=low, high=high)
        caption += (
            " A router pays if it is above the dashed line by more than its whiskers, "
            "the 95% interval of that lead."
        )
    return [Series("random mix", cheap.dots + strong.dots, 0, is_guide=True), *series], caption


def _arm(point: Point, usd: float | None, reward: float | None, looks: dict[str, int]) -> Series:
    is_bound = point.cost_is_upper_bound or point.usd_per_correct_is_lower_bound
    return Series(point.arm, _dots(usd, reward, hollow=is_bound), looks[point.arm])


def _dots(usd: float | None, reward: float | None, *, hollow: bool) -> list[Dot]:
    return [] if usd is None or reward is None else [Dot(usd * ROLLOUTS, reward, hollow=hollow)]


def reward_charts(summary: Summary) -> Iterator[AnyChart]:
    """Show each paired difference in reward, and what a correct answer costs."""
    looks = grouping.looks_of(summary)
    for _, comparisons in grouping.by_model(summary, summary.comparisons):
        rows = [
            _difference(grouping.name_of(summary, c), c.reward, looks[c.arm]) for c in comparisons
        ]
        title = f"Reward against {comparisons[0].baseline}"
        yield Rows(title, _DIFFERENCE, rows, _INTERVALS, grouping.scope_of(comparisons))

    def cost(point: Point) -> tuple[str, Bar | None]:
        if (usd := point.paired.usd_per_correct) is None:
            return "unknown or undefined", None
        return f"{per_correct(point)} each", Bar(usd * ROLLOUTS)

    x = Axis(f"USD per {ROLLOUTS:,} correct answers", unit="dollars")
    caption = "Over the rollouts that every arm completed, with its classifier's cost."
    yield from grouping.point_charts(summary, "Cost of a correct answer", x, caption, cost)


def _subject_charts(summary: Summary) -> Iterator[AnyChart]:
    """Show each arm's difference on every subject, where they all fit: a choice would mislead."""
    looks = grouping.looks_of(summary)
    for _, routes in grouping.by_model(summary, headlines(summary)):
        for c in routes:
            rows = [_difference(each.subject, each.reward, looks[c.arm]) for each in c.by_subject]
            if len(rows) <= grouping.MOST_ROWS:
                title = f"{c.arm} against {c.baseline}, by subject"
                yield Rows(title, _DIFFERENCE, rows, _INTERVALS, grouping.scope_of([c]))


def _difference(name: str, reward: RewardDifference | None, look: int) -> Row:
    if reward is None or reward.delta is None:
        return Row(name, "no pairs", None)
    interval = Interval(reward.delta, reward.low, reward.high)
    return Row(name, score_with_interval(reward), interval, look)
