"""What was measured: how much, and how like the corpus it is."""

from collections.abc import Iterable

from abreast.analysis.numbers import UNKNOWN, count, number, span
from abreast.analysis.summary import Distribution, Summary
from abreast.report.document import Document, Table, section
from abreast.report.sections.grouping import load_column, models_of, row_of, rungs_of

_LIKE_ITS_LANES, _LIKE_ITS_RATE = 0.1, 0.2


def sample_line(summary: Summary) -> str:
    """Sum the sample up in a sentence or two, with a range where the points differ."""
    points, models = summary.points, models_of(summary)
    words = f"Measured {models[0] if len(models) == 1 else f'{len(models)} models'}"
    rungs = rungs_of(summary)
    ends = " to ".join(map(str, dict.fromkeys([rungs[0], rungs[-1]])))
    load = ends if rungs[0].rate else _range(rung.concurrency for rung in rungs)
    words += f" at {rungs[0].setting} {load}: "
    if summary.workload == "tasks":
        done = _range(point.coverage.completed for point in points if point.coverage)
        tasks = f" of {summary.receipt.dataset_size:,} tasks" if summary.receipt else ""
        return f"{words}{done} rollouts{tasks} on each arm."
    words += f"{_range(point.requests for point in points)} requests on each arm"
    rounds = _range(point.rounds for point in points)
    words += f" in {rounds} round{'s' * (rounds != '1')}"
    if not (samples := [point.sample for point in points if point.sample]):
        return f"{words}."
    words += f", from {_range(sample.traces for sample in samples)} of "
    # Prompts that are like the corpus's are not yet like a real agent's.
    is_built_in = summary.receipt and summary.receipt.dataset.startswith("builtin:")
    kind = "made-up traces" if is_built_in else "traces"
    words += f"{_range(sample.corpus_traces for sample in samples)} {kind}."
    if (ours := _range(sample.prompt_tokens.mean for sample in samples)) == UNKNOWN:
        return words
    theirs = _range(s.corpus_prompt_tokens.mean for s in samples if s.corpus_prompt_tokens)
    beside = "" if theirs == UNKNOWN else f", and the corpus's {theirs}"
    return f"{words} Prompts average {ours} tokens{beside}.{_played(summary)}{_in_agents(summary)}"


def _played(summary: Summary) -> str:
    """Say what an open loop's requests come to, where that is far from its rate."""
    off: dict[float, list[float]] = {}
    for point in summary.points:
        played = point.open_loop and point.open_loop.played_rate
        if played and point.rate and abs(played / point.rate - 1) > _LIKE_ITS_RATE:
            off.setdefault(point.rate, []).append(played)
    told = [f"{span(sorted(own), '{:.2g}'.format)} at {rate:g}/s" for rate, own in off.items()]
    return f" In whole sessions a second, the requests come to {', '.join(told)}." * bool(told)


def _in_agents(summary: Summary) -> str:
    """Say what the load is in real agents, if that is not simply its sessions."""
    if summary.capacity:  # whose table says it, of the load that counts
        return ""
    known = [(p.agents, p) for p in summary.points if p.agents]
    if all(not p.rate and abs(n / p.concurrency - 1) <= _LIKE_ITS_LANES for n, p in known):
        return ""
    how_many = span(sorted(agents for agents, _ in known), number)
    return f" The load is that of {how_many} agents with their recorded pauses."


def sample_section(summary: Summary) -> Document:
    """Set each point's prompts beside the corpus's."""
    table = Table(
        ["arm", load_column(summary), "agents", "traces", "prompt tokens", "the corpus's"]
    )
    for p in summary.points:
        if sample := p.sample:
            traces = f"{sample.traces:,} of {sample.corpus_traces:,}"
            sizes = map(_sizes, (sample.prompt_tokens, sample.corpus_prompt_tokens))
            table.add(*row_of(p), number(p.agents), traces, *sizes)
    legend = (
        "Agents: how many, with their recorded pauses, would give this load. "
        "Tokens: mean / p50 / p90, as planned after scaling."
    )
    return section("What was measured", table, legend)


def _range(values: Iterable[float | None]) -> str:
    known = sorted(value for value in values if value is not None)
    return span(known, count) if known else UNKNOWN


def _sizes(tokens: Distribution | None) -> str:
    return " / ".join(map(count, (tokens.mean, tokens.p50, tokens.p90))) if tokens else UNKNOWN
