"""How prompts divide into messages, at any scale."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.made_traces import any_trace, call, marker, plan, trace, write

from abreast.errors import InputError
from abreast.workload.traces.corpus import open_corpus


def layouts(*requests, scale=1, **fields):
    """Write each turn's messages like `s128 u69`: the role's initial and the tokens."""
    session = plan(trace(*requests, **fields), scale=scale)
    return [
        " ".join(f"{role[0]}{tokens}" for role, tokens in session.layout(index))
        for index in range(len(session.turns))
    ]


def test_the_system_message_is_the_tools_and_system_prompt_in_whole_blocks():
    assert layouts(call(0, [1, 2, 3]), tool_tokens=60, system_tokens=10) == ["s128 u69"]
    assert layouts(call(0, [1, 2, 3])) == ["u197"]
    assert layouts(call(0, [1]), system_tokens=9000) == ["s64 u5"]


def test_new_blocks_are_the_last_reply_and_then_the_user_s():
    assert layouts(call(0, [1], out=65), call(2, [1, 2, 3, 4]))[1] == "u69 a123 u69"


def test_a_prompt_without_filler_still_ends_with_the_user():
    assert layouts(call(0, [1], out=500), call(2, [1, 2, 3], filler=0))[1] == "u69 a59 u64"
    assert layouts(call(0, [1, 2], filler=0), system_tokens=128) == ["s64 u64"]


def test_adjacent_messages_of_one_role_stay_apart():
    assert layouts(call(0, [1], out=0), call(2, [1, 2]))[1] == "u69 u64"


def test_a_message_of_under_a_block_is_sent_again():
    requests = call(0, [1]), call(2, [1, 2]), call(4, [1, 2], filler=9), call(6, [1, 2, 3])
    assert layouts(*requests)[1:] == ["u69 a59 u5", "u69 a59 u5 u4", "u69 a59 u5 u4 a55 u5"]


def test_a_repeated_call_is_the_same_prompt_and_a_shorter_one_is_cut_at_its_last_block():
    requests = call(0, [1]), call(2, [1]), call(4, [1], filler=2)
    assert layouts(*requests) == ["u69", "u69", "u64 u2"]


def test_what_no_hash_id_covers_is_not_taken_to_be_repeated():
    assert layouts(call(0, [1], filler=200), call(2, range(1, 6)))[1] == "u64 a64 u197"


def test_a_compaction_cuts_the_history():
    requests = call(0, [1, 2, 3]), call(2, [1, 2, 3, 4, 5]), call(4, [1, 2, 8, 9])
    assert layouts(*requests, system_tokens=64)[2] == "s64 u64 a64 u69"


def test_no_reply_follows_when_no_user_message_survives():
    assert layouts(call(0, [1, 2]), call(2, [1, 8, 9]), system_tokens=64)[1] == "s64 u133"


def test_with_nothing_kept_the_system_message_is_gone():
    assert layouts(call(0, [9, 8]), call(2, [1, 2]), system_tokens=64) == ["s64 u69", "u133"]


def test_a_reply_stops_short_of_a_block_where_a_later_prompt_ends():
    requests = call(0, [1], out=500), call(2, [1, 2, 3, 4]), call(4, [1, 2, 3], filler=0)
    assert layouts(*requests)[1:] == ["u69 a59 u133", "u69 a59 u64"]


@pytest.mark.parametrize(("ids", "layout"), [([1, 2, 7], "s128 u69"), ([1, 6, 7], "u197")])
def test_a_hidden_chain_has_the_system_message_only_if_it_shares_those_blocks(ids, layout):
    assert layouts(call(0, [1, 2, 3]), call(0.5, ids), system_tokens=128)[1] == layout


def test_a_subagent_has_its_own_system_message():
    subagent = marker(2, "a", call(0, [5, 6, 7]), tool_tokens=100)
    assert layouts(call(0, [1, 2]), subagent, system_tokens=64) == ["s64 u69", "s128 u69"]


def test_an_id_for_a_partial_last_block_is_passed_over():
    requests = call(0, [1, 2, 90], filler=-20), call(2, [1, 2, 3, 4, 91], filler=-1)
    assert layouts(*requests) == ["u172", "u172 a20 u127"]


def test_the_block_size_is_the_trace_s_own():
    requests = call(0, [1, 2, 3], block=8), call(2, range(1, 7), block=8)
    assert layouts(*requests, block_size=8, system_tokens=9) == ["s16 u13", "s16 u13 a11 u13"]


def test_a_message_that_scaling_would_empty_keeps_one_token():
    requests = call(0, [1, 2, 3, 4]), call(2, [1, 2, 3, 4, 5])
    assert layouts(*requests, scale=8)[1] == "u32 a7 u1"
    assert layouts(*requests, scale=64)[1] == "u4 u1"  # and what was sent before stays as it was


@pytest.mark.parametrize("scale", [3, 128, 0])
def test_a_scale_must_divide_the_block_size(tmp_path, scale):
    with pytest.raises(InputError, match="one of: 1, 2, 4, 8, 16, 32, 64"):
        open_corpus(write(tmp_path, trace(call(0, [1]))), scale=scale)


@given(any_trace(), st.sampled_from([1, 2, 8, 64]))
def test_scaling_changes_lengths_and_leaves_out_only_what_has_no_token(written, scale):
    whole, scaled = plan(written), plan(written, scale=scale)
    assert scaled.block_size == 64 // scale
    for index, (before, after) in enumerate(zip(whole.turns, scaled.turns, strict=True)):
        for field in ("stream", "number", "recorded_start_s", "recorded_end_s", "waits", "blocks"):
            assert getattr(after, field) == getattr(before, field)
        source = written["requests"][after.outer_index]
        source = source if after.inner_index is None else source["requests"][after.inner_index]
        roles, lengths = zip(*scaled.layout(index), strict=True)
        recorded = whole.layout(index)
        remaining = iter(role for role, _ in recorded)
        assert all(role in remaining for role in roles)
        assert len(roles) == len(recorded) or min(tokens for _, tokens in recorded) < 2 * scale
        assert roles[-1] == "user"
        assert min(lengths) >= 1
        assert sum(lengths) == after.input_tokens == max(source["in"] // scale, 1)
        assert after.output_tokens == max(1, -(-source["out"] // scale))
