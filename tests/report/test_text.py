"""Text from a server or a user stays text in every format."""

import csv
import io
import json
import re
import unicodedata
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from support.in_process import command
from support.made_up import PRICE, arm, delay, fail, made_up_run
from support.pages import Page

import abreast
from abreast.conformance.check_report import check_report, write_logs, write_report
from abreast.conformance.results import ApiRoute, CheckReport, CheckResult, GatewayResult
from abreast.report.progress import Progress, ProgressLine
from abreast.report.run_report import run_report
from abreast.report.terminal import print_document

MARKUP = "=1+1;@a <b>x</b> [a](http://b.example) ![i](j) *s* `c` a|b [bold]r[/] &amp; ]]>"
NAME = f"{MARKUP}\x9b\u200f\u202e\u2066\u2028"  # a recipe refuses the rest in a name
HOSTILE = f"{NAME}\x01\x07\x1b[2J\x7f\x85\r\n\t# h"
SHOWN = MARKUP + r"\x9b\u200f\u202e\u2066\u2028"
FORMATS = [
    "run.md",
    "run.html",
    "run.xml",
    "run.txt",
    "run.json",
    "inferencex.json",
    "points.csv",
    "records.csv",
    "diff.md",
    "diff.html",
    "diff.json",
    "check/report.md",
    "check/report.html",
    "check/junit.xml",
    "check/check.json",
    "check/logs/gateway.log",
    "check.txt",
    "progress.txt",
]


def in_terminal(document):
    print_document(document, output := io.StringIO())
    return output.getvalue()


def checked(text):
    evidence = {"reason": text, "sent": text, "arrived": text, "curl": text}
    outcomes = {"reply.text": "fail", "request.seed": "pass", "usage.plain": "not tested"}
    gateway = GatewayResult(
        name=text,
        version=text,
        verdict="fail",
        seconds=1,
        routes=[ApiRoute(api="chat", url=text, model=text, upstream_api="chat")],
        checks=[
            CheckResult(name=n, api="chat", outcome=o, **evidence) for n, o in outcomes.items()
        ],
    )
    return CheckReport(
        abreast_version="0",
        started="today",
        verdict="fail",
        only=[text],
        unneeded_waivers=[text],
        gateways=[gateway],
    )


def everything_written(folder, name, text):
    """Return each of the formats, with the text wherever a server or a user can put one."""

    def change(record):
        record.served_model = record.finish_reason = record.response_id = text
        if (record.round, record.session, record.turn) == (0, "trace0#0", 0):
            fail(record, f"http_500: {text}")

    settings = {
        "name": name,
        "description": f"1. {text}",
        "arms": [arm("direct"), arm(name)],
        "models": [{"name": name, "price": PRICE}],
    }
    run, slower = folder / "run", folder / "slower"
    summary = made_up_run(run, change, **settings)
    made_up_run(slower, lambda record: delay(record, 40), **settings)
    diff = abreast.diff(run, slower)
    (folder / "check").mkdir()
    write_report(folder / "check", checked(text))
    write_logs(folder / "check", {"gateway": [text]}, str)
    line = ProgressLine(progress := io.StringIO())
    line.update(Progress(text, 1, 0, 0.5, None))
    line.say(text)
    files = (path for path in (folder / "check").rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes().decode() for path in files} | {
        "run.md": abreast.render(summary, "markdown"),
        "run.html": abreast.render(summary, "html"),
        "run.xml": abreast.render(summary, "junit"),
        "run.txt": in_terminal(run_report(summary)),
        "run.json": abreast.render(summary, "json"),
        "inferencex.json": command("report", "run", "--format", "inferencex", cwd=folder).stdout,
        "diff.json": command("diff", "run", "slower", "--json", cwd=folder).stdout,
        "points.csv": abreast.render(summary, "csv"),
        "records.csv": "".join(abreast.export_records_csv(run)),
        "diff.md": abreast.render(diff, "markdown"),
        "diff.html": abreast.render(diff, "html"),
        "check.txt": in_terminal(check_report(checked(text))),
        "progress.txt": progress.getvalue(),
    }


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    tame = "x" * len(SHOWN)  # as long, so that the charts are laid out alike
    texts = (NAME, HOSTILE), (tame, "tame")
    return [everything_written(tmp_path_factory.mktemp("text"), *each) for each in texts]


def read(name, content):
    """Return the structure that a format's own reader finds, and the text."""
    match name.rpartition(".")[2]:
        case "md":
            markdown = MarkdownIt("commonmark").enable(["table", "strikethrough"])
            return read(".html", markdown.render(content))
        case "html":
            return Page(content).tags, Page(content).text
        case "xml":
            nodes = list(ElementTree.fromstring(content).iter())
            return [node.tag for node in nodes], " ".join(node.get("name", "") for node in nodes)
        case "csv":
            rows = list(csv.reader(io.StringIO(content)))
            formulas = [re.findall(r"(?:^|;)\s*[=+@]", cell) for row in rows for cell in row]
            return (formulas, content.count("\n")), content.replace("'", "")
        case "json":
            return content.count("\n"), json.dumps(json.loads(content))
        case "log":
            return content.count("\n"), content
    return content.count("\n\n"), content  # a terminal's paragraphs


@pytest.mark.parametrize("name", FORMATS)
def test_hostile_text_is_shown_and_does_nothing(written, name):
    hostile, tame = (each[name] for each in written)
    lines = hostile.split("\r\n" if name.endswith(".csv") else "\n")
    assert [c for c in "".join(lines) if unicodedata.category(c) in ("Cc", "Cf", "Zl")] == []
    structure, text = read(name, hostile)
    assert structure == read(name, tame)[0]
    expected = json.dumps(NAME)[1:-1] if name.endswith(".json") else SHOWN
    assert "".join(expected.split()) in "".join(text.split())  # a terminal wraps it
