from hypothesis import given
from hypothesis import strategies as st

from abreast.serving.neutral import Message
from abreast.simulator.model import BLOCK_TOKENS, PrefixCache, tokenize


def words(word, blocks):
    return f"{word} " * (blocks * BLOCK_TOKENS)


def prompt(text, role="user"):
    return tokenize([Message(role, text)])


def cache_of(*prompts, capacity_blocks=100):
    cache = PrefixCache(capacity_blocks * BLOCK_TOKENS)
    for stored in prompts:
        cache.store(stored)
    return cache


@given(st.lists(st.text("ab é語\n\t\r"), min_size=1))
def test_a_word_is_a_token_and_a_message_adds_three(texts):
    counted = tokenize(Message("user", text) for text in texts).tokens
    assert counted == sum(len(text.split()) + 3 for text in texts)


@given(st.integers(0, 4 * BLOCK_TOKENS))
def test_a_repeated_prompt_leaves_at_most_a_block_and_at_least_a_token(length):
    repeated = prompt("a " * length)
    assert 1 <= repeated.tokens - cache_of(repeated).cached_tokens(repeated) <= BLOCK_TOKENS


def test_a_next_turn_reuses_the_history():
    history = [Message("user", words("a", 3))]
    longer = tokenize([*history, Message("assistant", words("b", 2))])
    assert cache_of(tokenize(history)).cached_tokens(longer) == 3 * BLOCK_TOKENS


def test_reuse_ends_at_the_first_block_that_differs():
    original = prompt(words("a", 2) + "old " + words("b", 3))
    edited = prompt(words("a", 2) + "new " + words("b", 3))
    assert cache_of(original).cached_tokens(edited) == 2 * BLOCK_TOKENS


def test_a_block_counts_only_after_the_prefix_that_it_was_computed_with():
    cache = cache_of(prompt("x " + words("a", 3)), prompt("y " + words("a", 1)))
    assert cache.cached_tokens(prompt("y " + words("a", 3))) == BLOCK_TOKENS


def test_the_role_is_part_of_the_prefix():
    text = words("a", 3)
    assert cache_of(prompt(text, "system")).cached_tokens(prompt(text, "user")) == 0


def test_the_least_recently_used_prompt_is_evicted_from_its_end():
    kept, stale, new = (prompt(words(word, 4)) for word in "abc")
    cache = cache_of(kept, stale, kept, new, capacity_blocks=9)
    assert [cache.cached_tokens(p) // BLOCK_TOKENS for p in (kept, stale, new)] == [4, 1, 4]
