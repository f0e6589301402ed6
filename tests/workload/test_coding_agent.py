"""`builtin:coding-agent` is the same everywhere, and is shaped like the real corpus."""

import numpy as np
import pytest

from abreast.workload.traces.corpus import describe, open_corpus

PERCENTILES = [10, 25, 50, 75, 90, 99]
REAL = {
    "input_tokens": [41_544, 65_779, 100_802, 134_348, 200_145, 511_604],
    "output_tokens": [103, 136, 217, 430, 912, 3801],
    "pause_s": [3.84, 5.43, 9.41, 22.98, 111, 1890],
    "requests": [8, 21.25, 48, 97.25, 153.3, 380.1],
    "medians": [100_802, 217],
    "uncacheable_share": 0.03778,
}


def shape_of(corpus):
    turns, stats = corpus.turns(), describe(corpus)
    values = {name: turns[name] for name in ("input_tokens", "output_tokens", "pause_s")}
    values["requests"] = [info.requests for info in corpus.traces]
    return {name: np.percentile(each, PERCENTILES) for name, each in values.items()} | {
        "medians": [stats.input_tokens.p50, stats.output_tokens.p50],
        "uncacheable_share": 1 - stats.ideal_cache_hit_rate,
    }


@pytest.fixture(scope="module")
def generated():
    with open_corpus("builtin:coding-agent") as corpus:
        yield corpus


def test_the_traces_never_change(generated):
    # Stored runs are pinned to this digest, so other traces need another name.
    assert generated.sha256 == "9899460d7e81e1b0a4f37299193327663b6310afd216eabe2193fa6704b0bf62"
    assert generated.notes == []


def test_the_quantiles_are_near_those_of_real_traces(generated):
    for name, figures in shape_of(generated).items():
        assert figures == pytest.approx(REAL[name], rel=0.02 if name == "medians" else 0.17), name


def test_sessions_have_parallel_subagents_and_compactions(generated):
    turns = generated.turns()
    with_subagents = [turn for turn in generated.session(24).turns if turn.inner_index == 0]
    assert len(with_subagents) == 2
    assert len({turn.recorded_start_s for turn in with_subagents}) == 1
    before, after = turns[:-1], turns[1:]
    shrinks = (after["turn"] > 0) & (after["input_tokens"] < 0.7 * before["input_tokens"])
    assert (shrinks & (before["input_tokens"] > 140_000)).sum() > 20


@pytest.mark.real_data
def test_those_are_the_real_corpus_s_quantiles(shared):
    with open_corpus(shared / "data/weka/corpus.jsonl.xz") as corpus:
        for name, figures in shape_of(corpus).items():
            assert figures == pytest.approx(REAL[name], rel=0.001), name
