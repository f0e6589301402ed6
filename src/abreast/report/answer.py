"""The answer in words, which opens every report."""

from collections.abc import Iterator, Mapping

from abreast.analysis.summary import Comparison, Finding, Mix, Point, Summary, points_beside
from abreast.report.numbers import Estimated, count, dollars, number, percent, score

WITHOUT_UPSTREAM = "Without the model server's own time,"
_VERDICT_REASONS = {
    "incomplete": "the run is incomplete",
    "nothing_completed": "a point completed no request",
    "duplicate_records": "some requests are recorded twice",
    "stray_records": "some rollouts were not asked for",
    "too_many_errors": "too many requests failed",
    "gate_failed": "a gate failed",
}


def verdict_line(summary: Summary) -> str:
    """Return the verdict with its reasons, and the class with its stamp."""
    reasons = " and ".join(_VERDICT_REASONS.get(reason, reason) for reason in summary.reasons)
    standing = summary.stamp or ("publishable" if summary.publishable else "not publishable")
    verdict = f"{summary.verdict.upper()}{f' ({reasons})' if reasons else ''}"
    return f"{verdict}. Class {summary.run_class}: {standing}."


def headlines(summary: Summary) -> list[Comparison]:
    """Return each route's comparison at its lightest rung without queueing."""
    routes: dict[tuple[str, str], list[Comparison]] = {}
    for comparison in summary.comparisons:
        routes.setdefault((comparison.model, comparison.arm), []).append(comparison)
    return [
        min(rungs, key=lambda c: (not c.pairs, c.upstream_saturated, c.concurrency))
        for rungs in routes.values()
    ]


def answers(summary: Summary) -> Iterator[tuple[str, str]]:
    """Yield a model and a sentence for each route, from its headline rung."""
    routes = headlines(summary)
    for c in routes:
        rung = f"at concurrency {c.concurrency}, " * (len(summary.comparisons) > len(routes))
        if c.reward:
            points = points_beside(c, summary.points)
            arm = points[c.arm]
            yield c.model, rung + _reward(c, arm) + _price(arm, points[c.baseline])
            if c.mix:
                yield c.model, rung + _mix(arm, c.mix) + _other_models(arm, c.mix, points)
        else:
            claims = [overhead_claim(c) + _qualified(c), hop_claim(c), *warnings(summary, c)]
            yield c.model, rung + " ".join(filter(None, claims))
    for point in () if summary.comparisons else summary.points:
        caveats = () if point.coverage else warnings(summary, point)
        yield point.model, " ".join([lone_result(point), *caveats])


def findings_on(summary: Summary, point: Point) -> list[Finding]:
    """Return the findings on a point, and those on all rungs of its route."""
    places = (point.model, point.arm, point.concurrency), (point.model, point.arm, None)
    return [f for f in summary.findings if (f.model, f.arm, f.concurrency) in places]


def warnings(summary: Summary, subject: Point | Comparison) -> Iterator[str]:
    """Yield a sentence for each finding that would make a figure of latency mislead."""
    rung = subject.model, subject.concurrency
    here = {(f.code, f.arm) for f in summary.findings if (f.model, f.concurrency) == rung}
    if ("unstreamed", subject.arm) in here:
        yield (
            f"Only one of {subject.arm} and the baseline streams, so their difference holds the "
            "time to generate a reply, and is not the hop's cost."
        )
    arms = subject.arm, getattr(subject, "baseline", None)
    if any(("client_saturated", arm) in here for arm in arms):
        yield "abreast itself fell behind, so do not rely on this."


def side_of(found: Estimated | None) -> int:
    """Return on which side of 0 an interval lies, and 0 if there is none or it holds 0."""
    if found is None or found.low is None or found.high is None:
        return 0
    return (found.low > 0) - (found.high < 0)


def overhead_claim(comparison: Comparison) -> str:
    """Say what an arm adds to the first token, as far as its interval bears that out."""
    arm, baseline, ttft = comparison.arm, comparison.baseline, comparison.ttft_ms
    if ttft.delta is None:
        return f"cannot tell what {arm} costs: no request gave a token on both it and {baseline}"
    size = number(abs(ttft.delta))
    if ttft.low is None or ttft.high is None:
        how = f"{size} ms {'slower' if ttft.delta >= 0 else 'faster'} than {baseline}"
        return f"{arm} was {how} to the first token, but one round gives no interval"
    if ttft.low > 0:
        return f"{arm} adds {size} ms to the first token {_interval(ttft.low, ttft.high)}"
    if ttft.high < 0:
        return f"{arm} saves {size} ms to the first token {_interval(-ttft.high, -ttft.low)}"
    change = f"{number(ttft.delta, signed=True)} ms {_interval(ttft.low, ttft.high)}"
    return f"cannot tell {arm} from {baseline} at the first token: {change}"


