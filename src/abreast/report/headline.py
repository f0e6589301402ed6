"""A whole run in one sentence, which opens its page. The answers beneath it give the detail."""

from collections.abc import Iterable

from abreast.analysis.summary import Comparison, Difference, Point, RewardDifference, Summary
from abreast.report.answer import answers, headlines
from abreast.report.numbers import number, score
from abreast.report.quality_answer import per_correct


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
    elif len(routes) == 1:
        [(_, sentence)] = answers(summary)
        return sentence
    else:
        sentence = _overheads(routes)
    if summary.workload == "traces" and _fell_behind(summary, routes):
        sentence += " abreast itself fell behind, so do not rely on this."
    return sentence


def _fell_behind(summary: Summary, routes: list[Comparison]) -> bool:
    rungs = {(c.model, c.concurrency) for c in routes}
    return any(
        found.code == "client_saturated"
        and (not rungs or (found.model, found.concurrency) in rungs)
        for found in summary.findings
    )


def _plain(summary: Summary) -> str:
    points = summary.points
    if len(points) == 1:
        [(_, sentence), *_] = answers(summary)
        return sentence.partition(" abreast itself")[0]
    where = f"over {len(points)} models and loads"
    if summary.workload == "tasks":
        rewards = [p.mean_reward for p in points if p.mean_reward is not None]
        return (
            f"{points[0].arm} has a mean reward of {_span(map(score, sorted(rewards)))}, {where}."
        )
    medians = sorted(p.ttft_ms.p50 for p in points if p.ttft_ms.p50 is not None)
    if not medians:
        return f"No request on {points[0].arm} returned a token."
    return f"{points[0].arm} gives a median first token after {_span(map(number, medians))} ms, {where}."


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
    if not parts:
        why = "" if any(c.ttft_ms.low is not None for c in routes) else ": none has an interval"
        return f"No route can be told from {routes[0].baseline} at the first token{why}."
    clauses = [f"{_share(parts[0][0], total)} {parts[0][1]} to the first token"]
    clauses += [f"{count} {words}" for count, words in parts[1:]]
    if unclear := total - sum(count for count, _ in parts):
        clauses.append(f"{unclear} cannot be told from it")
    queueing = ", net of queueing" * any(c.upstream_saturated for c in routes)
    return f"Against {routes[0].baseline}, {_listed(clauses)}{queueing}."


def _share(count: int, total: int) -> str:
    if count == total:
        return "both routes" if total == 2 else f"all {total} routes"
    return f"{count} of {total} routes"


def _listed(clauses: list[str]) -> str:
    return ", and ".join(filter(None, [", ".join(clauses[:-1]), clauses[-1]]))


def _rewards(summary: Summary, routes: list[Comparison]) -> str:
    subjects = [c for c in routes if c.mix] or routes  # a router is what its fixed arms are for
    if len(subjects) == 1:
        return _one_reward(summary, subjects[0])
    signs = [_sign(c.reward) for c in routes]
    words = {1: "better", -1: "worse", 0: "too close to tell"}
    clauses = [f"{words[sign]} on {signs.count(sign)}" for sign in words if sign in signs]
    return f"Against {routes[0].baseline}, reward is {_listed(clauses)} of {len(routes)} routes."


def _one_reward(summary: Summary, c: Comparison) -> str:
    points: dict[str, Point] = {
        p.arm: p for p in summary.points if (p.model, p.concurrency) == (c.model, c.concurrency)
    }
    verdicts = {1: "answers better than", -1: "answers worse than", 0: "cannot be told from"}
    sentence = f"{c.arm} {verdicts[_sign(c.reward)]} {c.baseline}"
    if c.reward and c.reward.pairs:
        sentence += f" (reward {score(c.reward.arm_mean)} to {score(c.reward.baseline_mean)})"
    arm, baseline = points[c.arm], points[c.baseline]
    if arm.usd_per_correct is not None and baseline.usd_per_correct is not None:
        sentence += f", at {per_correct(arm)} a correct answer against {per_correct(baseline)}"
    return f"{sentence}."
