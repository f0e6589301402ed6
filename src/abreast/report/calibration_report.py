"""What `abreast calibrate` prints."""

from abreast.analysis.calibration import MOST_MEDIAN_ERROR_MS, MOST_P99_ERROR_MS, Calibration, Step
from abreast.report.document import Document, Heading, Mark, Paragraph, Table
from abreast.report.numbers import count, number, percent


def calibration_report(found: Calibration) -> Document:
    """Lay a calibration out."""
    table = Table(["lanes", "tokens/s", "CPU", "error p50", "p99", "TPOT error", ""], labels=0)
    for step in found.steps:
        errors = step.ttft_error_p50_ms, step.ttft_error_p99_ms
        tpot = step.tpot_error_p99_percent
        load = count(step.lanes), count(step.tokens_per_s), percent(step.cpu_share)
        table.add("", *load, *map(number, errors), percent(tpot and tpot / 100), _outcome_of(step))
    machine = found.machine
    return [
        Heading("calibration", level=1),
        Paragraph(
            f"At {count(found.steps[0].lanes)} lanes abreast's TTFT is off by "
            f"{number(found.ttft_error_p50_ms)} ms at the median and "
            f"{number(found.ttft_error_p99_ms)} ms at p99.",
            "strong",
        ),
        _ceiling(found),
        table,
        Paragraph(
            "Errors are per request, against the true times of an endpoint in another process: "
            "TTFT in ms, and TPOT at p99. A load is accurate if no request fails, abreast is not "
            f"saturated, and the TTFT error is at most {MOST_MEDIAN_ERROR_MS:g} ms at the median "
            f"and {MOST_P99_ERROR_MS:g} ms at p99. Prompts have about 4,000 tokens and there is no "
            f"TLS. Measured on {count(machine.cores)} cores of "
            f"{machine.processor or machine.architecture}.",
            "quiet",
        ),
    ]


def _ceiling(found: Calibration) -> Paragraph:
    if found.ceiling_lanes is None:
        cause = "the endpoint fell behind" if found.limited_by == "endpoint" else "abreast was off"
        return Paragraph(
            f"No ceiling was found: {cause} even at the lightest load tried. Stop other programs, "
            "or use a machine with a core to spare.",
            "bad",
        )
    beyond = {
        "abreast": "For more, spread the lanes over processes with `workers`, on free cores.",
        "endpoint": "The endpoint was the limit, not abreast, whose ceiling may be higher.",
        None: "No higher load was tried, so the ceiling may be higher.",
    }
    return Paragraph(
        f"It is accurate up to {count(found.ceiling_lanes)} lanes, or "
        f"{count(found.ceiling_tokens_per_s)} tokens a second. {beyond[found.limited_by]}",
        "good",
    )


def _outcome_of(step: Step) -> Mark:
    if step.client_saturated:
        return Mark("fail", "client_saturated")
    if step.endpoint_behind:
        return Mark("warning", "endpoint behind")
    if step.failed:
        return Mark("fail", f"{step.failed:,} failed")
    return Mark("pass", "accurate") if step.accurate else Mark("fail", "error too large")
