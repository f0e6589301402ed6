"""The text of prompts, and the vocabulary that it comes from."""

import hashlib
import json
from itertools import pairwise, takewhile

import huggingface_hub
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.made_traces import PlainPrompts, any_trace, call, marker, plan, trace
from tokenizers import Tokenizer, models, pre_tokenizers

from abreast.errors import InputError
from abreast.workload.text import SALT_TOKENS, WORDS, load_vocabulary
from abreast.workload.traces.blocks import head, length
from abreast.workload.traces.prompts import Prompts, probe_prompt
from abreast.workload.traces.session import Message, Session, Turn

VOCABULARY = load_vocabulary(None)
SALT = VOCABULARY.salt("key")
GROWING = trace(call(0, [1, 2]), call(2, [1, 2, 3, 4]), system_tokens=64)


def play(written, *, scale=1, seed=1, salt=SALT, **options):
    return PlainPrompts(plan(written, scale=scale), VOCABULARY, seed=seed, salt=salt, **options)


def words(messages):
    return b"".join(text for _, text in messages).decode().split()


def shared(one, other):
    return sum(takewhile(bool, map(str.__eq__, words(one), words(other))))


@given(any_trace(), st.sampled_from([1, 8, 64]))
def test_text_has_the_planned_length_and_shares_what_a_cache_is_said_to_hold(written, scale):
    session, prompts = plan(written, scale=scale), play(written, scale=scale, salt="")
    sent = []
    for index in range(len(session.turns)):
        messages = prompts.build(index)
        assert [(role, text.count(b" ")) for role, text in messages] == session.layout(index)
        longest = max((shared(messages, earlier) for earlier in sent), default=0)
        assert 0 <= longest - prompts.mark_sent(index) <= 2  # the next words may match by chance
        sent.append(messages)


@given(any_trace(), st.sampled_from([1, 8, 64]), st.booleans(), st.booleans())
def test_a_call_that_reuses_all_of_the_last_repeats_its_messages(written, scale, tools, merge):
    recorded, session = plan(written), plan(written, scale=scale)
    prompts = Prompts(session, VOCABULARY, seed=1, salt=SALT, merge_roles=merge)
    for index, turn in enumerate(recorded.turns):
        for before in (wait.turn for wait in turn.waits if wait.reason == "previous"):
            earlier = recorded.turns[before]
            if not earlier.blocks or head(turn.blocks, length(earlier.blocks)) != earlier.blocks:
                continue
            # Where roles must alternate, one more token alone has to join the last message.
            least = 2 if tools or merge else 0
            growth = session.turns[index].input_tokens - session.turns[before].input_tokens
            if turn.input_tokens >= earlier.input_tokens and growth >= least:
                old, new = (
                    [(kind, b"".join(text)) for kind, text in prompts.build(each, tools=tools)]
                    for each in (before, index)
                )
                assert new[: len(old)] == old


def test_the_salt_replaces_the_opening_of_the_system_message():
    salted, plain = play(GROWING).build(1), play(GROWING, salt="").build(1)
    assert salted[0][0] == "system"
    assert words(salted) == SALT.split() + words(plain)[SALT_TOKENS:]


def test_a_message_shorter_than_the_salt_grows():
    assert play(GROWING, scale=64).build(1)[0] == ("system", SALT.encode())


def test_turns_build_alike_in_any_order():
    forwards, backwards = play(GROWING), play(GROWING)
    assert [forwards.build(0), forwards.build(1)][::-1] == [backwards.build(1), backwards.build(0)]


def test_other_seeds_and_other_traces_share_no_prefix():
    ours = play(GROWING, salt="").build(0)
    assert shared(ours, play(GROWING, salt="", seed=2).build(0)) == 0
    assert shared(ours, play(GROWING | {"id": "other"}, salt="").build(0)) == 0


def test_a_subagent_shares_equal_blocks_with_its_parent_but_no_filler():
    prompts = play(trace(call(0, [1, 2]), marker(2, "a", call(0, [1, 2]))))
    assert shared(prompts.build(0), prompts.build(1)) == 128


