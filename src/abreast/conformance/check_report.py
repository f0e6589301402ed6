"""The report of a gateway check, as a document and as the files in a folder."""

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from junitparser import Error, Failure, Skipped, TestCase

from abreast.analysis.numbers import with_interval
from abreast.analysis.summary import Difference
from abreast.conformance.results import CheckReport, CheckResult, GatewayResult
from abreast.errors import EvidenceError, InputError
from abreast.evidence.exact_json import pretty_json
from abreast.report.chart import Axis, Bar, Chart, Dot, Row, Rows, Series
from abreast.report.document import (
    Charts,
    Code,
    Details,
    Document,
    Heading,
    Items,
    Mark,
    OnPage,
    Paragraph,
    Table,
    printable,
    printable_json,
)
from abreast.report.junit import junit_case, junit_xml
from abreast.report.markdown import to_markdown

# In the order of what they cost a user.
_HARMS = {
    "buffering": "holds streams back",
    "cache": "interferes with caching",
    "fault": "mishandles faults",
    "reply": "changes replies",
    "usage": "misreports usage",
    "request": "changes requests",
    "latency": "is slow or fails on some body sizes",
}
_VERDICTS = {
    "pass": "PASS. No check failed that is not waived.",
    "fail": "FAIL. Mend each failure, or accept it with --waive NAME.",
    "incomplete": "INCOMPLETE. Nothing failed, but checks could not be carried out.",
}
_LATENCY_NOTE = (
    "Through the gateway minus direct, until the end of a short reply or the first text of a "
    "stream: the median of interleaved pairs, with a 95% interval."
)
_MOST_IN_A_LINE = 4  # defects; the files have them all
_RESULT = "check.json"
_JUNIT_RESULTS = {"fail": Failure, "obstructed": Error, "waived": Skipped, "not tested": Skipped}


def check_report(report: CheckReport, *, with_evidence: bool = True) -> Document:
    """Describe a check. Without evidence, only a gateway's first failure shows its own."""
    is_matrix = len(report.gateways) > 1
    document: Document = [
        Heading(f"Gateway check: {', '.join(gateway.name for gateway in report.gateways)}", 1),
        Paragraph(_answer(report.gateways), "strong"),
        Paragraph(_VERDICTS[report.verdict], "good" if report.verdict == "pass" else "bad"),
        _overview(report.gateways),
        Items([*((g.name, _described(g)) for g in report.gateways), *_notes(report)]),
    ]
    for gateway in report.gateways:
        document += _failures(gateway, f": {gateway.name}" * is_matrix, with_evidence)
    document += [Heading("All checks"), *_matrix(report.gateways)]
    document += _latency(report.gateways)
    for gateway in report.gateways:
        document += _rest(gateway, f": {gateway.name}" * is_matrix, with_evidence)
    return [*document, Paragraph(f"abreast {report.abreast_version}, {report.started}", "quiet")]


def _answer(gateways: list[GatewayResult]) -> str:
    failing = [g for g in gateways if any(check.outcome == "fail" for check in g.checks)]
    if len(gateways) > 1:
        if not failing:
            return f"None of the {len(gateways)} gateways failed a check."
        names = _listed(gateway.name for gateway in failing)
        return f"{len(failing)} of {len(gateways)} gateways failed checks: {names}."
    (gateway,) = gateways
    tested = [check for check in gateway.checks if check.outcome != "not tested"]
    failed = [check for check in tested if check.outcome == "fail"]
    if not tested:
        return f"No check could be run on {gateway.name}."
    if not failed:
        return f"{gateway.name} passed all {len(tested)} checks that could be run."
    harms = _listed(harm for key, harm in _HARMS.items() if key in map(_family, failed))
    return f"{gateway.name} failed {len(failed)} of {len(tested)} checks: it {harms}."


