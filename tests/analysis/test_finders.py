"""A finding is one function and one row of the table."""

import textwrap
from collections.abc import Iterator
from decimal import Decimal

import msgspec
import pytest
from support.made_up import arm, delay, made_up_run, made_up_rung, on, setting

import abreast
from abreast.analysis import findings, view
from abreast.analysis.findings import Row
from abreast.analysis.summary import Finding

STALLS = on("proxy", setting(longest_stall_ms=2000.0))


@pytest.fixture
def find_long_stalls():
    """The example in the view's docstring."""
    names = {"Iterator": Iterator, "Finding": Finding, "RungView": view.RungView}
    exec(textwrap.dedent(view.__doc__.split("\n\n")[1]), names)
    return names["find_long_stalls"]


def test_a_finder_is_tried_on_a_made_up_rung(tmp_path, find_long_stalls):
    [found] = find_long_stalls(made_up_rung(tmp_path / "stalling", STALLS))
    assert (found.code, found.arm, found.figures) == ("long_stalls", "proxy", {"requests": 32})
    assert list(find_long_stalls(made_up_rung(tmp_path / "healthy"))) == []


def test_its_row_puts_it_in_the_reports_and_can_bar_publishing(
    tmp_path, monkeypatch, find_long_stalls
):
    row = Row(find_long_stalls, bars_publishing="replies stalled")
    monkeypatch.setattr(findings, "FINDERS", [*findings.FINDERS, row])
    summary = made_up_run(tmp_path, STALLS, models=[{"name": "a"}, {"name": "b"}])
    assert [(found.code, found.model) for found in summary.findings] == [
        ("long_stalls", "a"),
        ("long_stalls", "b"),
    ]
    assert summary.not_publishable_because.count("replies stalled (long_stalls)") == 1
    for format in ("markdown", "html", "json"):
        assert "stalled a second longer in 32 replies" in abreast.render(summary, format)
    assert (summary.verdict, abreast.verify(tmp_path).intact) == ("pass", True)


def faulty_run(folder):
    """Two rungs, listed heaviest first, with faults of arms, of rungs and of ledgers."""

    def change(record):
        record.in_flight = record.concurrency
        delay(record, 100 * (record.concurrency - 1))
        if record.arm == "direct":
            record.output_tokens, record.cached_tokens = 7, 0
        else:
            record.tpot_ms, record.bursts, record.chunks = 5.0, 2, 21

    load = {"concurrency": [4, 1], "rounds": 2, "sessions": 4}
    return made_up_run(
        folder,
        change,
        load=load,
        report={"metered": {"requests": Decimal(9), "cost_usd": Decimal(0)}},
    )


def test_findings_come_rung_by_rung_and_arm_by_arm_with_the_ledgers_last(tmp_path):
    listed = [(f.concurrency, f.arm, f.code) for f in faulty_run(tmp_path).findings]
    faults = [("direct", "output_length_ignored"), ("proxy", "buffering"), ("direct", "cache_loss")]
    assert listed == [
        *((1, *fault) for fault in faults),
        *((4, *fault) for fault in faults),
        (4, "direct", "upstream_saturated"),
        *((lanes, name, "ledger_mismatch") for lanes in (4, 1) for name in ("direct", "proxy")),
    ]


def test_the_figures_are_the_same_without_any_finder(tmp_path, monkeypatch):
    summary = faulty_run(tmp_path)
    assert [point.tpot_ms.p50 for point in summary.points] == [10, None, 10, None]
    assert [each.upstream_saturated for each in summary.comparisons] == [False, True]
    monkeypatch.setattr(findings, "FINDERS", [])
    assert abreast.summarise(tmp_path) == msgspec.structs.replace(summary, findings=[])


def test_writing_to_a_column_changes_no_request(tmp_path):
    [only] = made_up_rung(tmp_path, arms=[arm("only")]).arms
    only.requests.ttft_ms[:] = 0
    assert set(only.requests.ttft_ms) == {100}
