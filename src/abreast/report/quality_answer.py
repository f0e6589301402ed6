"""The answer in words, for graded tasks."""

from collections.abc import Iterator, Mapping

from abreast.analysis.summary import (
    Comparison,
    Coverage,
    Estimate,
    Mix,
    Point,
    RewardDifference,
    Summary,
    points_beside,
)
from abreast.report.numbers import dollars, percent, score


def quality_answers(summary: Summary, comparison: Comparison) -> Iterator[str]:
    """Yield how an arm's answers compare with the baseline's, and with a random mix."""
    assert comparison.reward
    points = points_beside(comparison, summary.points)
    arm, baseline = points[comparison.arm], points[comparison.baseline]
    yield _reward(comparison, comparison.reward, arm.coverage) + _price(arm, baseline)
    if comparison.mix:
        yield _mix(arm, comparison.mix) + _other_models(arm, comparison.mix, points)


def plain_score(point: Point, coverage: Coverage) -> str:
    """Return the result of an arm that is compared with none."""
    cost = f", at {per_correct(point)} for a correct answer" if point.usd_per_correct else ""
    return (
        f"{point.arm} at concurrency {point.concurrency} has a mean reward of "
        f"{score(point.mean_reward)} over {coverage.completed:,} of {coverage.expected:,} "
        f"rollouts{cost}."
    )


def per_correct(point: Point) -> str:
    """Write the cost of a correct answer, marked where it is a bound."""
    return marked_cost(point.usd_per_correct, point)


def marked_cost(usd: float | None, point: Point) -> str:
    """Write an amount that rests on a point's whole cost, marked where that is a bound."""
    marks = {(True, False): "≥", (False, True): "≤", (True, True): "~"}
    mark = marks.get((point.usd_per_correct_is_lower_bound, point.cost_is_upper_bound), "")
    return (mark if usd is not None else "") + dollars(usd)


def _reward(comparison: Comparison, reward: RewardDifference, coverage: Coverage | None) -> str:
    arm, baseline = comparison.arm, comparison.baseline
    if reward.low is None or reward.high is None:
        return f"cannot tell {arm} from {baseline}: no task completed on both."
    size = f"{_change(reward)} on {reward.tasks:,} tasks"
    if reward.low > 0:
        words = f"{arm} answers better than {baseline}: {size}."
    elif reward.high < 0:
        words = f"{arm} answers worse than {baseline}: {size}."
    else:
        words = f"cannot tell {arm} from {baseline} in reward: {size}."
        words += " This cannot show an advantage for either."
    if coverage and reward.pairs < coverage.expected:
        words += (
            f" {coverage.expected - reward.pairs:,} of {coverage.expected:,} pairs are missing, "
            f"and could put that estimate anywhere from {score(reward.worst_case, signed=True)} "
            f"to {score(reward.best_case, signed=True)}."
        )
    return words


def _change(estimate: Estimate | RewardDifference) -> str:
    ends = f"95% interval {score(estimate.low)} to {score(estimate.high)}"
    return f"{score(estimate.delta, signed=True)} ({ends})"


def _price(arm: Point, baseline: Point) -> str:
    if arm.usd_per_correct is None:
        return ""
    classified = ", classifier included" if arm.routing and arm.routing.classifier_calls else ""
    theirs = "" if baseline.usd_per_correct is None else f", against {per_correct(baseline)}"
    return f" A correct answer costs {per_correct(arm)}{classified}{theirs}."


def _other_models(router: Point, mix: Mix, points: Mapping[str, Point]) -> str:
    """Say where the two fixed arms are not the models that the router chose between."""
    fixed = {model for arm in (mix.strong, mix.cheap) for model in points[arm].served_models}
    if not (others := [model for model in router.served_models if model not in fixed]):
        return ""
    return (
        f" Both references use only {mix.strong} and {mix.cheap}, but {router.arm} also answered "
        f"with {', '.join(others)}: they do not bound what its own models could do."
    )


def _mix(point: Point, mix: Mix) -> str:
    perfect = f"Perfect routing would score {score(mix.perfect_reward)} to its {score(mix.reward)}."
    gain = mix.over_mix
    if gain.low is None or gain.high is None:
        why = "the two models cost the same"
        if None in (mix.strong_usd_per_rollout, mix.cheap_usd_per_rollout):
            why = "the two models' costs are not both known"
        elif mix.usd_per_rollout is None:
            why = "its own cost, with its classifier's, is not known"
        return f"{point.arm} cannot be set against a random mix: {why}. {perfect}"
    rival = f"a random mix of equal cost ({percent(mix.strong_share)} {mix.strong})"
    if mix.strong_share == 1:
        rival = f"{mix.strong} alone, which costs no more"
    elif mix.strong_share == 0:
        rival = f"{mix.cheap} alone, which costs no less"
    if gain.low > 0:
        words = f"{point.arm} beats {rival}"
    elif gain.high < 0:
        words = f"{point.arm} loses to {rival}"
    else:
        words = f"cannot tell {point.arm} from {rival}"
    unseen = " That counts no classifier." if point.usd_per_correct_is_lower_bound else ""
    outdone = ""
    if mix.strong_share and mix.cheap_reward > mix.strong_reward:
        outdone = (
            f" But {mix.cheap} alone costs less than that, and scores more: "
            f"{score(mix.cheap_reward)}."
        )
    return f"{words}: {_change(gain)}.{unseen}{outdone} {perfect}"
