"""Turn the figures into Markdown tables, and judge each target within one run."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from cases import LANES

NOISY_SHARE = 0.2  # of a core, used by other programs
BUILDS = ("abreast", "other")  # the tools that are no peers

Results = dict[str, dict[str, dict]]  # by case, then by tool; a failed run has only `failure`

_STEADY = {
    "Tokens/s": "{tokens_per_s:,.0f}",
    "CPU per token, µs": "{cpu_us_per_token:.1f}",
    "From start to exit, µs": "{whole_cpu_us_per_token:.1f}",
    "TTFT error p50 / p99, ms": "{ttft_error_p50_ms:,.2f} / {ttft_error_p99_ms:,.2f}",
    "From arrival, ms": "{arrival_error_p50_ms:,.2f} / {arrival_error_p99_ms:,.2f}",
    "TPOT error p99, %": "{tpot_error_p99_percent:.2f}",
    "Peak memory, MB": "{peak_mb:,.0f}",
    "First request, s": "{first_request_s:.1f}",
}
_OTHER = {
    "Requests": "{requests:,}",
    "First request, s": "{first_request_s:.2f}",
    "First measured, s": "{first_measured_s:.2f}",
    "Peak memory, MB": "{peak_mb:,.0f}",
    "While running, MB": "{running_mb:,.0f}",
    "TTFT error p50 / p99, ms": "{ttft_error_p50_ms:,.2f} / {ttft_error_p99_ms:,.2f}",
}
_INSTALL = {"Size, MB": "{install_mb:,.0f}", "`--help`, s": "{help_s:.2f}"}


@dataclass
class Verdict:
    """One target. `measured` is None if a run that it needs is missing."""

    target: str
    limit: float
    measured: float | None
    met: bool | None


def verdicts(results: Results) -> list[Verdict]:
    """Judge every target."""

    def of(case: str, figure: str, tool: str = "abreast") -> float | None:
        return results.get(case, {}).get(tool, {}).get(figure)

    def ratio(top: float | None, bottom: float | None) -> float | None:
        return None if top is None or not bottom else top / bottom

    def to_harness(figure: str) -> float | None:
        return ratio(of("corpus", figure), of("corpus", figure, "agentx"))

    def growth(large: str, small: str) -> float | None:
        return ratio(of(large, "running_mb"), of(small, "running_mb"))

    cpu = "cpu_us_per_token"
    peers = [of("256", cpu, tool) for tool in results.get("256", {}) if tool not in BUILDS]
    to_best = ratio(of("256", cpu), min(filter(None, peers), default=None))
    targets = [
        ("CPU per token at 256 lanes, over the best peer's", 1 / 3, to_best),
        ("TTFT error at 256 lanes, median, ms", 1, of("256", "ttft_error_p50_ms")),
        ("TTFT error at 256 lanes, p99, ms", 5, of("256", "ttft_error_p99_ms")),
        ("TPOT error at 256 lanes, p99, %", 1, of("256", "tpot_error_p99_percent")),
        ("Corpus: first request, over the harness's", 1 / 50, to_harness("first_request_s")),
        ("Corpus: peak memory, over the harness's", 1 / 20, to_harness("peak_mb")),
        ("Memory with ten times the corpus, over once", 1.5, growth("corpus-x10", "corpus")),
        ("Memory with ten times the duration, over once", 1.5, growth("long", "short")),
        ("Stall of other streams by a million-token prompt, ms", 2, of("stall", "stall_ms")),
        ("Default install, MB", 300, of("install", "install_mb")),
        ("`abreast --help`, s", 0.25, of("install", "help_s")),
    ]
    return [
        Verdict(words, limit, value, None if value is None else value <= limit)
        for words, limit, value in targets
    ]


def markdown(results: Results, labels: dict[str, str], machine: str) -> str:
    """Return the whole report."""

    def runs(title: str, columns: dict[str, str], wanted: Callable[[str], bool]) -> str:
        rows = [
            [case, labels[tool], *(_cell(form, figures) for form in columns.values())]
            for case, tools in results.items()
            for tool, figures in tools.items()
            if wanted(case)
        ]
        return _table([title, "Tool", *columns], rows, labels=2)

    steady = [str(lanes) for lanes in LANES]
    judged = [
        [v.target, f"{v.limit:.3g}", f"{v.measured:.3g}", "met" if v.met else "**missed**"]
        for v in verdicts(results)
        if v.measured is not None
    ]
    parts = [
        machine,
        runs("Lanes", _STEADY, lambda case: case in steady),
        runs("Case", _OTHER, lambda case: case not in (*steady, "install")),
        runs("Case", _INSTALL, lambda case: case == "install"),
        _table(["Target", "At most", "Measured", ""], judged, labels=1),
        "\n".join(f"- {note}" for note in _notes(results, labels)),
    ]
    return "\n\n".join(filter(None, parts))


def _notes(results: Results, labels: dict[str, str]) -> Iterator[str]:
    for case, tools in results.items():
        for tool, run in tools.items():
            if remarks := list(_remarks(run)):
                yield f"{labels[tool]}, {case}: {'; '.join(remarks)}."
    if missing := sum(verdict.measured is None for verdict in verdicts(results)):
        yield f"{missing} targets were not measured, since runs that they need are missing."


def _remarks(run: dict) -> Iterator[str]:
    if "failure" in run:
        yield f"no result: {run['failure']}"
    if run.get("endpoint_saturated"):
        yield (
            f"the endpoint was saturated or kept waiting ({run['endpoint_cpu_share']:.0%} of a "
            f"core, first tokens {run['endpoint_late_p99_ms']:.0f} ms late at p99), which adds "
            "to the errors"
        )
    if run.get("other_cpu_share", 0) > NOISY_SHARE:
        yield f"other programs used {run['other_cpu_share']:.0%} of a core"
    if run.get("unjoined"):
        yield f"{run['unjoined']:,} served requests are not among its successes"
    if run.get("stall_floor_ms") is not None:
        yield (
            f"{run['huge_prompts']} huge prompts were sent; away from them the worst clock error "
            f"was {run['stall_floor_ms']:.2f} ms"
        )


def _cell(form: str, figures: dict) -> str:
    try:
        return form.format_map(figures)
    except (KeyError, TypeError):
        return "-"


def _table(head: list[str], rows: list[list[str]], labels: int) -> str:
    rule = "|" + "---|" * labels + "--:|" * (len(head) - labels)
    first, *rest = (f"| {' | '.join(cells)} |" for cells in (head, *rows))
    return "\n".join([first, rule, *rest]) if rows else ""
