"""Write a run's gates as JUnit XML."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from abreast.analysis.summary import Summary
from abreast.report.answer import verdict_line
from abreast.report.document import printable


def to_junit(summary: Summary) -> str:
    """Return one test case for each gate on each point or comparison."""
    counts = {
        "name": printable(summary.name),
        "tests": str(len(summary.gates)),
        "failures": str(sum(not gate.passed for gate in summary.gates)),
        "errors": "0",
    }
    root = Element("testsuites", counts)
    suite = SubElement(root, "testsuite", counts)
    properties = SubElement(suite, "properties")
    for name, value in (("run_id", summary.run_id), ("verdict", verdict_line(summary))):
        SubElement(properties, "property", name=name, value=printable(value))
    for gate in summary.gates:
        place = f"{gate.model}.{gate.arm}.c{gate.concurrency}" if gate.model else summary.name
        case = SubElement(suite, "testcase", classname=printable(place), name=printable(gate.name))
        if gate.passed:
            SubElement(case, "system-out").text = printable(gate.message)
        else:
            SubElement(case, "failure", message=printable(gate.message), type=gate.kind)
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'
