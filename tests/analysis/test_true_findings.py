"""What chance or a busy machine can do raises no finding, and its planted twin does."""

import itertools

import numpy as np
import pytest
from support.made_up import arm, delay, made_up_summary, on, setting
from support.noise import DRIFTS, NOISES
from support.noisy_runs import Design, noisy_run

from abreast.analysis.chance import beyond_chance
from abreast.analysis.diff import diff_runs


def codes(summary):
    return {finding.code for finding in summary.findings}


@pytest.mark.parametrize(
    ("harms", "real"),
    [
        ([[1, 1]], True),  # few, and plain in each
        ([[1]], False),
        ([[1, 0], [1, 0], [1, 0], [1, 0]], False),  # steady, but too few requests
        ([[1] * 30, [0] * 30, [1] * 30, [0] * 30], False),  # two rounds' luck
        ([[1, 0] * 6, [1, 0, 0] * 4, [1, 1, 0] * 4, [1, 0] * 6], True),
        ([[0.1] * 8] * 4, True),
        ([[0.1] * 8, [0.01] * 8, [0.2] * 8, [0.05] * 8], False),  # small and unsteady
    ],
)
def test_a_harm_must_stand_out_among_requests_and_rounds(harms, real):
    rounds = np.repeat(np.arange(len(harms)), len(harms[0]))
    assert beyond_chance(np.ravel(harms).astype(float), rounds, plain=0.25, tries=2) == real


def test_a_few_cache_misses_are_no_loss_and_many_are(tmp_path):
    def missing(record):
        record.cached_tokens *= record.stream != "trace0" or record.turn < 3

    assert codes(made_up_summary(tmp_path / "few", on("proxy", missing))) == set()
    many = made_up_summary(tmp_path / "many", on("proxy", missing), turns=12)
    assert "cache_loss" in codes(many)


def test_one_miss_on_a_huge_prompt_does_not_put_a_lone_arm_under_the_trace(tmp_path):
    def huge_miss(record):
        if (record.round, record.stream, record.turn) == (0, "trace0", 3):
            record.input_tokens = record.planned_input_tokens = 101_000
            record.cacheable_tokens, record.cached_tokens = 100_000, 0

    assert codes(made_up_summary(tmp_path, huge_miss, arms=[arm("only")])) == set()


def test_two_lucky_quiet_requests_are_no_sign_of_a_queue(tmp_path):
    def lucky(record):
        record.in_flight = 1 if (record.turn, record.stream) == (0, "trace0") else 8
        delay(record, 120 * (record.in_flight > 1))

    load = {"concurrency": [8], "rounds": 2, "sessions": 8}
    assert codes(made_up_summary(tmp_path, lucky, load=load)) == set()


def test_a_slow_spell_in_which_requests_pile_up_is_no_queue(tmp_path):
    def spell(record):
        record.in_flight = 8 if record.round else 1
        delay(record, 400 * bool(record.round))

    load = {"concurrency": [8], "rounds": 4, "sessions": 8}
    assert codes(made_up_summary(tmp_path, spell, load=load)) == set()


@pytest.mark.parametrize("whose", ["the gateway's", "abreast's"])
def test_only_the_baselines_own_queue_saturates_the_upstream(tmp_path, whose):
    def loaded(record):
        record.in_flight, late_ms = record.concurrency, 400.0 * (record.concurrency > 1)
        record.clock_lag_ms = late_ms * (whose == "abreast's")
        delay(record, late_ms * (whose == "abreast's" or record.arm == "proxy"))

    load = {"concurrency": [1, 8], "rounds": 2, "sessions": 8}
    summary = made_up_summary(tmp_path, loaded, load=load)
    assert not any(comparison.upstream_saturated for comparison in summary.comparisons)


@pytest.mark.parametrize(
    ("bursts", "expected"),
    [((1, 1, 2, 7), set()), ((3, 5, 8, 12), set()), ((5, 5, 6, 5), {"buffering"})],
    ids=["a starved server", "a starved proxy", "a buffer"],
)
def test_bunching_is_buffering_only_if_all_replies_have_it_alike(tmp_path, bursts, expected):
    def bunched(record):
        setting(bursts=bursts[record.turn], longest_stall_ms=60.0)(record)

    assert codes(made_up_summary(tmp_path, on("proxy", bunched))) == expected


@pytest.mark.parametrize(("lengths", "found"), [((60, 50, 10), False), ((60, 50, 40), True)])
def test_unplanned_lengths_must_differ_by_more_than_sampling_does(tmp_path, lengths, found):
    def sampled(record):
        record.planned_output_tokens = None
        record.output_tokens = lengths[record.turn] if record.arm == "proxy" else 21

    summary = made_up_summary(
        tmp_path, sampled, sessions=1, turns=3, load={"rounds": 1, "sessions": 1}
    )
    assert ("output_length_ignored" in codes(summary)) == found


def test_faithful_runs_under_every_noise_raise_few_alarms():
    alarms = 0
    for seed, (noise, drift) in enumerate(itertools.product(NOISES, DRIFTS)):
        design = Design(rounds=4, requests=5, arms=2, noise=noise, drift=drift, mishaps=True)
        runs = [noisy_run(design, seed, luck) for luck in range(2)]
        alarms += sum(len(summary.findings) for _, summary in runs)
        alarms += diff_runs(*runs, regression=True).regressed
    assert alarms <= 1
