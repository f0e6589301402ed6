"""The end of a timed run cuts long replies off, which says nothing against a healthy arm."""

import pytest
from support.made_up import fail, made_up_summary

from abreast.records import HarnessReport


def run_with_cut_offs(folder, limit):
    """A quarter of the requests are cut off after 30 s. The others take 10 ms for a token."""

    def cut_off(record):
        if record.turn == 3:
            fail(record, "cut_off: still running when the harness ended")
            record.planned_output_tokens, record.total_ms = limit, 30_000.0

    load, report = {"rounds": 1, "duration_s": 5}, {"harness": HarnessReport(version="1")}
    return made_up_summary(folder, cut_off, engine="agentx", load=load, report=report)


@pytest.mark.parametrize(("limit", "on_pace"), [(3000, 2), (2900, 0)], ids=["long", "hung"])
def test_a_long_reply_is_told_from_a_hung_one(tmp_path, limit, on_pace):
    point = run_with_cut_offs(tmp_path, limit).points[0]
    assert (point.errors, point.harness.cut_off_on_pace) == ({"cut_off": 2}, on_pace)


@pytest.mark.parametrize(("limit", "reasons"), [(3000, []), (2900, ["too_many_errors"])])
def test_only_a_hung_one_counts_against_max_error_rate(tmp_path, limit, reasons):
    assert run_with_cut_offs(tmp_path, limit).reasons == reasons
