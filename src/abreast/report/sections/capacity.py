"""A search for capacity: one number for each route, what gave way, and the loads tried."""

from collections.abc import Iterator

from abreast.analysis.numbers import UNKNOWN, count, number
from abreast.analysis.summary import Capacity, Cause, Summary, Trial
from abreast.analysis.table import key_of
from abreast.report import document as doc
from abreast.report.chart import Axis, Chart, Dot, Series
from abreast.report.document import Document
from abreast.report.sections.grouping import MOST_MODELS, drawable, looks_of, models_of
from abreast.report.sections.sample import sample_line
from abreast.report.verdict import verdict_line

_MOST_IN_A_SENTENCE = 4
_LIKE_ITS_SESSIONS = 1.25
_LIMITS: dict[Cause, str] = {
    "gateway": "the gateway",
    "upstream": "the upstream",
    "route": "the route",
    "rate_limit": "a rate limit",
    "in_flight_limit": "abreast's in-flight limit",
    "budget": "the budget",
    "context": "the context size",
    "abreast": "abreast itself",
    "tap": "abreast's tap",
    "simulator": "abreast's simulator",
}
_RESULTS = {
    True: doc.Mark("pass", "held"),
    False: doc.Mark("fail", "failed"),
    None: doc.Mark("not tested", "unknown"),
}
_CLOSE = {True: doc.Mark("pass", "held, narrowly"), False: doc.Mark("fail", "failed, narrowly")}


def capacity_opening(summary: Summary, rows: int | None = None, reasons: int = 10**6) -> Document:
    """Return the first so many `rows` of the table, and of the `reasons` for each number."""
    found, several = summary.capacity, len(models_of(summary)) > 1
    verdict = doc.Paragraph(verdict_line(summary), "good" if summary.verdict == "pass" else "bad")
    why = [(f"{c.model}, " * several + c.arm, _reason(c, summary)) for c in found[:reasons]]
    return [
        doc.Heading(summary.name, level=1),
        doc.Paragraph(_answer(summary), "strong"),
        _table(summary, found[:rows]),
        doc.Paragraph(_legend(summary), "quiet"),
        doc.Charts(drawable(_charts(summary))),
        *([doc.Items(why)] if why else []),
        verdict,
        doc.Paragraph(sample_line(summary), "quiet"),
    ]


def capacity_words(found: Capacity, summary: Summary) -> str:
    """Return one route's result in a form that can be quoted alone."""
    return f"{found.arm} {_carries(found)}. {_reason(found, summary)}"


def _carries(found: Capacity) -> str:
    if found.concurrency is None:
        plain = {None: "has no known capacity", 1: "fails even with one session"}
        return plain.get(found.failed_at, f"carries {_sessions(found)} sessions at once")
    words = f"carries {_sessions(found)} session{'s' * (found.concurrency > 1)} at once"
    return words + _range(found)


def _range(found: Capacity) -> str:
    """Say what else the number may be, where a load beside it was a close call."""
    low, high = found.low, found.high
    is_sure_above = found.failed_at is None or high == found.failed_at - 1
    if found.concurrency is None or (low == found.concurrency and is_sure_above):
        return ""
    if high is None:
        return f" ({low:,} or more)" if low else " (a close call)"
    return f" ({low:,} to {high:,})" if low else f" ({high:,} at most)"


def _sessions(found: Capacity) -> str:
    if found.concurrency is None:
        return {None: "unknown", 1: "none"}.get(found.failed_at, f"under {count(found.failed_at)}")
    if found.at_least:
        return f"at least {found.concurrency:,}"
    return f"{'about ' * (not found.confirmed)}{found.concurrency:,}"


def _answer(summary: Summary) -> str:
    if "incomplete" in summary.reasons:
        return "The search did not finish. These are the loads that held so far."
    first, *others = routes = summary.capacity
    if not others:
        return f"{first.arm} {_carries(first)}."
    if len(routes) > _MOST_IN_A_SENTENCE or len(models_of(summary)) > 1:
        return "The most sessions at once that each route carries:"
    return f"Sessions at once: {', '.join(f'{c.arm} {_sessions(c)}{_range(c)}' for c in routes)}."


def _table(summary: Summary, rows: list[Capacity]) -> doc.Table:
    """Give each route's number, and how it fared at that load."""
    points, several = {key_of(p): p for p in summary.points}, len(models_of(summary)) > 1
    has_agents = any(found.agents for found in summary.capacity)
    columns = ["arm", "sessions", *["real agents"] * has_agents, "p90 TTFT ms", "tokens/s each"]
    table = doc.Table([*columns, "limited by"])
    for found in rows:
        point = points.get(key_of(found))
        table.add(
            found.model * several,
            found.arm,
            _sessions(found) + _range(found),
            *[_agents(found)] * has_agents,
            number(point.ttft_ms.p90 if point else None),
            number(point.output_tokens_per_s_per_user if point else None),
            _LIMITS[found.gave_way] if found.gave_way else UNKNOWN,
        )
    return table


