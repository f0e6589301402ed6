"""Dollars a month and waiting a session, and what they rest on."""

import math
from collections.abc import Iterator

from abreast.analysis.numbers import UNKNOWN, count, number, percent, side_of, span
from abreast.analysis.summary import Comparison, Estimate, Interval, Month, Point, Summary
from abreast.analysis.table import key_of
from abreast.report.document import Document, Table, section
from abreast.report.sections.grouping import load_column, models_of, row_of
from abreast.workload.traces.month import FEWEST_DAYS

_NOTABLE_EXPIRY = 0.01  # of the baseline's bill
_UNKNOWN_BECAUSE = {
    "made_up_prices": "the price is made up. Give --price, or your own --upstream",
    "unlike_sessions": "the requests that were played are unlike whole sessions",
    "shrunk_too_far": "the prompts are scaled too small for the cache. Lower the scale",
    "no_cost": "a price, or the replies' usage or cache reads, are missing",
}


def month_of(summary: Summary, model: str) -> Month | None:
    """Return a model's month, if its traffic has one."""
    return next((month for month in summary.months if month.model == model), None)


def monthly(usd: Estimate | Interval) -> str:
    """Write a difference as `+$1,840 [1,610, 2,070]`, or a bill without the sign."""
    value = usd.delta if isinstance(usd, Estimate) else usd.value
    if value is None:
        return UNKNOWN
    size = max(abs(each or 0) for each in (value, usd.low, usd.high))
    decimals = 0 if size >= 100 or not size else min(9, max(2, 2 - math.floor(math.log10(size))))
    amount = f"{abs(value):,.{decimals}f}" if value else "0"
    sign = "-" if round(value, decimals) < 0 else "+" * isinstance(usd, Estimate)
    ends = "" if usd.low is None else f" [{usd.low:z,.{decimals}f}, {usd.high:z,.{decimals}f}]"
    return f"{sign}${amount}{ends}"


def a_month(usd: Estimate | Interval) -> str:
    """Write the same as `+$1,840 a month [1,610, 2,070]`."""
    amount, gap, ends = monthly(usd).partition(" ")
    return f"{amount} a month{gap}{ends}"


def month_claim(summary: Summary, c: Comparison) -> Iterator[str]:
    """Say what an arm adds to a month's bill and to a session's waiting."""
    if (month := month_of(summary, c.model)) is None:
        return
    parts = []
    if c.usd_per_month.delta is not None:
        parts.append(a_month(c.usd_per_month))
    elif not month.unknown:
        parts.append("an unknown cost a month")
    if c.per_session and has_real_waits(month) and (wait := c.per_session.wait_s).delta is not None:
        ends = "" if wait.low is None else f" [{number(wait.low)}, {number(wait.high)}]"
        if wait.delta < 0 and side_of(wait):
            ends = f" [{number(-(wait.high or 0))}, {number(-(wait.low or 0))}]"
            parts.append(f"{number(-wait.delta)} s less waiting a session{ends}")
        else:
            parts.append(f"{number(wait.delta)} s more waiting a session{ends}")
    if parts:
        yield f"Through {c.arm}: {', and '.join(parts)}."


def lone_month_claim(point: Point) -> Iterator[str]:
    """Say what a route that is compared with none costs a month."""
    if point.usd_per_month is not None:
        yield f"It costs {a_month(point.intervals.usd_per_month)}."


def has_real_waits(month: Month) -> bool:
    """Tell whether a session's waiting is a real session's. Times do not scale as tokens do."""
    return month.scale == 1 and not month.is_distilled


def month_lines(summary: Summary) -> Iterator[str]:
    """Say once what the months rest on, naming the model where that differs."""
    told = {month.model: month_basis(summary, month.model) for month in summary.months}
    for words in dict.fromkeys(told.values()):
        models = [model for model in told if told[model] == words]
        yield words if models == models_of(summary) else f"{', '.join(models)}: {words}"