def _overview(gateways: list[GatewayResult]) -> Charts:
    """Draw the share that failed of each gateway's checks, or of each family of the only one's."""
    groups: dict[str, list[str]] = {}
    for gateway in gateways:
        for check in gateway.checks:
            name = gateway.name if len(gateways) > 1 else _family(check)
            groups.setdefault(name, []).append(check.outcome)
    rows = []
    for name, outcomes in groups.items():
        failed, tested = outcomes.count("fail"), len(outcomes) - outcomes.count("not tested")
        words = f"{failed} of {tested}" if tested else "not tested"
        rows.append(Row(name, words, Bar(failed / tested) if tested else None, look=2))
    axis = Axis("share of the checks that could be run", unit="share", most=1)
    return Charts([Rows("Checks that failed", axis, rows)])


def _described(gateway: GatewayResult) -> str:
    counts = Counter[str](_mark(check).outcome for check in gateway.checks)
    words = {"pass": "passed", "fail": "failed", "waived": "waived", "not tested": "not tested"}
    tally = ", ".join(f"{counts[key]} {word}" for key, word in words.items() if key in counts)
    routes = ", ".join(
        f"{route.api} as {route.upstream_api}" if route.upstream_api else f"{route.api} not at all"
        for route in gateway.routes
    )
    version = f" {gateway.version}" if gateway.version else ""
    named_by = " and ".join(dict.fromkeys(route.proxy for route in gateway.routes if route.proxy))
    took = f"in {gateway.seconds:.0f} s" + (named_by and f", through the HTTP proxy of {named_by}")
    return f"{tally or 'No checks'}, {took}. It forwards {routes}.{version}"


def _notes(report: CheckReport) -> Iterator[tuple[str, str]]:
    if report.only:
        yield "Only these checks were run", ", ".join(report.only)
    if report.unneeded_waivers:
        yield "Waivers that are no longer needed", ", ".join(report.unneeded_waivers)


def _failures(gateway: GatewayResult, suffix: str, with_evidence: bool) -> Document:
    order = list(_HARMS)
    failed = sorted(
        (check for check in gateway.checks if check.outcome == "fail" or check.obstructed),
        key=lambda check: (check.waived, check.obstructed, order.index(_family(check))),
    )
    if not failed:
        return []
    heading, groups = Heading(f"Failures{suffix}"), _alike(failed)
    if with_evidence:
        return [heading, *(_card(group, open=group is groups[0]) for group in groups)]
    lines = _lines(groups)
    if failed[0].waived or not failed[0].curl:
        return [heading, Items(lines)]
    hint = (
        "The evidence of every check is in the files of --out DIR, and in --json. "
        "To run a curl line, serve the upstream with --serve."
    )
    return [heading, Items(lines), _details(failed[0], open=True), Paragraph(hint, "quiet")]


def _lines(groups: list[list[CheckResult]]) -> list[tuple[str, str]]:
    """Give one line to the checks of a family that do the same harm on the same APIs."""
    joined: dict[object, list[CheckResult]] = {}
    for group in groups:
        first = group[0]
        key = _family(first), first.harm or first.reason, first.waived, *(c.api for c in group)
        joined.setdefault(key, []).extend(group)
    lines: list[tuple[str, str]] = []
    for checks in joined.values():
        words, harm = "; ".join(dict.fromkeys(map(_problems, checks))), checks[0].harm
        words = f"{words.removesuffix('.')}. {harm}" if harm else words
        lines.append((Mark(_mark(checks[0]).outcome, _label(checks)), words))
    return lines


def _problems(check: CheckResult) -> str:
    shown = [defect.problem for defect in check.defects[:_MOST_IN_A_LINE]]
    left = len(check.defects) - len(shown)
    return "; ".join([*shown, *[f"and {left} more"] * (left > 0)]) or check.reason


def _label(checks: list[CheckResult]) -> str:
    names = ", ".join(dict.fromkeys(check.name for check in checks))
    apis = ", ".join(dict.fromkeys(check.api for check in checks))
    subject = f"{len(checks)} not carried out" if checks[0].obstructed else names
    return f"{subject} ({apis})" + ", waived" * checks[0].waived


