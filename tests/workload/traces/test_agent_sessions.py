"""A corpus of long sessions, against figures that are counted straight from its file."""

import hashlib
import lzma

import pytest
from support.agent_sessions import agent_session, calls_of, ideal_hit_tokens
from support.made_traces import PlainPrompts, jsonl

from abreast.workload.text import load_vocabulary
from abreast.workload.traces.corpus import describe, open_corpus

WRITTEN = [agent_session(seed) for seed in range(6)]
TEXT = jsonl(*WRITTEN).encode()


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    path = tmp_path_factory.mktemp("corpus") / "corpus.jsonl.xz"
    path.write_bytes(lzma.compress(TEXT, preset=0))
    with open_corpus(path) as corpus:
        yield corpus


def test_the_figures_are_the_files(corpus):
    stats, calls = describe(corpus), [each for written in WRITTEN for each in calls_of(written)]
    assert (stats.traces, stats.subagent_groups, stats.total_model_requests) == (6, 36, len(calls))
    assert stats.total_input_tokens == sum(each["in"] for each in calls)
    assert stats.total_output_tokens == sum(each["out"] for each in calls)
    assert stats.sha256 == hashlib.sha256(TEXT).hexdigest()


@pytest.mark.parametrize("number", range(len(WRITTEN)))
def test_each_call_is_planned_once_on_its_own_stream_at_its_recorded_size(corpus, number):
    session, written, vocabulary = corpus.session(number), WRITTEN[number], load_vocabulary(None)
    prompts = PlainPrompts(session, vocabulary, seed=42, salt=vocabulary.salt(written["id"]))
    assert len(session.turns) == len(calls_of(written))
    streams, cached = {}, []
    for index, turn in enumerate(session.turns):
        entry = written["requests"][turn.outer_index]
        recorded = entry if turn.inner_index is None else entry["requests"][turn.inner_index]
        agent = entry.get("agent_id") or ("main" if entry["model"] == "large" else turn.outer_index)
        assert streams.setdefault(agent, turn.stream) == turn.stream
        messages = prompts.build(index)
        assert sum(text.count(b" ") for _, text in messages) == recorded["in"]
        assert (messages[-1][0], turn.output_tokens) == ("user", max(1, recorded["out"]))
        assert [wait.turn for wait in turn.waits if wait.turn >= index] == []
        assert bool(turn.waits) == (index > 0)
        cached.append(prompts.mark_sent(index))
    assert len(set(streams.values())) == len(streams) == 1 + 4 + 6
    assert sum(tokens // 64 * 64 for tokens in cached) == ideal_hit_tokens(written)
    assert sum(cached) == corpus.traces[number].cacheable_tokens
