"""What graded tasks show about a route, in words that claim no more than its intervals do."""

from collections.abc import Iterable, Iterator, Mapping

from abreast.analysis.numbers import Estimated, dollars, percent, score, side_of
from abreast.analysis.summary import Comparison, Mix, Point, RewardDifference
from abreast.report.claims import Claim, sample_to_narrow, sample_to_tell

USEFUL_REWARD = 0.02  # an interval within this is sharp enough


def reward_claim(c: Comparison, points: Mapping[str, Point], where: str, name: str) -> Claim:
    """Say how well an arm answers, and for how much. The sentences call it `name`."""
    reward, arm = c.reward, points[c.arm]
    if reward is None or reward.low is None or reward.high is None:
        return Claim(None, [f"Cannot tell {name} from {c.baseline}: no task completed on both."])
    rest = [*_missing(reward, arm), *_price(arm, points[c.baseline])]
    if c.mix:
        rest += [_mix(arm, c.mix), *_other_models(arm, c.mix, points)]
    if side := side_of(reward):
        how = f"{'better' if side > 0 else 'worse'} than {c.baseline}{where}"
        return Claim(f"answers {how}: {_change(reward)} on {reward.tasks:,} tasks", rest)
    unclear = (
        f"Cannot tell {name} from {c.baseline} in reward{where}: on {reward.tasks:,} tasks it "
        f"loses at most {score(-reward.low)} and gains at most {score(reward.high)} (95% interval)."
    )
    more = _more_tasks(reward.tasks, reward.delta or 0, reward.low, reward.high)
    return Claim(None, [unclear, *more, *rest])


def lone_reward_clauses(points: list[Point]) -> Iterator[str]:
    """Describe a route that is compared with none, at its lightest rung."""
    if coverage := (point := points[0]).coverage:
        cost = f", at {per_correct(point)} for a correct answer" if point.usd_per_correct else ""
        yield (
            f"has a mean reward of {score(point.mean_reward)} over "
            f"{coverage.completed:,} of {coverage.expected:,} rollouts{cost}"
        )


def per_correct(point: Point) -> str:
    """Write the cost of a correct answer among the rollouts that every arm completed."""
    return marked_cost(point.paired.usd_per_correct, point)


def marked_cost(usd: float | None, point: Point) -> str:
    """Write an amount that rests on a point's whole cost, marked where that is a bound."""
    marks = {(True, False): "≥", (False, True): "≤", (True, True): "~"}
    mark = marks.get((point.usd_per_correct_is_lower_bound, point.cost_is_upper_bound), "")
    return dollars(usd) if usd is None else mark + dollars(usd) + "+" * has_unseen_calls(point)


def has_unseen_calls(point: Point) -> bool:
    """Tell whether the tap saw calls that no reply, and so no cost, holds."""
    return bool(point.tap and (point.tap.retries or point.tap.added_calls))


def unseen_legend(points: Iterable[Point]) -> str:
    """Explain the mark on such a cost, if there is one."""
    words = " + Without the retries and added calls that only the tap saw."
    return words * any(map(has_unseen_calls, points))


def _more_tasks(tasks: int, delta: float, low: float, high: float) -> Iterator[str]:
    if needed := sample_to_tell(tasks, delta, low, high):
        yield f"About {needed:,} tasks would tell."
    elif (reach := (high - low) / 2) > USEFUL_REWARD:
        needed = sample_to_narrow(tasks, reach, USEFUL_REWARD)
        yield f"About {needed:,} tasks would narrow that to ±{USEFUL_REWARD}."


def _missing(reward: RewardDifference, point: Point) -> Iterator[str]:
    if (coverage := point.coverage) and reward.pairs < coverage.expected:
        yield (
            f"{coverage.expected - reward.pairs:,} of {coverage.expected:,} pairs are missing, "
            f"and could put the difference anywhere from {score(reward.worst_case, signed=True)} "
            f"to {score(reward.best_case, signed=True)}."
        )


def _change(estimate: Estimated) -> str:
    ends = f"95% interval {score(estimate.low)} to {score(estimate.high)}"
    return f"{score(estimate.delta, signed=True)} ({ends})"


def _price(arm: Point, baseline: Point) -> Iterator[str]:
    if arm.paired.usd_per_correct is not None:
        words = f"A correct answer costs {per_correct(arm)}"
        if arm.routing and arm.routing.classifier_calls:
            words += ", classifier included"
        if baseline.paired.usd_per_correct is not None:
            words += f", against {per_correct(baseline)}"
        yield f"{words}."


def _other_models(router: Point, mix: Mix, points: Mapping[str, Point]) -> Iterator[str]:
    """Say where the two fixed arms are not the models that the router chose between."""
    fixed = {model for arm in (mix.strong, mix.cheap) for model in points[arm].served_models}
    if others := [model for model in router.served_models if model not in fixed]:
        yield (
            f"Both references use only {mix.strong} and {mix.cheap}, but {router.arm} also "
            f"answered with {', '.join(others)}: they do not bound what its own models could do."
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
    verb = {1: "beats", -1: "loses to"}.get(side_of(gain))
    words = f"{point.arm} {verb} {rival}" if verb else f"Cannot tell {point.arm} from {rival}"
    words += f": {_change(gain)}."
    words += " That counts no classifier." if point.usd_per_correct_is_lower_bound else ""
    if mix.strong_share and mix.cheap_reward > mix.strong_reward:
        better = score(mix.cheap_reward)
        words += f" But {mix.cheap} alone costs less than that, and scores more: {better}."
    return f"{words} {perfect}"
