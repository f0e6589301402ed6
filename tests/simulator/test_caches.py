"""Each kind of cache, against the rules and examples in its provider's documentation."""

import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abreast.serving.dialects import DIALECTS
from abreast.serving.neutral import Message
from abreast.simulator.caches import BlockCache, Prompt, breakpoint_cache, marker_cache

BLOCK_TOKENS = 32
SYSTEM = Message("system", "s " * 1997)  # 2,000 tokens; the others have 10 each
USER, REPLY, RESULT = (Message(role, "w " * 7) for role in ("user", "assistant", "tool"))
MARKED, EXPLICIT = USER._replace(marker="short"), USER._replace(breakpoint="short")


def words(word, blocks):
    return f"{word} " * (blocks * BLOCK_TOKENS)


def prompt(text, role="user"):
    return Prompt([Message(role, text)])


def cache_of(*prompts, capacity_blocks=100):
    cache = BlockCache(BLOCK_TOKENS, capacity_tokens=capacity_blocks * BLOCK_TOKENS)
    for stored in prompts:
        cache.look_up(stored).store()
    return cache


@given(st.lists(st.text("ab é語\n\t\r"), min_size=1))
def test_a_word_is_a_token_and_a_message_adds_three(texts):
    counted = Prompt([Message("user", text) for text in texts]).tokens
    assert counted == sum(len(text.split()) + 3 for text in texts)


@given(st.integers(0, 4 * BLOCK_TOKENS))
def test_a_repeated_prompt_leaves_at_most_a_block_and_at_least_a_token(length):
    repeated = prompt("a " * length)
    assert 1 <= repeated.tokens - cache_of(repeated).look_up(repeated).cached_tokens <= BLOCK_TOKENS


def test_a_next_turn_reuses_the_history():
    history = [Message("user", words("a", 3))]
    longer = Prompt([*history, Message("assistant", words("b", 2))])
    assert cache_of(Prompt(history)).look_up(longer).cached_tokens == 3 * BLOCK_TOKENS


def test_reuse_ends_at_the_first_block_that_differs():
    original = prompt(words("a", 2) + "old " + words("b", 3))
    edited = prompt(words("a", 2) + "new " + words("b", 3))
    assert cache_of(original).look_up(edited).cached_tokens == 2 * BLOCK_TOKENS


def test_a_block_counts_only_after_the_prefix_that_it_was_computed_with():
    cache = cache_of(prompt("x " + words("a", 3)), prompt("y " + words("a", 1)))
    assert cache.look_up(prompt("y " + words("a", 3))).cached_tokens == BLOCK_TOKENS


def test_the_role_is_part_of_the_prefix():
    text = words("a", 3)
    assert cache_of(prompt(text, "system")).look_up(prompt(text, "user")).cached_tokens == 0