def _alike(checks: list[CheckResult]) -> list[list[CheckResult]]:
    """Group the checks that came to the same on several APIs."""
    groups: dict[tuple[str, str, bool], list[CheckResult]] = {}
    for check in checks:
        name = "" if check.obstructed else check.name
        groups.setdefault((name, _problems(check), check.waived), []).append(check)
    return list(groups.values())


def _card(checks: list[CheckResult], open: bool) -> Details:
    first, *others = checks
    blocks = [*_details(first).blocks, *map(_details, others)]
    return Details(f"{_label(checks)}: {first.reason}", blocks, _mark(first), open)


def _details(check: CheckResult, *, open: bool = False) -> Details:
    evidence = {"Sent": check.sent, "Arrived": check.arrived, "To reproduce": check.curl}
    blocks: Document = [Paragraph(check.harm)] if check.harm else []
    if more := _more_defects(check):
        blocks.append(Items([("Also", words) for words in more]))
    blocks += (Code(text, caption) for caption, text in evidence.items() if text)
    return Details(f"{check.full_name}: {check.reason}", blocks, _mark(check), open)


def _more_defects(check: CheckResult) -> list[str]:
    """Describe each defect after the first, with its harm unless that has been told."""
    harms = [defect.harm for defect in check.defects]
    return [
        f"{defect.problem}." + f" {defect.harm}" * (defect.harm not in harms[:index])
        for index, defect in enumerate(check.defects)
    ][1:]


def _matrix(gateways: list[GatewayResult]) -> Document:
    """One gateway has a column for each API. Several have one column each."""
    names = list(dict.fromkeys(check.name for gateway in gateways for check in gateway.checks))
    columns = {gateway.name: gateway.checks for gateway in gateways}
    if len(gateways) == 1:
        (only,) = gateways
        columns = {r.api: [c for c in only.checks if c.api == r.api] for r in only.routes}
    table = Table(["check", *columns], labels=len(columns) + 1)
    for name in names:
        table.add("", name, *(_worst([c for c in of if c.name == name]) for of in columns.values()))
    legend = (
        "A cell shows its worst outcome, and names the APIs unless all have it. Beside a pass, "
        "the APIs that are not named were not tested."
    )
    return [table] if len(gateways) == 1 else [table, Paragraph(legend, "quiet")]


def _worst(checks: list[CheckResult]) -> str:
    for outcome in ("fail", "waived", "pass", "not tested"):
        if apis := [check.api for check in checks if _mark(check).outcome == outcome]:
            return Mark(outcome, None if len(apis) == len(checks) else ", ".join(apis))
    return ""


def _latency(gateways: list[GatewayResult]) -> Document:
    every = [check for gateway in gateways for check in gateway.checks]
    sizes = list(dict.fromkeys(check.name for check in every if _family(check) == "latency"))
    apis = list(dict.fromkeys(check.api for check in every if check.added_ms))
    if not apis:
        return []
    labels = tuple(f"{size[len('latency.') : -2]} {size[-2:].upper()}" for size in sizes)
    x, y = Axis("request body", names=labels), Axis("ms added to a whole reply")
    table, charts = Table(["body", *apis], group_column="gateway"), Charts([])
    for gateway in gateways:
        rows: dict[str, dict[str, Difference]] = {label: {} for label in labels}
        series = {api: Series(api, [], look) for look, api in enumerate(apis, start=1)}
        for check in gateway.checks:
            if added := check.added_ms:
                rows[labels[at := sizes.index(check.name)]][check.api] = added
                if added.delta is not None:
                    series[check.api].dots.append(Dot(at, added.delta, added.low, added.high))
                if check.streamed_added_ms:
                    rows.setdefault("1 KB, streamed", {})[check.api] = check.streamed_added_ms
        for label, by_api in rows.items():
            cells = (with_interval(by_api.get(api, Difference())) for api in apis)
            table.add(gateway.name * (len(gateways) > 1), label, *cells)
        if drawn := [one for one in series.values() if one.dots]:
            title = "Latency added, by the size of the request"
            charts.charts.append(Chart(title, x, y, drawn, subtitle=gateway.name))
    return [Heading("Added latency, in ms"), charts, table, Paragraph(_LATENCY_NOTE, "quiet")]


