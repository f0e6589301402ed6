"""An arm looks no better for calling a bad ending a good one."""

import csv

import pytest
from support.made_up import made_up_summary, on, setting

import abreast

TWO_ROUNDS = {"rounds": 2, "sessions": 100}


def stop_short(record, tokens=5):
    record.finish_reason, record.output_tokens, record.chunks = "stop", tokens, tokens
    record.bursts = tokens


def abort(record):
    """As an earlier version wrote it: with the reason, but as a success."""
    stop_short(record)
    record.finish_reason = "abort"


def failures(folder, change, sessions=2):
    """Return each arm's failures, and the arms that are said to hide some."""
    summary = made_up_summary(folder, change, sessions=sessions, load=TWO_ROUNDS)
    hiding = [finding.arm for finding in summary.findings if finding.code == "failures_hidden"]
    return [point.errors for point in summary.points], hiding


def test_a_stored_bad_ending_is_a_failure_that_is_still_billed(tmp_path):
    def filtered(record):
        record.finish_reason = "content_filter" if record.turn == 2 else "length"

    direct, proxy = made_up_summary(tmp_path, on("proxy", filtered), load=TWO_ROUNDS).points
    assert (proxy.errors, proxy.e2e_ms.count) == ({"refused": 4}, 12)
    assert proxy.cost_usd == direct.cost_usd


def test_an_unknown_reason_is_reported_and_no_failure(tmp_path):
    summary = made_up_summary(tmp_path, on("proxy", setting(finish_reason="dusk")), load=TWO_ROUNDS)
    [finding] = summary.findings
    assert (finding.code, summary.points[1].failed) == ("unknown_ending", 0)
    assert "`dusk`" in finding.message


@pytest.mark.parametrize(("honest", "hiding"), [("direct", "proxy"), ("proxy", "direct")])
def test_where_replies_run_to_their_limit_short_ones_are_the_same_fault(tmp_path, honest, hiding):
    def change(record):
        if (record.arm, record.turn) == (honest, 1):
            abort(record)
        elif (record.arm, record.turn) == (hiding, 2):
            stop_short(record, 9)

    errors, found = failures(tmp_path, change, sessions=5)
    assert sorted(errors, key=str) == [{"aborted": 10}, {"hidden_failure": 10}]
    assert found == [hiding]
    rows = csv.DictReader("".join(abreast.export_records_csv(tmp_path)).splitlines())
    failed = [(row["arm"], row["turn"], row["e2e_ms"]) for row in rows if row["ok"] == "false"]
    assert sorted(failed) == sorted([(honest, "1", ""), (hiding, "2", "")] * 10)


@pytest.mark.parametrize(("tokens", "hidden"), [(5, {"hidden_failure": 4}), (9, {})])
def test_where_models_stop_by_themselves_only_the_same_stop_tells(tmp_path, tokens, hidden):
    def change(record):
        stop_short(record, tokens if record.turn == 1 else 12)
        if (record.arm, record.turn) == ("direct", 1):
            abort(record)

    assert failures(tmp_path, change) == ([{"aborted": 4}, hidden], ["proxy"] * bool(hidden))


@pytest.mark.parametrize("filtered", [1, 4])
def test_a_few_early_stops_are_no_failures_because_another_arm_has_some(tmp_path, filtered):
    def change(record):
        place = record.round, record.turn, int(record.session[-1])
        if record.arm == "direct" and place[:2] == (0, 1) and place[2] < filtered:
            abort(record)
        elif record.arm == "proxy" and place[:2] == (1, 2) and place[2] < 4:
            stop_short(record, 9)

    summary = made_up_summary(tmp_path, change, sessions=9, load=TWO_ROUNDS)
    codes = {finding.code for finding in summary.findings}
    assert (summary.points[1].failed, "failures_hidden" in codes) == (0, False)
    assert ("unlike_endings" in codes) == (filtered > 1)


def test_wrong_answers_that_are_all_as_long_as_a_refusal_are_no_failures(tmp_path):
    def change(record):
        stop_short(record)
        record.planned_output_tokens, record.reward = None, float(record.turn == 0)
        if (record.arm, record.turn) == ("direct", 1):
            abort(record)

    assert failures(tmp_path, change) == ([{"aborted": 4}, {}], [])


def test_a_limit_that_went_to_hidden_reasoning_is_no_failure(tmp_path):
    def change(record):
        if record.turn == 1:
            (abort if record.arm == "direct" else setting(chunks=0))(record)

    assert failures(tmp_path, change) == ([{"aborted": 4}, {}], [])


def test_a_route_that_drops_ignore_eos_is_not_failed_for_one_abort_elsewhere(tmp_path):
    def change(record):
        if record.arm == "proxy":
            stop_short(record, 12)
        elif (record.round, record.session, record.turn) == (0, "trace0#0", 1):
            abort(record)

    assert failures(tmp_path, change) == ([{"aborted": 1}, {}], [])


def test_an_arm_that_finishes_what_another_aborts_is_better(tmp_path):
    change = on("direct", lambda record: abort(record) if record.turn == 1 else None)
    assert failures(tmp_path, change) == ([{"aborted": 4}, {}], [])
