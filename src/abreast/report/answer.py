"""The answer in words, which opens every report."""

from collections.abc import Iterator

from abreast.analysis.summary import Comparison, Point, Summary
from abreast.report.numbers import count, number
from abreast.report.quality_answer import plain_score, quality_answers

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
    return [min(rungs, key=_fitness_for_headline) for rungs in routes.values()]


def answers(summary: Summary) -> Iterator[tuple[str, str]]:
    """Yield a model and a sentence for each route, from its headline rung."""
    routes = headlines(summary)
    for c in routes:
        rung = f"at concurrency {c.concurrency}, " * (len(summary.comparisons) > len(routes))
        if c.reward:
            yield from ((c.model, rung + words) for words in quality_answers(summary, c))
        else:
            yield c.model, rung + overhead_claim(c) + _qualified(c) + _hop(c) + _caveats(summary, c)
    for point in () if summary.comparisons else summary.points:
        if point.coverage:
            yield point.model, plain_score(point, point.coverage)
        else:
            yield point.model, plain_benchmark(point) + _caveats(summary, point)


def warnings(summary: Summary, subject: Point | Comparison) -> Iterator[str]:
    """Yield a sentence for each finding that would make a figure of latency mislead."""
    here = {
        (found.code, found.arm)
        for found in summary.findings
        if (found.model, found.concurrency) == (subject.model, subject.concurrency)
    }
    if ("unstreamed", subject.arm) in here:
        yield (
            f"Only one of {subject.arm} and the baseline streams, so their difference holds the "
            "time to generate a reply, and is not the hop's cost."
        )
    if any(
        ("client_saturated", arm) in here
        for arm in (subject.arm, getattr(subject, "baseline", None))
    ):
        yield "abreast itself fell behind, so do not rely on this."


def _caveats(summary: Summary, subject: Point | Comparison) -> str:
    return "".join(f" {sentence}" for sentence in warnings(summary, subject))


def _fitness_for_headline(comparison: Comparison) -> tuple[bool, bool, int]:
    return not comparison.pairs, comparison.upstream_saturated, comparison.concurrency


def overhead_claim(comparison: Comparison) -> str:
    """Say what an arm adds to the first token, as far as its interval bears that out."""
    arm, baseline, ttft = comparison.arm, comparison.baseline, comparison.ttft_ms
    if ttft.delta is None:
        return f"cannot tell what {arm} costs: no request gave a token on both it and {baseline}"
    size = number(abs(ttft.delta))
    if ttft.low is None or ttft.high is None:
        words = (
            f"{arm} was {size} ms {'slower' if ttft.delta >= 0 else 'faster'} than {baseline} "
            "to the first token, but one round gives no interval"
        )
    elif ttft.low > 0:
        words = f"{arm} adds {size} ms to the first token ({_range(ttft.low, ttft.high)})"
    elif ttft.high < 0:
        words = f"{arm} saves {size} ms to the first token ({_range(-ttft.high, -ttft.low)})"
    else:
        words = (
            f"cannot tell {arm} from {baseline} at the first token: "
            f"{number(ttft.delta, signed=True)} ms ({_range(ttft.low, ttft.high)})"
        )
    return words


def hop_claim(comparison: Comparison) -> str | None:
    """Give the same difference without the model server's own time, if that is known."""
    hop = comparison.hop_ttft_ms
    if hop is None or hop.delta is None:
        return None
    words = f"{WITHOUT_UPSTREAM} the difference is {number(hop.delta, signed=True)} ms"
    if hop.low is not None and hop.high is not None:
        words += f" ({_range(hop.low, hop.high)})"
    if hop.pairs < comparison.pairs:
        words += f", over the {count(hop.pairs)} pairs that report that time"
    if comparison.upstream_saturated:
        words += ", with the wait in its queue still inside"
    return f"{words}."


def _hop(comparison: Comparison) -> str:
    return f" {claim}" if (claim := hop_claim(comparison)) else ""


def _qualified(comparison: Comparison) -> str:
    """Return the end of the claim's sentence."""
    if comparison.ttft_ms.delta is None:
        return "."
    words = ""
    if not comparison.counterbalanced:
        words += "; the arms ran one after another, not counterbalanced, so drift is inside this"
    if comparison.upstream_saturated:
        words += "; this is the net effect under queueing, not the hop's cost"
    if comparison.failed_pairs:
        words += f"; {count(comparison.failed_pairs)} failed or empty pairs are left out"
    return f"{words}."


def _range(low: float, high: float) -> str:
    return f"95% interval {number(low)} to {number(high)}"


def plain_benchmark(point: Point) -> str:
    """Return the result of an arm that is compared with none."""
    where = f"{point.arm} at concurrency {point.concurrency}"
    if point.ttft_ms.p50 is None:
        return f"no request on {where} returned a token."
    speed = point.output_tokens_per_s
    rate = "" if speed is None else f" and {number(speed)} output tokens/s"
    return f"{where} gives a median first token after {number(point.ttft_ms.p50)} ms{rate}."
