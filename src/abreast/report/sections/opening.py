"""How a run's report opens: a sentence for the whole run, the verdict, and each route's answer."""

from collections.abc import Iterator

from abreast.analysis.summary import Comparison, Point, Summary, points_beside
from abreast.report import answer
from abreast.report import document as doc
from abreast.report.chart import AnyChart
from abreast.report.document import Document
from abreast.report.numbers import number, score, span
from abreast.report.sections.grouping import MOST_MODELS, models_of
from abreast.report.sections.tools import submission_line

_LONGEST_OPEN_LIST = 8


def opening(summary: Summary, leading: list[AnyChart]) -> Document:
    """Return the title and the answer. The page leads with one sentence and a chart or two."""
    said = list(answer.answers(summary))
    tone: doc.Tone = "good" if summary.verdict == "pass" else "bad"
    verdict = [doc.Paragraph(answer.verdict_line(summary), tone)]
    if submission := submission_line(summary):
        verdict.append(doc.Paragraph(submission))
    text: Document = [doc.Items(said), *verdict]
    page: Document = [doc.Paragraph(headline(summary), "strong")]
    page += [*(doc.Paragraph(doc.Mark("warning", caveat)) for caveat in caveats(summary)), *verdict]
    if codes := sorted({finding.code for finding in summary.findings}):
        page.append(doc.Paragraph(doc.Mark("warning", f"Findings: {', '.join(codes)}")))
    if summary.description:
        text.insert(0, doc.Paragraph(summary.description))
        page.append(doc.Paragraph(summary.description, "quiet"))
    page.append(doc.Charts(leading))
    models = len(models_of(summary))
    # Of one replayed route, the headline and its caveats have said it all.
    if len(said) != 1 or summary.workload != "traces" or summary.verdict == "invalid":
        items = doc.Items([(name * (models > 1), _capitalised(s, summary)) for name, s in said])
        has_room = len(leading) < 2 and len(said) <= _LONGEST_OPEN_LIST
        page.append(items if has_room else doc.Details("Each answer in words", [items]))
    if models > MOST_MODELS:
        words = f"The first {MOST_MODELS} of {models} models have charts. The tables hold them all."
        page.append(doc.Paragraph(words, "quiet"))
    return [doc.Heading(summary.name, level=1), doc.OnPage(page, otherwise=text)]


def headline(summary: Summary) -> str:
    """Sum a run up in a sentence that claims no more than the intervals do."""
    if summary.verdict == "invalid":
        if not any(point.requests > point.failed for point in summary.points):
            return "No request succeeded, so this run measures nothing."
        return "This run is invalid, so its figures are no result."
    routes = answer.headlines(summary)
    if not routes:
        sentence = _plain(summary)
    elif summary.workload == "tasks":
        sentence = _rewards(summary, routes)
    elif len(routes) > 1:
        sentence = _overheads(routes)
    elif len(summary.comparisons) > 1:
        sentence = f"At concurrency {routes[0].concurrency}, {answer.overhead_claim(routes[0])}."
    else:
        sentence = f"{answer.overhead_claim(routes[0])}."
    hop = routes and summary.workload == "traces" and _hops(routes)
    return _capitalised(sentence, summary) + (f" {hop}" if hop else "")


def _capitalised(sentence: str, summary: Summary) -> str:
    """Begin a sentence with a capital, unless an arm's name opens it."""
    is_name = any(sentence.startswith(f"{point.arm} ") for point in summary.points)
    return sentence if is_name else sentence[0].upper() + sentence[1:]


def caveats(summary: Summary) -> Iterator[str]:
    """Yield what a reader of the headline alone would get wrong."""
    if summary.verdict == "invalid":
        return
    routes = _subjects(answer.headlines(summary))
    if lost := sum(_lost_pairs(summary, c) for c in routes):
        yield f"That leaves out {lost:,} failed or missing {'pairs' if lost > 1 else 'pair'}."
    if summary.workload == "tasks":
        return
    if not all(c.counterbalanced for c in routes):
        yield "Not counterbalanced: the arms ran one after another, so drift is inside this."
    if any(c.upstream_saturated for c in routes):
        yield "The upstream was saturated: this is the net effect, not the hop's cost."
    subjects: list[Comparison | Point] = [*(routes or summary.points)]
    yield from dict.fromkeys(words for each in subjects for words in answer.warnings(summary, each))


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
        return answer.lone_result(points[0])
    arm, where = points[0].arm, f"over {len(points)} models and loads"
    if summary.workload == "tasks":
        rewards = sorted(p.mean_reward for p in points if p.mean_reward is not None)
        reward = span(rewards, score) if rewards else "unknown"
        return f"{arm} has a mean reward of {reward}, {where}."
    medians = sorted(p.ttft_ms.p50 for p in points if p.ttft_ms.p50 is not None)
    if not medians:
        return f"No request on {arm} returned a token."
    return f"{arm} gives a median first token after {span(medians, number)} ms, {where}."


def _overheads(routes: list[Comparison]) -> str:
    parts, total, ttfts = [], len(routes), [c.ttft_ms for c in routes]
    for sign, verb in ((1, "add"), (-1, "save")):
        if sizes := sorted(abs(ttft.delta or 0) for ttft in ttfts if answer.side_of(ttft) == sign):
            verb += "s" * (len(sizes) == 1)
            parts.append((len(sizes), f"{verb} {span(sizes, number)} ms"))
    deltas = sorted(ttft.delta for ttft in ttfts if ttft.delta is not None)
    if deltas and all(ttft.low is None for ttft in ttfts):
        ms = span(deltas, lambda delta: number(delta, signed=True))
        return f"Against {routes[0].baseline}, the first token moved by {ms} ms, with no interval."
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
        return answer.hop_claim(routes[0])
    for c in routes:
        if answer.side_of(c.hop_ttft_ms) < 1 or answer.is_hop_partial(c) or c.upstream_saturated:
            return None
    sizes = sorted(c.hop_ttft_ms.delta or 0 for c in routes if c.hop_ttft_ms)
    every = _share(len(routes), len(routes))
    return f"{answer.WITHOUT_UPSTREAM} {every} add {span(sizes, number)} ms."


def _share(count: int, total: int) -> str:
    if count == total:
        return "both routes" if total == 2 else f"all {total} routes"
    return f"{count} of {total} routes"


def _listed(clauses: list[str]) -> str:
    return ", and ".join(filter(None, [", ".join(clauses[:-1]), clauses[-1]]))


def _rewards(summary: Summary, routes: list[Comparison]) -> str:
    if len(subjects := _subjects(routes)) == 1:
        return _one_reward(summary, subjects[0])
    signs = [answer.side_of(c.reward) for c in routes]
    words = {1: "better", -1: "worse", 0: "not shown to differ"}
    clauses = [f"{words[sign]} on {signs.count(sign)}" for sign in words if sign in signs]
    return f"Against {routes[0].baseline}, reward is {_listed(clauses)} of {len(routes)} routes."


def _one_reward(summary: Summary, c: Comparison) -> str:
    points = points_beside(c, summary.points)
    verdicts = {1: "answers better than", -1: "answers worse than", 0: "cannot be told from"}
    sentence = f"{c.arm} {verdicts[answer.side_of(c.reward)]} {c.baseline}"
    if c.reward and c.reward.pairs:
        sentence += f" (reward {score(c.reward.arm_mean)} vs {score(c.reward.baseline_mean)})"
    both = points[c.arm], points[c.baseline]
    if all(point.usd_per_correct is not None for point in both):
        sentence += "; a correct answer costs " + " vs ".join(map(answer.per_correct, both))
    return f"{sentence}."
