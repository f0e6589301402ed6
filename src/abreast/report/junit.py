"""Write a run's gates, or a gateway's checks, as JUnit XML."""

from collections.abc import Iterable, Mapping
from xml.etree import ElementTree

from junitparser import Failure, JUnitXml, TestCase, TestSuite
from junitparser.junitparser import FinalResult

from abreast.analysis.summary import GateResult, Summary
from abreast.report.document import printable
from abreast.report.verdict import verdict_line


def junit_case(
    place: str,
    name: str,
    message: str,
    result: type[FinalResult] | None,
    *,
    kind: str | None = None,
    evidence: str | None = None,
) -> TestCase:
    """Return a case that failed, erred or was skipped, or without a `result` one that passed."""
    case = TestCase(printable(name), printable(place))
    if result is None:
        case.system_out = printable(message)
    else:
        case.result = [outcome := result(printable(message), kind)]
        outcome.text = printable(evidence or "")
    return case


def junit_xml(name: str, suites: Mapping[str, Iterable[TestCase]], **properties: str) -> str:
    """Return a file of named suites, each of which has the properties."""
    root = JUnitXml(printable(name))
    for title, cases in suites.items():
        suite = TestSuite(printable(title))
        for key, value in properties.items():
            suite.add_property(key, printable(value))
        suite.add_testcases(list(cases))
        root.add_testsuite(suite)
    root.update_statistics()  # type: ignore[no-untyped-call]
    # junitparser's own layout depends on the Python version, and on whether lxml is installed.
    tree = ElementTree.fromstring(root.tostring())  # type: ignore[no-untyped-call]
    ElementTree.indent(tree)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(tree, "unicode")}\n'


def to_junit(summary: Summary) -> str:
    """Return one test case for each gate on each point or comparison."""

    def case(gate: GateResult) -> TestCase:
        load = f"rate{gate.rate:g}" if gate.rate else f"c{gate.concurrency}"
        place = f"{gate.model}.{gate.arm}.{load}" if gate.model else summary.name
        result = None if gate.passed else Failure
        return junit_case(place, gate.name, gate.message, result, kind=gate.kind)

    suites = {summary.name: map(case, summary.gates)}
    return junit_xml(summary.name, suites, run_id=summary.run_id, verdict=verdict_line(summary))