def _agents(found: Capacity) -> str:
    """Agents that pause come in bursts, which queue where as much work in a steady flow did not."""
    if found.agents is None:
        return UNKNOWN
    is_steadier = found.agents > _LIKE_ITS_SESSIONS * (found.concurrency or 0)
    return f"{'up to ' * (is_steadier and not found.at_least)}{found.agents:,.0f}"


def _legend(summary: Summary) -> str:
    names = [*dict.fromkeys(name for found in summary.capacity for name in found.gates)]
    gates = []
    for name in names:
        arms = [found.arm for found in summary.capacity if name in found.gates]
        gates.append(name + f" ({', '.join(dict.fromkeys(arms))})" * (arms != _arms(summary)))
    gates += dict.fromkeys(g.name for g in summary.gates if g.name.startswith("error_rate <="))
    words = f"Gates: {'; '.join(dict.fromkeys(gates))}."
    if any(found.agents for found in summary.capacity):
        words += (
            " Real agents: how many, with their pauses, send as much on average."
            " They come in bursts, so leave room."
        )
    if any(map(_range, summary.capacity)):
        words += " In brackets: what chance leaves open. Longer looks narrow it."
    return words


def _arms(summary: Summary) -> list[str]:
    return [found.arm for found in summary.capacity]


def _reason(found: Capacity, summary: Summary) -> str:
    """Say which gate failed where, and the evidence on what gave way."""
    why = found.why.replace("`", "")
    if found.failed_gates:
        gate = found.failed_gates[0]
        words = f"At {gate.concurrency:,}, “{gate.name}” fails: {gate.message}. {why}"
        words += "" if found.failed_at else " So that is not the route's limit."
    elif why:
        words = why
    elif found.trials and found.trials[-1].held is None:
        words = "No gate failed."
    elif "incomplete" in summary.reasons and not found.confirmed:
        words = "No gate had failed when the search stopped."
    else:
        words = "No gate failed up to the top of the range. Raise that to find the limit."
    most = found.concurrency or 0
    unknown = [
        f"{t.concurrency:,}" for t in found.trials if t.held is None and t.concurrency > most
    ]
    if unknown:
        words += f" At {', '.join(unknown)} a figure is unknown or the load was thin: play longer."
    return words


def _charts(summary: Summary) -> Iterator[Chart]:
    """Plot each model's gated latency against the load, with the bound and each capacity."""
    looks, groups = looks_of(summary), dict[tuple[str, str], list[Capacity]]()
    for found in summary.capacity:
        if found.model in models_of(summary)[:MOST_MODELS]:
            groups.setdefault((found.model, found.metric), []).append(found)
    for (model, metric), routes in groups.items():
        series = [Series(found.arm, [*_dots(found)], looks[found.arm]) for found in routes]
        if not (loads := [dot.x for each in series for dot in each.dots]):
            continue
        for bound in dict.fromkeys(found.bound for found in routes if found.bound is not None):
            ends = [Dot(min(loads), bound), Dot(max(loads), bound)]
            series.append(Series(f"bound {number(bound)}", ends, 0, is_guide=True))
        caption = "A hollow mark is a load that failed. A ring and a number mark each capacity."
        if any(t.value is None for found in routes for t in found.trials):
            caption += " Loads whose figure is unknown, or unbounded by failures, are not drawn."
        x = Axis("sessions at once", doubling=True)
        y = Axis(f"{metric}, ms", may_be_log=True)
        yield Chart("Latency against load", x, y, series, caption, model)


def _dots(found: Capacity) -> Iterator[Dot]:
    for trial in found.trials:
        if trial.value is not None:
            is_answer = trial.concurrency == found.concurrency
            label = _sessions(found).replace("at least ", "≥") * is_answer
            at = trial.concurrency, trial.value
            yield Dot(*at, hollow=not trial.held, label=label, ringed=is_answer)


def trials_section(summary: Summary) -> Document:
    """List every load that was tried."""
    table = doc.Table(["arm", "figure", "sessions", "ms", "looks", "result"], labels=2)
    for found in summary.capacity:
        for trial in found.trials:
            table.add(found.model, found.arm, found.metric, *_cells(trial))
    return doc.section("The search", table, "A load is judged on all its looks together.")


def _cells(trial: Trial) -> tuple[str, ...]:
    result = _RESULTS[trial.held] if trial.is_clear or trial.held is None else _CLOSE[trial.held]
    return count(trial.concurrency), number(trial.value), count(trial.looks), result
