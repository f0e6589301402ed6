import json

import pytest
from support.in_process import command
from support.made_up import arm, delay, made_up_evidence, on, setting

import abreast


def overhead(*by_round):
    return on("proxy", lambda record: delay(record, by_round[record.round]))


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return made_up_evidence(tmp_path_factory.mktemp("diff") / "first", overhead(20, 21, 19, 20))


def figure(diff, metric):
    [found] = [f for f in diff.figures if (f.arm, f.metric) == ("proxy", metric)]
    return found


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        ((21, 20, 20, 19), "agree"),
        ((40, 41, 39, 40), "differ"),
        ((0, 40, 10, 30), "cannot tell"),  # the same median, and far too noisy to confirm it
        ((10, 90, 20, 70), "cannot tell"),
    ],
)
def test_agreement_needs_a_narrow_interval(tmp_path, first, second, expected):
    made_up_evidence(tmp_path / "second", overhead(*second))
    diff = abreast.diff(first, tmp_path / "second")
    assert figure(diff, "ttft_ms.delta").agreement == diff.agreement == expected


def test_differences_between_rounds_that_both_runs_share_are_no_noise(tmp_path):
    for name in ("a", "b"):
        made_up_evidence(tmp_path / name, overhead(5, 400, 50, 900))
    assert abreast.diff(tmp_path / "a", tmp_path / "b").agreement == "agree"


def test_one_round_can_confirm_nothing(tmp_path):
    for name in ("a", "b"):
        made_up_evidence(tmp_path / name, load={"rounds": 1, "sessions": 2})
    diff = abreast.diff(tmp_path / "a", tmp_path / "b")
    assert {found.agreement for found in diff.figures} == {"cannot tell"}


def test_a_figure_that_only_one_run_has_is_no_agreement(tmp_path, first):
    made_up_evidence(tmp_path / "second", on("proxy", setting(tpot_ms=None)))
    assert (
        figure(abreast.diff(first, tmp_path / "second"), "tpot_ms.p50").agreement == "cannot tell"
    )


def test_an_invalid_or_altered_run_is_refused(tmp_path, first):
    made_up_evidence(tmp_path / "short", unfinished=[3])
    with pytest.raises(abreast.EvidenceError, match="incomplete"):
        abreast.diff(first, tmp_path / "short")
    altered = made_up_evidence(tmp_path / "altered")
    (altered / "records.jsonl").write_text("")
    with pytest.raises(abreast.EvidenceError, match="does not match its digest"):
        abreast.diff(first, altered)


def test_runs_without_a_shared_point_are_refused_even_for_a_regression(tmp_path, first):
    made_up_evidence(tmp_path / "other", arms=[arm("elsewhere")])
    with pytest.raises(abreast.InputError, match="share no"):
        abreast.diff(first, tmp_path / "other", regression=True)


def test_the_command_refuses_unlike_recipes_unless_it_looks_for_a_regression(tmp_path, first):
    slower = tmp_path / "slower"
    made_up_evidence(slower, overhead(60, 60, 61, 59), seed=7)
    refused = command("diff", first, slower)
    assert (refused.returncode, "--regression" in refused.stderr) == (2, True)
    worse = command("diff", first, slower, "--regression")
    assert worse.returncode == 1
    assert "A regression, in 4 of 9 figures." in worse.stdout  # two medians and two means
    assert "bring-up evidence, not publishable" in worse.stdout
    better = command("diff", slower, first, "--regression", "--json")
    assert (better.returncode, json.loads(better.stdout)["agreement"]) == (0, "differ")


def test_cannot_tell_fails_the_command_only_when_strict(tmp_path, first):
    made_up_evidence(tmp_path / "noisy", overhead(0, 40, 10, 30))
    assert command("diff", first, tmp_path / "noisy").returncode == 0
    assert command("diff", first, tmp_path / "noisy", "--strict").returncode == 1


def test_harm_to_a_minority_is_a_regression(tmp_path):
    made_up_evidence(tmp_path / "before")
    made_up_evidence(
        tmp_path / "after", on("proxy", lambda record: delay(record, 150 * (record.turn == 3)))
    )
    diff = abreast.diff(tmp_path / "before", tmp_path / "after")
    assert {f.metric for f in diff.figures if f.worse} == {"ttft_ms.p90", "ttft_ms.mean_delta"}


def test_one_noisy_figure_among_many_needs_more_than_its_own_interval_to_differ(tmp_path, first):
    made_up_evidence(tmp_path / "noisy", overhead(35, 61, 39, 55))
    found = figure(abreast.diff(first, tmp_path / "noisy"), "ttft_ms.delta")
    assert found.low > found.tolerance / 2
    assert found.agreement == "cannot tell"
    assert abreast.diff(first, tmp_path / "noisy", regression=True).regressed


def test_a_quiet_figure_differs_however_noisy_the_others_are(tmp_path, first):
    def change(record):
        delay(record, (0, 900, 10, 400)[record.round])
        record.tpot_ms += (0.8, 1.4, 0.9, 1.3)[record.round]

    made_up_evidence(tmp_path / "second", on("proxy", change))
    assert figure(abreast.diff(first, tmp_path / "second"), "tpot_ms.p50").agreement == "differ"
