"""What graded tasks show about a route, in words that claim no more than its intervals do."""

from collections.abc import Iterable, Iterator, Mapping

from abreast.analysis.numbers import Estimated, dollars, percent, score, side_of, span
from abreast.analysis.reward_interval import tasks_for_margin
from abreast.analysis.summary import Comparison, Interval, Mix, Point, RewardDifference
from abreast.report.claims import Claim, sample_to_tell

USEFUL_REWARD = 0.02  # an interval that rules out such a loss is sharp enough
ROLLOUTS = 1000  # costs are shown for so many


def reward_claim(c: Comparison, points: Mapping[str, Point], where: str, name: str) -> Claim:
    """Say how well an arm answers, and for how much. The sentences call it `name`."""
    reward, arm, baseline = c.reward, points[c.arm], points[c.baseline]
    open_grades = [*_open_grades(arm, baseline)]
    if reward is None or reward.low is None or reward.high is None:
        why = f"no task {'was graded' if open_grades else 'completed'} on both"
        return Claim(None, [f"Cannot tell {name} from {c.baseline}: {why}."])
    rest = [*open_grades, *_rare_losses(reward), *_missing(reward, c, arm)]
    rest += [*_tradeoff(c, arm, baseline)] or _price(arm, baseline)
    if c.mix:
        rest += [_mix(arm, c.mix), *_other_models(arm, c.mix, points)]
    if side := side_of(reward):
        how = f"{'better' if side > 0 else 'worse'} than {c.baseline}{where}"
        return Claim(f"answers {how}: {_change(reward)} on {reward.tasks:,} tasks", rest)
    unclear = (
        f"Cannot tell {name} from {c.baseline} in reward{where}: on {reward.tasks:,} tasks it "
        f"loses at most {score(-reward.low)} and gains at most {score(reward.high)} (95% interval)."
    )
    # More tasks would not narrow what open grades add.
    more = _more_tasks(reward, reward.low, reward.high)
    return Claim(None, [unclear, *(() if open_grades else more), *rest])


def in_bulk(usd: float | None) -> float | None:
    """Return the cost of `ROLLOUTS` from that of one."""
    return None if usd is None else usd * ROLLOUTS


def per_point(found: Interval) -> str:
    """Write dollars for a point of reward, or their floor if the reward may not differ at all."""
    is_floor = found.value is None and found.low is not None
    return "≥" * is_floor + dollars(in_bulk(found.low if is_floor else found.value))


def lone_reward_clauses(points: list[Point]) -> Iterator[str]:
    """Describe a route that is compared with none, at its lightest rung."""
    if coverage := (point := points[0]).coverage:
        cost = f", at {per_correct(point)} for a correct answer" if point.usd_per_correct else ""
        yield (
            f"has a mean reward of {score(point.mean_reward)} over "
            f"{coverage.completed:,} of {coverage.expected:,} rollouts{cost}"
        )
        if without := " and ".join(_without_grades(point)):
            yield f"has {without}"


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


def _more_tasks(reward: RewardDifference, low: float, high: float) -> Iterator[str]:
    if needed := sample_to_tell(reward.tasks, reward.delta or 0, low, high):
        yield f"About {needed:,} tasks would tell."
    elif -low > USEFUL_REWARD:
        # As `plan` would say. A few ties do not show that all would tie, and fractions vary less.
        differing = (reward.wins + reward.losses + 1) / (reward.pairs + 2)
        variance = reward.tasks * ((high - low) / 4) ** 2
        needed = tasks_for_margin(USEFUL_REWARD, min(differing, variance))
        if (needed := int(float(f"{needed:.2g}"))) > reward.tasks:
            yield f"If it is as good, about {needed:,} would rule out a loss of {USEFUL_REWARD}."


def _rare_losses(reward: RewardDifference) -> Iterator[str]:
    """Give the end that gates go by, where it would tell another story than the interval."""
    low, cautious = reward.low or 0, reward.cautious_low or 0
    if side_of(reward) >= 0 and cautious < min(0, low - USEFUL_REWARD):
        yield f"Large losses too rare to be seen in so few could cost it {score(-cautious)}."


def _without_grades(point: Point) -> Iterator[str]:
    if (coverage := point.coverage) and coverage.cut:
        yield f"{coverage.cut:,} cut at the output limit"
    if coverage and coverage.ungraded:
        yield f"{coverage.ungraded:,} ungraded"


def _open_grades(*points: Point) -> Iterator[str]:
    each = [f"{words} on {point.arm}" for point in points for words in _without_grades(point)]
    if each:
        yield f"That allows for any grade of the replies that have none: {', '.join(each)}."


def _tradeoff(c: Comparison, arm: Point, baseline: Point) -> Iterator[str]:
    """Say what an arm saves or adds, and what that comes to for a point of reward."""
    if not (trade := c.tradeoff) or trade.saved_share.low is None:
        return
    share, but = trade.saved_share, ""
    if arm.usd_per_correct_is_lower_bound or baseline.usd_per_correct_is_lower_bound:
        but = ", not counting any classifier"
    elif arm.routing and arm.routing.classifier_calls:
        but = ", classifier included"
    but += ", without the calls that only the tap saw" * any(map(has_unseen_calls, (arm, baseline)))
    size = percent(abs(share.value or 0))
    usd = f"{dollars(in_bulk(abs(trade.saved_usd.value or 0)))} on {ROLLOUTS:,} tasks"
    if (trade.saved_usd.low or 0) > 0:
        rate, words = trade.saved_per_point, f"It saves {size} ({usd}){but}"
        if rate.value is not None:
            words += f": {_per_point(rate, 'lost')}"
            if c.mix and c.mix.strong == c.baseline and (line := in_bulk(c.mix.mix_usd_per_point)):
                words += f", where {c.mix.cheap} or a random mix saves {dollars(line)}"
        elif rate.low is not None:
            words += f": at least {dollars(in_bulk(rate.low))} a point, if it loses any"
    elif (trade.saved_usd.high or 0) < 0:
        rate, words = trade.paid_per_point, f"It costs {size} more ({usd}){but}"
        words += f": {_per_point(rate, 'gained')}" if rate.value else ", for no gain that shows"
    elif share.low == share.high == 0:
        words = f"It costs the same{but}"
    else:
        less, more = percent(max(0, share.high or 0)), percent(max(0, -(share.low or 0)))
        words = f"Its cost lies between {less} less and {more} more{but}"
    yield f"{words}."


def _per_point(rate: Interval, verb: str) -> str:
    ends = span([in_bulk(rate.low), in_bulk(rate.high)], dollars)
    return f"{dollars(in_bulk(rate.value))} for each point {verb} ({ends})"


def _missing(reward: RewardDifference, c: Comparison, point: Point) -> Iterator[str]:
    if (coverage := point.coverage) and c.pairs < coverage.expected:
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
    gain = mix.over_mix
    if gain.low is None or gain.high is None:
        why = "the two models cost the same"
        if None in (mix.strong_usd_per_rollout, mix.cheap_usd_per_rollout):
            why = "the two models' costs are not both known"
        elif mix.usd_per_rollout is None:
            why = "its own cost, with its classifier's, is not known"
        return f"{point.arm} cannot be set against a random mix: {why}."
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
    return words
