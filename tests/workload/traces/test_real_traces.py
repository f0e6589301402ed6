"""Real traces, against what the official harness sent for them."""

import hashlib
import json
import lzma

import numpy as np
import pytest
from support.made_traces import PlainPrompts, in_whole_blocks
from support.needs import unavailable
from tokenizers import Tokenizer

from abreast.errors import InputError
from abreast.files.hub import download_tokenizer
from abreast.workload.text import SALT_TOKENS, load_vocabulary
from abreast.workload.traces.corpus import describe, open_corpus

pytestmark = pytest.mark.real_data

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def sessions(shared):
    with open_corpus(shared / "data/weka/oracle") as corpus:
        return {info.id: corpus.session(index) for index, info in enumerate(corpus.traces)}


@pytest.fixture(scope="module")
def requests(shared, sessions):
    """Each request of the harness, in the order sent, with our session and turn index for it."""
    ours = {
        (turn.stream, turn.number): (session, index)
        for session in sessions.values()
        for index, turn in enumerate(session.turns)
    }
    lines = (shared / "data/agentx/harness-requests.jsonl").read_text().splitlines()
    rows = {(row["conversation_id"], row["turn_index"]): row for row in map(json.loads, lines)}
    assert len(rows) == 115
    assert rows.keys() == ours.keys()
    return [(row, *ours[key]) for key, row in rows.items()]


def source_kind(session, turn):
    if turn.inner_index is not None:
        return "weka_subagent"
    return "weka_main" if turn.stream == session.trace_id else "weka_flat"


def test_every_request_is_planned_as_the_harness_planned_it(sessions, requests):
    vocabulary = load_vocabulary(None)
    plays = {
        name: PlainPrompts(session, vocabulary, seed=42, salt=vocabulary.salt(name))
        for name, session in sessions.items()
    }
    for row, session, index in requests:
        turn, prompts = session.turns[index], plays[session.trace_id]
        messages = prompts.build(index)
        ours = {
            "trace_id": session.trace_id,
            "source_kind": source_kind(session, turn),
            "source_outer_idx": turn.outer_index,
            "source_inner_idx": turn.inner_index,
            "max_tokens": turn.output_tokens,
            "recorded_in": turn.input_tokens,
            "planned_lcp_tokens": prompts.mark_sent(index) // 64 * 64,
        }
        assert ours == {field: row[field] for field in ours}
        theirs = zip(row["roles"], row["planned_message_tokens"], strict=True)
        layout = [(role, text.count(b" ")) for role, text in messages]
        assert in_whole_blocks(layout, 64) == in_whole_blocks(theirs, 64)


def test_lengths_and_shared_prefixes_hold_under_a_real_tokenizer(requests):
    try:
        tokenizer = Tokenizer.from_file(str(download_tokenizer(TOKENIZER))).compile()
    except InputError as error:
        unavailable(str(error))
    vocabulary = load_vocabulary(TOKENIZER)
    encoded, sent, plays = {}, {}, {}
    for row, session, index in requests:
        new = PlainPrompts(session, vocabulary, seed=42, salt=vocabulary.salt(session.trace_id))
        prompts = plays.setdefault(session.trace_id, new)
        texts = [text for _, text in prompts.build(index)]
        for text in set(texts) - encoded.keys():
            encoded[text] = np.array(tokenizer.encode(text.decode(), add_special_tokens=False).ids)
        tokens = np.concatenate([encoded[text] for text in texts])
        earlier = sent.setdefault(session.trace_id, [])
        shared_tokens = max((common_prefix(tokens, other) for other in earlier), default=0)
        earlier.append(tokens)

        assert len(tokens) == row["recorded_in"]
        assert len(tokens) == pytest.approx(row["prompt_tokens"], rel=0.02)
        assert shared_tokens == pytest.approx(prompts.mark_sent(index), abs=SALT_TOKENS)
        # Here the harness's own text tokenizes differently where two streams split it differently.
        if (row["conversation_id"], row["turn_index"]) != ("trace_0489", 8):
            assert shared_tokens == pytest.approx(row["lcp_tokens"], rel=0.025, abs=64)


def common_prefix(one, other):
    size = min(len(one), len(other))
    return int(np.append(one[:size] != other[:size], True).argmax())


def test_the_ideal_hit_count_is_the_harness_s_and_the_partial_blocks(shared):
    with open_corpus(shared / "data/weka/oracle") as corpus:
        partial_blocks = sum(info.cacheable_tokens for info in corpus.traces) - 79_669 * 64
        assert 0 < partial_blocks < (115 - 13) * 64
        assert describe(corpus).streams == 13


def test_the_whole_corpus_plans(shared):
    path = shared / "data/weka/corpus.jsonl.xz"
    with open_corpus(path) as corpus:
        stats = describe(corpus)
        for index in range(len(corpus.traces)):
            session = corpus.session(index)
            for number, turn in enumerate(session.turns):
                assert all(wait.turn < number for wait in turn.waits)
                assert bool(turn.waits) == (number > 0)
            assert session.layout(-1)[-1][0] == "user"
    assert (stats.traces, stats.subagent_groups, stats.total_model_requests) == (350, 25, 25_226)
    assert (stats.total_input_tokens, stats.total_output_tokens) == (2_957_358_181, 11_179_688)
    with lzma.open(path) as file:
        assert stats.sha256 == hashlib.file_digest(file, "sha256").hexdigest()