def test_the_least_recently_used_prompt_is_evicted_from_its_end():
    kept, stale, new = (prompt(words(word, 4)) for word in "abc")
    cache = cache_of(kept, stale, kept, new, capacity_blocks=9)
    assert [cache.look_up(p).cached_tokens // BLOCK_TOKENS for p in (kept, stale, new)] == [4, 1, 4]


def send(cache, *messages, **options):
    """Return the tokens that a request reads, and those that it is billed for writing."""
    cached, store = cache.look_up(Prompt(messages, **options))
    return cached, sum(store().values())


@pytest.mark.parametrize(("tokens", "read"), [(1000, 0), (1025, 1024), (1566, 1536)])
def test_before_breakpoints_openai_reads_in_steps_of_128_from_1024(tokens, read):
    cache, message = BlockCache(128, 1024), Message("user", "a " * (tokens - 3))
    assert [send(cache, message), send(cache, message)] == [(0, 0), (read, 0)]


@pytest.mark.parametrize("cache", [BlockCache(128, 1024), breakpoint_cache()])
def test_only_the_same_key_finds_a_prefix(cache):
    assert [send(cache, SYSTEM, USER, key=key)[0] > 0 for key in "aba"] == [False, False, True]


def test_markers_look_back_over_twenty_blocks_for_what_was_written():
    cache = marker_cache()
    turns = [send(cache, SYSTEM, *[USER] * (blocks - 2), MARKED) for blocks in (10, 15, 35, 54)]
    assert turns == [(0, 2090), (2090, 50), (0, 2340), (2340, 190)]
    assert send(cache, SYSTEM, *[USER] * 53) == (0, 0)


@pytest.mark.parametrize("cache", [marker_cache(), breakpoint_cache()])
def test_a_prefix_under_the_least_length_is_not_written(cache):
    short = Message("user", "a " * 1020, marker="short")
    assert [send(cache, short), send(cache, short)] == [(0, 0)] * 2
    assert send(cache, short._replace(text="a " * 1021)) == (0, 1024)


@pytest.mark.parametrize(
    ("cache", "lifetime", "seconds"),
    [
        (marker_cache(), "short", 300),
        (marker_cache(), "long", 3600),
        (breakpoint_cache(), "short", 1800),
        (breakpoint_cache(), "long", 43_200),
    ],
)
def test_a_prefix_expires_unless_it_is_read(cache, lifetime, seconds):
    now, reads = 0, []
    cache = replace(cache, clock=lambda: now)
    for pause in (0, seconds - 1, seconds - 1, seconds):
        now += pause
        reads.append(send(cache, SYSTEM, USER._replace(marker=lifetime), implicit=lifetime)[0])
    assert reads == [0, 2010, 2010, 0]


@pytest.mark.parametrize("last", [USER, RESULT])
def test_the_implicit_breakpoint_serves_a_prompt_that_grows_and_none_that_is_rewritten(last):
    cache, longer = breakpoint_cache(), last._replace(text=last.text + "more")
    assert send(cache, SYSTEM, last) == (0, 2010)
    assert send(cache, SYSTEM, last, REPLY, last) == (2010, 20)
    assert send(cache, SYSTEM, longer, REPLY, last) == (0, 2031)


@pytest.mark.parametrize(("turns", "read"), [(20, 2010), (21, 0)])
def test_twenty_earlier_endings_are_searched_and_any_explicit_breakpoint(turns, read):
    for first, expected in ((USER, read), (EXPLICIT, 2010)):
        send(cache := breakpoint_cache(), SYSTEM, USER)
        assert send(cache, SYSTEM, first, *[REPLY, USER] * turns)[0] == expected


def test_shared_instructions_are_read_only_if_a_breakpoint_wrote_them():
    for system, read in ((SYSTEM, 0), (SYSTEM._replace(breakpoint="short"), 2000)):
        send(cache := breakpoint_cache(), system, USER)
        assert send(cache, SYSTEM, Message("user", "other"))[0] == read


@pytest.mark.parametrize(("implicit", "first_kept"), [("short", 3), (None, 2)])
def test_a_request_writes_its_latest_four_breakpoints(implicit, first_kept):
    for count in (first_kept - 1, first_kept):
        cache = breakpoint_cache()
        written = send(cache, SYSTEM, *[EXPLICIT] * 5, USER, implicit=implicit)[1]
        assert written == (2060 if implicit else 2050)
        assert bool(send(cache, SYSTEM, *[USER] * count)[0]) == (count == first_kept)


@pytest.mark.parametrize(("api", "history"), [("chat", "messages"), ("responses", "input")])
def test_openai_s_apis_take_both_kinds_of_mark_on_parts(api, history):
    def read(role, *parts, **fields):
        body = {"model": "m", history: [{"role": role, "content": parts}]} | fields
        return DIALECTS[api].read(json.dumps(body).encode(), {})

    marked = {"text": "a", "cache_control": {"type": "ephemeral", "ttl": "1h"}}
    explicit = {"text": "b", "prompt_cache_breakpoint": {"mode": "explicit"}}
    options = {"prompt_cache_key": "k", "prompt_cache_options": {"mode": "explicit", "ttl": "12h"}}
    request = read("developer", marked, explicit, **options)
    assert (request.cache_key, request.implicit_breakpoint) == ("k", None)
    assert request.messages == [
        Message("system", "a", marker="long", is_last_part=False),
        Message("system", "b", breakpoint="long"),
    ]
    with pytest.raises(ValueError, match="5 blocks have `cache_control`"):
        read("user", *[marked] * 5)
    with pytest.raises(ValueError, match="an assistant's message cannot"):
        read("assistant", explicit)
