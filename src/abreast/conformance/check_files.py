"""Save the result of a gateway check in a folder."""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from abreast.conformance.check_report import check_report
from abreast.conformance.results import CheckReport, CheckResult
from abreast.errors import EvidenceError, InputError
from abreast.evidence.folder import pretty_json
from abreast.report.document import printable
from abreast.report.markdown import to_markdown

_RESULT = "check.json"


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
    pages = {
        "report.md": to_markdown(document),
        "report.html": to_html(document),
        "junit.xml": to_junit(report),
    }
    with _writing(folder):
        (folder / _RESULT).write_bytes(pretty_json(report))
        for name, text in pages.items():
            (folder / name).write_text(text, encoding="utf-8")


def write_logs(folder: Path, logs: Mapping[str, list[str]], clean: Callable[[str], str]) -> None:
    """Write what each gateway's service printed."""
    with _writing(folder):
        for gateway, lines in logs.items():
            path = folder / "logs" / (re.sub(r"[^\w.-]", "_", gateway)[:100] + ".log")
            path.parent.mkdir(exist_ok=True)
            path.write_text("".join(f"{clean(line)}\n" for line in lines), encoding="utf-8")


def to_junit(report: CheckReport) -> str:
    """Return a suite for each gateway. A check that is waived or not tested counts as skipped."""
    root = Element("testsuites", name="abreast check")
    for gateway in report.gateways:
        tags = list(map(_tag, gateway.checks))
        suite = SubElement(root, "testsuite", name=printable(gateway.name), tests=str(len(tags)))
        for count, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
            suite.set(count, str(tags.count(tag)))
        for check, tag in zip(gateway.checks, tags, strict=True):
            place = printable(f"{gateway.name}.{check.api}")
            outcome = SubElement(
                SubElement(suite, "testcase", classname=place, name=check.name), tag
            )
            words = printable(f"waived: {check.reason}" if check.waived else check.reason)
            if tag == "system-out":
                outcome.text = words
            else:
                outcome.set("message", words)
                outcome.text = check.curl and printable(check.curl)
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _tag(check: CheckResult) -> str:
    if check.waived:
        return "skipped"
    if check.obstructed:
        return "error"
    return {"pass": "system-out", "fail": "failure", "not tested": "skipped"}[check.outcome]


@contextlib.contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        problem = f"cannot be written ({error.strerror})"
        raise EvidenceError(problem, place=str(folder), fix="Give --out another.") from None
