import csv
import io
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace
from support.in_process import command
from support.made_up import PRICE, arm, delay, made_up_run, on

import abreast
from abreast.analysis.arranged import Analysis
from abreast.analysis.numbers import dollars, duration, number, percent
from abreast.analysis.summary import Finding
from abreast.evidence.stored import StoredRun
from abreast.report.answer import answers
from abreast.report.inferencex import Deployment, to_inferencex
from abreast.report.run_report import run_report
from abreast.report.terminal import print_document

STAMP = "bring-up evidence, not publishable"


def in_terminal(summary):
    print_document(run_report(summary), output := io.StringIO())
    return output.getvalue()


@pytest.mark.parametrize(
    ("by_round", "sentence"),
    [
        (
            (25, 25.2, 24.8, 25),
            "proxy adds 25.0 ms to the first token (95% interval 24.7 to 25.3).",
        ),
        ((-9, -9.2, -8.8, -9), "proxy saves 9.0 ms to the first token (95% interval 8.7 to 9.3)."),
        (
            (-9, 20, 4, 6),
            "Cannot tell proxy from direct at the median first token: it adds at most 24.1",
        ),
        ((25,), "proxy added 25.0 ms to the first token (one round gives no interval)."),
    ],
)
def test_the_answer_comes_first_and_claims_no_more_than_the_interval(tmp_path, by_round, sentence):
    load = {"rounds": len(by_round), "sessions": 2}
    summary = made_up_run(tmp_path, on("proxy", lambda r: delay(r, by_round[r.round])), load=load)
    assert sentence in in_terminal(summary).splitlines()[1]


def test_the_headline_is_a_rung_without_queueing(tmp_path):
    def change(record):
        record.in_flight = record.concurrency
        delay(record, 900 if record.concurrency == 16 else 25 * (record.arm == "proxy"))

    summary = made_up_run(
        tmp_path, change, load={"concurrency": [16, 1], "rounds": 2, "sessions": 16}
    )
    [(_, sentence)] = answers(summary)
    assert sentence.startswith("proxy adds 25.0 ms to the first token at concurrency 1 (")
    assert "16*" in in_terminal(summary)


def test_a_single_arm_is_a_plain_benchmark(tmp_path):
    text = in_terminal(made_up_run(tmp_path, arms=[arm("only")]))
    assert "median first token after 100 ms and 84.0 output tokens/s" in text
    assert "Overhead" not in text


def test_long_names_and_large_figures_fit_100_columns_with_every_digit(tmp_path):
    def slow(record):
        delay(record, 123_456 + 1000 * record.round * (record.arm != "direct"))

    names = [{"name": "an-organisation/a-model-with-a-very-long-name-instruct-q8", "price": PRICE}]
    arms = [arm("direct"), arm("a-gateway-with-quite-a-long-name-too")]
    text = in_terminal(made_up_run(tmp_path, slow, arms=arms, models=names, sessions=8))
    assert max(map(len, text.splitlines())) <= 100
    assert "123,556 / 123,556 / 123,556" in text
    assert "+1,500 [-554, 3,554]" in text
    assert names[0]["name"] in text
    assert "…" not in text


def test_a_finding_of_any_name_is_shown_in_every_format(tmp_path):
    words = {"code": "unheard_of", "message": "Something new.", "next_step": "Look into it."}
    finding = Finding(model="m", arm="proxy", concurrency=None, **words)
    summary = replace(made_up_run(tmp_path), findings=[finding])
    for text in (in_terminal(summary), *(abreast.render(summary, f) for f in ("markdown", "html"))):
        assert [each for each in words.values() if each not in text] == []
    rows = csv.DictReader(io.StringIO(abreast.render(summary, "csv")))
    assert [row["findings"] for row in rows] == ["", "unheard_of"]
    aggregates = to_inferencex(Analysis(StoredRun(tmp_path)), summary, Deployment())
    assert [each["warnings"][1:] for each in aggregates] == [[], ["unheard_of: Something new."]]


def test_every_output_of_a_smoke_run_is_stamped(tmp_path):
    summary = made_up_run(tmp_path)
    for name in ("summary.json", "receipt.json", "report.md", "report.html", "junit.xml"):
        assert STAMP in (tmp_path / name).read_text()
    assert STAMP in in_terminal(summary)
    assert STAMP in " ".join(command("verify", tmp_path).stdout.split())


def test_junit_has_a_case_for_each_gate_and_the_command_follows_the_verdict(tmp_path):
    gates = [{"metric": "ttft_ms.delta", "max": 5}]
    made_up_run(tmp_path, on("proxy", lambda record: delay(record, 25)), gates=gates)
    done = command("report", tmp_path, "--format", "junit")
    suite = ElementTree.fromstring(done.stdout).find("testsuite")
    [failed] = suite.findall("testcase[failure]")
    assert (done.returncode, suite.get("tests"), suite.get("failures")) == (1, "7", "1")
    assert failed.attrib == {"classname": "m.proxy.c1", "name": "ttft_ms.delta <= 5"}
    assert (
        command("report", tmp_path, "--format", "markdown").stdout
        == (tmp_path / "report.md").read_text()
    )


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (number(None), "-"),
        (number(-0.001, signed=True), "+0.00"),
        (number(1234.5), "1,234"),
        (percent(0.996), "99.6%"),
        (percent(0.99999), ">99.9%"),
        (percent(0.00001), "<0.1%"),
        (dollars(None), "-"),
        (dollars(0.00001234), "$0.0000123"),
        (dollars(-1234.5, signed=True), "-$1,234.50"),
        (duration(3599), "1 h 0 min"),
    ],
)
def test_numbers_are_written_without_false_zeros(written, expected):
    assert written == expected


def test_the_answer_warns_when_abreast_itself_fell_behind(tmp_path):
    [(_, sentence)] = answers(made_up_run(tmp_path, report={"loop_lag_p90_ms": 40.0}))
    assert sentence.endswith("abreast itself fell behind, so do not rely on these times.")