def is_hop_partial(comparison: Comparison) -> bool:
    """Tell whether only some of the pairs report the model server's own time."""
    return comparison.hop_ttft_ms is not None and comparison.hop_ttft_ms.pairs < comparison.pairs


def hop_claim(comparison: Comparison) -> str | None:
    """Give the same difference without the model server's own time, if that is known."""
    hop = comparison.hop_ttft_ms
    if hop is None or hop.delta is None:
        return None
    words = f"{WITHOUT_UPSTREAM} the difference is {number(hop.delta, signed=True)} ms"
    if hop.low is not None and hop.high is not None:
        words += f" {_interval(hop.low, hop.high)}"
    if is_hop_partial(comparison):
        words += f", over the {count(hop.pairs)} pairs that report that time"
    if comparison.upstream_saturated:
        words += ", with the wait in its queue still inside"
    return f"{words}."


def _qualified(comparison: Comparison) -> str:
    """Return the end of the claim's sentence."""
    words = ""
    if not comparison.counterbalanced:
        words += "; the arms ran one after another, not counterbalanced, so drift is inside this"
    if comparison.upstream_saturated:
        words += "; this is the net effect under queueing, not the hop's cost"
    if comparison.failed_pairs:
        words += f"; {count(comparison.failed_pairs)} failed or empty pairs are left out"
    return "." if comparison.ttft_ms.delta is None else f"{words}."


def _interval(low: float, high: float) -> str:
    return f"(95% interval {number(low)} to {number(high)})"


def lone_result(point: Point) -> str:
    """Return the result of an arm that is compared with none."""
    where = f"{point.arm} at concurrency {point.concurrency}"
    if coverage := point.coverage:
        cost = f", at {per_correct(point)} for a correct answer" if point.usd_per_correct else ""
        return (
            f"{where} has a mean reward of {score(point.mean_reward)} over "
            f"{coverage.completed:,} of {coverage.expected:,} rollouts{cost}."
        )
    if point.ttft_ms.p50 is None:
        return f"no request on {where} returned a token."
    speed = point.output_tokens_per_s
    rate = "" if speed is None else f" and {number(speed)} output tokens/s"
    return f"{where} gives a median first token after {number(point.ttft_ms.p50)} ms{rate}."


def per_correct(point: Point) -> str:
    """Write the cost of a correct answer, marked where it is a bound."""
    return marked_cost(point.usd_per_correct, point)


def marked_cost(usd: float | None, point: Point) -> str:
    """Write an amount that rests on a point's whole cost, marked where that is a bound."""
    marks = {(True, False): "≥", (False, True): "≤", (True, True): "~"}
    mark = marks.get((point.usd_per_correct_is_lower_bound, point.cost_is_upper_bound), "")
    return (mark if usd is not None else "") + dollars(usd)


def _reward(c: Comparison, point: Point) -> str:
    arm, baseline, reward, coverage = c.arm, c.baseline, c.reward, point.coverage
    if reward is None or reward.low is None:
        return f"cannot tell {arm} from {baseline}: no task completed on both."
    size = f"{_change(reward)} on {reward.tasks:,} tasks"
    if side := side_of(reward):
        words = f"{arm} answers {'better' if side > 0 else 'worse'} than {baseline}: {size}."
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


def _change(estimate: Estimated) -> str:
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
    verb = {1: "beats", -1: "loses to"}.get(side_of(gain))
    words = f"{point.arm} {verb} {rival}" if verb else f"cannot tell {point.arm} from {rival}"
    words += f": {_change(gain)}."
    words += " That counts no classifier." if point.usd_per_correct_is_lower_bound else ""
    if mix.strong_share and mix.cheap_reward > mix.strong_reward:
        better = score(mix.cheap_reward)
        words += f" But {mix.cheap} alone costs less than that, and scores more: {better}."
    return f"{words} {perfect}"