def month_basis(summary: Summary, model: str) -> str:
    """Say what a model's dollars a month rest on, or why it has none."""
    month = month_of(summary, model)
    return " ".join(_basis(month, summary)) if month else ""


def _basis(month: Month, summary: Summary) -> Iterator[str]:
    if month.unknown == "short_span":
        yield f"{short_span(month.logged_days)}, or `sessions_per_month` in a recipe."
        return
    if month.unknown:
        yield f"No dollars a month: {_UNKNOWN_BECAUSE[month.unknown]}."
        return
    words = month_words(month.sessions or 0, month.logged_days)
    if month.left_out_sessions:
        words += (
            f", without the {_sessions(month.left_out_sessions)} that are over the context limit "
            f"and hold {percent(month.left_out_input_share)} of the input"
        )
    yield f"{words}."
    is_simulated = summary.league and summary.league.simulated
    if summary.receipt and summary.receipt.dataset.startswith("builtin:"):
        yield "They are made-up ones: yours may cost far more or less."
    elif not is_simulated:
        yield "All their calls are priced as the replayed model's, whichever they went to."
    if month.is_distilled:
        yield "These traces are distilled, so real sessions cost many times as much."
    elif month.scale > 1:
        yield "Dollars are scaled back to full length; waiting cannot be."
    baseline = next(point for point in summary.points if point.model == month.model)
    if is_simulated:
        prices = "your models' average list price" if month.price_basis else "the price given"
        yield (
            f"Dollars are simulated tokens at {prices}, and no bill of yours: the simulator caches "
            "without markers, so only the checks show a gateway that drops them."
        )
    elif summary.comparisons:
        yield f"{baseline.arm} costs {a_month(baseline.intervals.usd_per_month)}."
    if (hidden := month.hidden_expiry_usd or 0) > _NOTABLE_EXPIRY * (baseline.usd_per_month or 0):
        yield (
            "Pauses were shortened, which flatters the cache: if it lasts 5 minutes, they add "
            f"{a_month(Interval(value=hidden))}, and losing it costs that much less."
        )


def short_span(logged_days: list[float]) -> str:
    """Say why logs cannot stand for a month and what to do, without a full stop."""
    shortest, longest = logged_days
    length = f"{shortest:g} days" if shortest >= 1 else "under a day"
    whose = "the logs" if shortest == longest else "some traces' logs"
    fix = "Import the longer logs alone, or give" if longest >= FEWEST_DAYS else "Give"
    return (
        f"No dollars a month: {whose} cover {length}, and it takes {FEWEST_DAYS} days to stand "
        f"for a month. {fix} --sessions-per-month"
    )


def month_words(sessions: float, logged_days: list[float]) -> str:
    """Say what a month is, without a full stop."""
    words = f"A month is {_sessions(sessions)} sessions"
    if logged_days and logged_days[0] < FEWEST_DAYS:
        return (
            f"{words}, at the pace of up to {count(logged_days[-1])} days of logs (the few from "
            f"logs of under {FEWEST_DAYS} days count once)"
        )
    if logged_days:
        words += f", at the pace of {span(logged_days, count)} days of logs"
    return words


def _sessions(how_many: float) -> str:
    return count(how_many) if how_many >= 10 else f"{how_many:.2g}"


def month_section(summary: Summary) -> Document:
    """Show each arm's bill for a month, and what it adds."""
    added = {key_of(c): c.usd_per_month for c in summary.comparisons}
    table = Table(["arm", load_column(summary), "a month"] + ["added"] * bool(added))
    for p in summary.points:
        if (month := month_of(summary, p.model)) and not month.unknown:
            more = [monthly(added.get(key_of(p), Estimate()))] * bool(added)
            table.add(*row_of(p), monthly(p.intervals.usd_per_month), *more)
    legend = (
        "With 95% intervals. Every call is priced as this model's. Retries, added calls and a "
        "classifier are included where abreast saw them."
    )
    return section("Dollars a month", table, legend)
