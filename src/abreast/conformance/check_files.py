"""Save the result of a gateway check in a folder."""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from junitparser import Error, Failure, Skipped, TestCase

from abreast.conformance.check_report import check_report
from abreast.conformance.results import CheckReport, CheckResult
from abreast.errors import EvidenceError, InputError
from abreast.evidence.folder import pretty_json
from abreast.report.document import printable, printable_json
from abreast.report.junit import junit_case, junit_xml
from abreast.report.markdown import to_markdown

_RESULT = "check.json"
_JUNIT_RESULTS = {"fail": Failure, "obstructed": Error, "waived": Skipped, "not tested": Skipped}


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
    return junit_case(place, check.name, reason, _JUNIT_RESULTS.get(outcome), evidence=check.curl)


@contextlib.contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        problem = f"cannot be written ({error.strerror})"
        raise EvidenceError(problem, place=str(folder), fix="Give --out another.") from None