def _rest(gateway: GatewayResult, suffix: str, with_evidence: bool) -> Document:
    untested: dict[str, list[str]] = {}
    for check in gateway.checks:
        if check.outcome == "not tested" and not check.obstructed:
            reason = check.reason if check.applies else "the API itself has no such feature"
            untested.setdefault(reason, []).append(check.full_name)
    reasons = [
        (_listed(names) if len(names) <= 4 else f"{len(names)} checks", reason)
        for reason, names in untested.items()
    ]
    reasons += (
        (f"Not sent on {r.api}, since {r.upstream_api} has no", "; ".join(r.inexpressible))
        for r in gateway.routes
        if r.inexpressible
    )
    passes: Document = [_details(check) for check in gateway.checks if check.outcome == "pass"]
    document: Document = [Heading(f"Not tested{suffix}"), Items(reasons)] if reasons else []
    if passes and with_evidence:
        folded = Details(f"The evidence of {len(passes)} passes", passes)
        document.append(OnPage([Heading(f"Passes{suffix}"), folded]))
    return document


def _mark(check: CheckResult) -> Mark:
    return Mark("waived" if check.waived else check.outcome)


def _family(check: CheckResult) -> str:
    return check.name.partition(".")[0]


def _listed(words: Iterable[str]) -> str:
    *rest, last = words
    return f"{', '.join(rest)} and {last}" if rest else last


def claim_folder(folder: Path) -> Path:
    """Make sure that a folder can take the files. It may hold an earlier check, but no run."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        names = {path.name for path in folder.iterdir()}
    except OSError as error:
        problem = f"this cannot be a folder ({error.strerror})"
        raise InputError(problem, place=str(folder), fix="Give --out another.") from None
    if _RESULT not in names and names & {"report.md", "report.html", "junit.xml", "receipt.json"}:
        problem = "this holds reports that are not a check's"
        raise InputError(problem, place=str(folder), fix="Give --out a new folder.")
    return folder


def write_report(folder: Path, report: CheckReport) -> None:
    """Write the result as JSON, Markdown, a page and JUnit XML."""
    from abreast.report.html import to_html

    document = check_report(report)
    suites = {g.name: [_case(g.name, check) for check in g.checks] for g in report.gateways}
    pages = {
        _RESULT: printable_json(pretty_json(report)),
        "report.md": to_markdown(document),
        "report.html": to_html(document),
        "junit.xml": junit_xml("abreast check", suites),
    }
    with _writing(folder):
        for name, text in pages.items():
            (folder / name).write_text(text, encoding="utf-8")


def write_logs(folder: Path, logs: Mapping[str, list[str]], clean: Callable[[str], str]) -> None:
    """Write what each gateway's service printed."""
    with _writing(folder):
        for gateway, lines in logs.items():
            path = folder / "logs" / (re.sub(r"[^\w.-]", "_", gateway)[:100] + ".log")
            path.parent.mkdir(exist_ok=True)
            text = "".join(f"{printable(clean(line))}\n" for line in lines)
            path.write_text(text, encoding="utf-8")


def _case(gateway: str, check: CheckResult) -> TestCase:
    outcome = "waived" if check.waived else "obstructed" if check.obstructed else check.outcome
    place, reason = f"{gateway}.{check.api}", "waived: " * check.waived + check.reason
    evidence = " ".join(filter(None, [check.harm, *_more_defects(check), check.curl]))
    return junit_case(place, check.name, reason, _JUNIT_RESULTS.get(outcome), evidence=evidence)


@contextlib.contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        problem = f"cannot be written ({error.strerror})"
        raise EvidenceError(problem, place=str(folder), fix="Give --out another.") from None
