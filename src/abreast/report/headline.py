"""A whole run in one sentence, which opens its page. The answers beneath it give the detail."""

from collections.abc import Iterable, Iterator

from abreast.analysis.summary import (
    Comparison,
    Difference,
    Point,
    RewardDifference,
    Summary,
    points_beside,
)
from abreast.report.answer import (
    WITHOUT_UPSTREAM,
    headlines,
    hop_claim,
    overhead_claim,
    plain_benchmark,
    warnings,
)
from abreast.report.numbers import number, score
from abreast.report.quality_answer import per_correct, plain_score


def headline(summary: Summary) -> str:
    """Return the sentence. It claims no more than the intervals, and an invalid run nothing."""
    if summary.verdict == "invalid":
        if not any(point.requests > point.failed for point in summary.points):
            return "No request succeeded, so this run measures nothing."
        return "This run is invalid, so its figures are no result."
    routes = headlines(summary)
    if not routes:
        sentence = _plain(summary)
    elif summary.workload == "tasks":
        sentence = _rewards(summary, routes)
    elif len(routes) > 1:
        sentence = _overheads(routes)
    elif len(summary.comparisons) > 1:
        sentence = f"At concurrency {routes[0].concurrency}, {overhead_claim(routes[0])}."
    else:
        sentence = f"{overhead_claim(routes[0])}."
    hop = _hops(routes) if summary.workload == "traces" else None
    return capitalised(sentence, summary) + (f" {hop}" if hop else "")


def capitalised(sentence: str, summary: Summary) -> str:
    """Begin a sentence with a capital, unless an arm's name opens it."""
    is_name = any(sentence.startswith(f"{point.arm} ") for point in summary.points)
    return sentence if is_name else sentence[0].upper() + sentence[1:]


def caveats(summary: Summary) -> Iterator[str]:
    """Yield what a reader of the headline alone would get wrong."""
    if summary.verdict == "invalid":
        return
    routes = _subjects(headlines(summary))
    if lost := sum(_lost_pairs(summary, c) for c in routes):
        yield f"That leaves out {lost:,} failed or missing {'pairs' if lost > 1 else 'pair'}."
    if summary.workload == "tasks":
        return
    if not all(c.counterbalanced for c in routes):
        yield "Not counterbalanced: the arms ran one after another, so drift is inside this."
    if any(c.upstream_saturated for c in routes):
        yield "The upstream was saturated: this is the net effect, not the hop's cost."
    subjects: list[Comparison | Point] = [*(routes or summary.points)]
    yield from dict.fromkeys(words for each in subjects for words in warnings(summary, each))


def _lost_pairs(summary: Summary, c: Comparison) -> int:
    coverage = points_beside(c, summary.points)[c.arm].coverage
    return coverage.expected - c.reward.pairs if coverage and c.reward else c.failed_pairs


def _subjects(routes: list[Comparison]) -> list[Comparison]:
    """A lone router is what its fixed arms are there for."""
    routers = [c for c in routes if c.mix]
    return routers if len(routers) == 1 else routes


def _plain(summary: Summary) -> str:
    points = summary.points
    if len(points) == 1:
        [only] = points
        return plain_score(only, only.coverage) if only.coverage else plain_benchmark(only)
    arm, where = points[0].arm, f"over {len(points)} models and loads"
    if summary.workload == "tasks":
        rewards = sorted(p.mean_reward for p in points if p.mean_reward is not None)
        return f"{arm} has a mean reward of {_span(map(score, rewards))}, {where}."
    medians = sorted(p.ttft_ms.p50 for p in points if p.ttft_ms.p50 is not None)
    if not medians:
        return f"No request on {arm} returned a token."
    return f"{arm} gives a median first token after {_span(map(number, medians))} ms, {where}."


def _span(ascending: Iterable[str]) -> str:
    written = list(ascending) or ["unknown"]
    return " to ".join(dict.fromkeys((written[0], written[-1])))


def _sign(found: Difference | RewardDifference | None) -> int:
    """Return on which side of 0 an interval lies, and 0 if there is none or it holds 0."""
    if found is None or found.low is None or found.high is None:
        return 0
    return (found.low > 0) - (found.high < 0)


def _overheads(routes: list[Comparison]) -> str:
    parts, total = [], len(routes)
    for sign, verb in ((1, "add"), (-1, "save")):
        if sizes := sorted(abs(c.ttft_ms.delta or 0) for c in routes if _sign(c.ttft_ms) == sign):
            verb += "s" * (len(sizes) == 1)
            parts.append((len(sizes), f"{verb} {_span(map(number, sizes))} ms"))
    deltas = sorted(c.ttft_ms.delta for c in routes if c.ttft_ms.delta is not None)
    if deltas and all(c.ttft_ms.low is None for c in routes):
        span = _span(number(delta, signed=True) for delta in deltas)
        return (
            f"Against {routes[0].baseline}, the first token moved by {span} ms, with no interval."
        )
    if not parts:
        return f"No route can be told from {routes[0].baseline} at the first token."
    clauses = [f"{_share(parts[0][0], total)} {parts[0][1]} to the first token"]
    clauses += [f"{count} {words}" for count, words in parts[1:]]
    if unclear := total - sum(count for count, _ in parts):
        clauses.append(f"{unclear} cannot be told from it")
    return f"Against {routes[0].baseline}, {_listed(clauses)}."


def _hops(routes: list[Comparison]) -> str | None:
    """Sum several routes up only if all are shown to add something, with nothing to qualify."""
    if len(routes) == 1:
        return hop_claim(routes[0])
    hops = [
        hop
        for c in routes
        if (hop := c.hop_ttft_ms) and _sign(hop) == 1
        if hop.pairs == c.pairs and not c.upstream_saturated
    ]
    if not hops or len(hops) < len(routes):
        return None
    span = _span(map(number, sorted(hop.delta or 0 for hop in hops)))
    return f"{WITHOUT_UPSTREAM} {_share(len(hops), len(routes))} add {span} ms."


def _share(count: int, total: int) -> str:
    if count == total:
        return "both routes" if total == 2 else f"all {total} routes"
    return f"{count} of {total} routes"


def _listed(clauses: list[str]) -> str:
    return ", and ".join(filter(None, [", ".join(clauses[:-1]), clauses[-1]]))


def _rewards(summary: Summary, routes: list[Comparison]) -> str:
    if len(subjects := _subjects(routes)) == 1:
        return _one_reward(summary, subjects[0])
    signs = [_sign(c.reward) for c in routes]
    words = {1: "better", -1: "worse", 0: "not shown to differ"}
    clauses = [f"{words[sign]} on {signs.count(sign)}" for sign in words if sign in signs]
    return f"Against {routes[0].baseline}, reward is {_listed(clauses)} of {len(routes)} routes."


def _one_reward(summary: Summary, c: Comparison) -> str:
    points = points_beside(c, summary.points)
    verdicts = {1: "answers better than", -1: "answers worse than", 0: "cannot be told from"}
    sentence = f"{c.arm} {verdicts[_sign(c.reward)]} {c.baseline}"
    if c.reward and c.reward.pairs:
        sentence += f" (reward {score(c.reward.arm_mean)} vs {score(c.reward.baseline_mean)})"
    arm, baseline = points[c.arm], points[c.baseline]
    if arm.usd_per_correct is not None and baseline.usd_per_correct is not None:
        sentence += f"; a correct answer costs {per_correct(arm)} vs {per_correct(baseline)}"
    return f"{sentence}."