def test_only_turns_that_were_sent_count_as_cached():
    prompts = play(GROWING)
    assert [prompts.mark_sent(1), prompts.mark_sent(0), prompts.mark_sent(1)] == [0, 133, 261]


@given(any_trace())
def test_merging_makes_roles_alternate_and_keeps_the_text(written):
    apart, merged = play(written), play(written, merge_roles=True)
    for index in range(len(plan(written).turns)):
        messages = merged.build(index)
        assert words(messages) == words(apart.build(index))
        assert all(one != other for (one, _), (other, _) in pairwise(messages))


def test_a_prompt_may_be_longer_than_the_pool_and_a_turn_needs_no_blocks():
    turn = Turn("t", 0, 0, 1, 2_500_000, 1, (), 0, None, (), -1, 0)
    session = Session("t", (turn,), 1, (Message("user", 0, None),))
    [(role, text)] = PlainPrompts(session, VOCABULARY, seed=1, salt=SALT).build(0)
    assert (role, text.count(b" ")) == ("user", 2_500_000)
    assert json.dumps(text.decode()).encode() == b'"' + text + b'"'


def test_salts_have_one_length_and_differ_from_the_first_word():
    salts = [VOCABULARY.salt(str(number)) for number in range(2000)]
    assert len(set(salts)) == 2000
    assert {(len(salt), len(salt.split())) for salt in salts} == {(len(SALT), SALT_TOKENS)}
    assert len({salt.split()[0] for salt in salts}) ** SALT_TOKENS >= 2**48


@pytest.mark.parametrize(
    ("history", "tools", "kinds"),
    [
        (False, False, "user"),
        (True, False, "system user assistant user"),
        (True, True, "definition system user call result"),
    ],
)
def test_a_probe_is_salted_and_has_the_workload_s_kinds_of_message(history, tools, kinds):
    for tokens in (None, 500):
        messages = probe_prompt(VOCABULARY, SALT, tokens, history=history, tools=tools)
        assert [kind for kind, _ in messages] == kinds.split()
        assert all(text.startswith(SALT.encode()) for _, text in messages[: 1 + tools])
        assert len(words(messages[tools:])) == (tokens or 24) - 1  # a full stop is a token too


def save_tokenizer(folder, known_words):
    ids = {word: number for number, word in enumerate(["?", *known_words])}
    tokenizer = Tokenizer(models.WordLevel(ids, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder / "tokenizer.json"


def test_a_tokenizer_narrows_the_words_to_those_it_knows(tmp_path):
    path = save_tokenizer(tmp_path, WORDS[::2])
    vocabulary = load_vocabulary(tmp_path)
    assert set(vocabulary.text(0, 10_000).decode().split()) == set(WORDS[::2])
    assert vocabulary.tokenizer_sha256 == hashlib.sha256(path.read_bytes()).hexdigest()
    assert VOCABULARY.tokenizer_sha256 is None


def test_a_tokenizer_that_cannot_be_used_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"cannot read .*tokenizer\.json"):
        load_vocabulary(tmp_path)
    with pytest.raises(InputError, match=r"only 20 of .* Leave `tokenizer` out"):
        load_vocabulary(save_tokenizer(tmp_path, WORDS[:20]))
    (tmp_path / "tokenizer.json").write_text("{}")
    with pytest.raises(InputError, match=r"not a tokenizer\.json"):
        load_vocabulary(tmp_path)


def test_a_hub_name_may_pin_a_revision(tmp_path, monkeypatch):
    path = save_tokenizer(tmp_path, WORDS)

    def download(repository, name, revision):
        if (repository, name, revision) != ("owner/model", "tokenizer.json", "v2"):
            raise OSError("404 Not Found\nand much more")
        return str(path)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert load_vocabulary("owner/model@v2").tokenizer_sha256
    with pytest.raises(InputError, match=r"tokenizer owner/model: .* 404 Not Found\. Check"):
        load_vocabulary("owner/model")
