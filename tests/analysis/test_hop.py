"""The hop alone: paired differences without the model server's own time."""

import itertools
import random
import time

import pytest
from support.command import write_recipe
from support.made_up import delay, made_up_summary
from support.scripted import DONE, chunk, delta, event, scripted, stream, usage

import abreast


def noisy_upstream(hop_ms, seed=0, *, reports=lambda record: True):
    """The server takes up to two more seconds at random, and the proxy adds `hop_ms`."""
    chance = random.Random(seed)

    def change(record):
        delay(record, chance.uniform(0, 2000))
        if reports(record):
            record.upstream_ttft_ms, record.upstream_e2e_ms = record.ttft_ms - 3, record.e2e_ms - 4
        delay(record, hop_ms * (record.arm == "proxy") + chance.uniform(0, 0.1))

    return change


def test_a_hop_is_seen_through_noise_that_hides_it_from_the_plain_overhead(tmp_path):
    summary = made_up_summary(tmp_path / "run", noisy_upstream(20))
    [found] = summary.comparisons
    assert found.ttft_ms.low < 0 < found.ttft_ms.high
    for hop in (found.hop_ttft_ms, found.hop_e2e_ms):
        assert hop.pairs == 32
        assert [hop.low, hop.delta, hop.high] == pytest.approx([20] * 3, abs=0.1)
    for format in ("markdown", "html"):
        report = abreast.render(summary, format)
        assert "cannot tell proxy from direct" in report.lower()
        assert "own time: +20.0 ms" in report
        assert "The hop alone" in report


def test_without_the_time_of_both_arms_there_is_no_figure_and_its_gate_fails(tmp_path):
    change = noisy_upstream(20, reports=lambda record: record.arm == "direct")
    gates = [{"metric": "hop_ttft_ms.delta", "max": 10_000}]
    summary = made_up_summary(tmp_path / "run", change, gates=gates)
    [found] = summary.comparisons
    assert (found.hop_ttft_ms, found.hop_e2e_ms, summary.verdict) == (None, None, "fail")
    assert "hop alone" not in abreast.render(summary)


def test_the_answer_says_when_only_some_pairs_have_it(tmp_path):
    summary = made_up_summary(tmp_path / "run", noisy_upstream(20, reports=lambda r: r.turn == 0))
    assert "over the 8 pairs that report that time" in abreast.render(summary)


def test_replies_of_unlike_length_count_to_the_first_token_only(tmp_path):
    noise = noisy_upstream(20)

    def change(record):
        noise(record)
        record.output_tokens -= 10 * (record.arm == "proxy" and record.turn == 0)

    [found] = made_up_summary(tmp_path / "run", change).comparisons
    assert (found.hop_ttft_ms.pairs, found.hop_e2e_ms.pairs) == (32, 24)


@pytest.mark.parametrize(("second_ms", "expected"), [(21, "agree"), (30, "differ")])
def test_two_runs_are_compared_on_it(tmp_path, second_ms, expected):
    made_up_summary(tmp_path / "a", noisy_upstream(20, seed=1))
    made_up_summary(tmp_path / "b", noisy_upstream(second_ms, seed=2))
    figures = abreast.diff(tmp_path / "a", tmp_path / "b").figures
    agreement = {f.metric: f.agreement for f in figures if f.metric.endswith(".delta")}
    assert agreement["hop_ttft_ms.delta"] == agreement["hop_e2e_ms.delta"] == expected
    assert agreement["ttft_ms.delta"] == "cannot tell"


def test_the_time_that_a_server_reports_reaches_the_records_and_the_summary(tmp_path):
    waits_ms = itertools.cycle([2, 9, 5])

    def answer(request):
        time.sleep((worked_ms := next(waits_ms)) / 1000)
        timings = {"prompt_ms": worked_ms, "predicted_ms": 0}
        token = event({"choices": [{"delta": {"content": "hi"}}], "timings": timings})
        request.send(stream(token, end=False))
        ending = (delta("stop"), usage(prompt_tokens=9, completion_tokens=1), DONE, b"")
        return b"".join(map(chunk, ending))

    with scripted(answer) as served:
        recipe = write_recipe(tmp_path, {"direct": served.url(), "proxy": served.url()})
        [found] = abreast.run(recipe, out=tmp_path / "run").summary.comparisons
    assert found.hop_ttft_ms.pairs == found.hop_e2e_ms.pairs == found.pairs > 0
