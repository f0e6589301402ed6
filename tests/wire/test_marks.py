"""The client and the tap must find the same mark, whatever a gateway does between them."""

import json

import msgspec
import pytest

from abreast.engine.sender import Prompt, _marked
from abreast.wire.ask import Ask
from abreast.wire.marks import mark_of, texts_of
from abreast.wire.writers import WRITERS
from abreast.workload.text import load_vocabulary
from abreast.workload.traces.prompts import ToolShaper

WORDS = load_vocabulary(None)
INJECTED = {"role": "system", "content": "Be brief, and be kind. " + "pad " * 50 + "\n"}


def prompt(session="a", turns=2, tools=False):
    layout = [("system", 600), ("user", 40), *[("assistant", 9), ("user", 3)] * turns]
    starts, salt = iter(range(0, 10**6, 1000)), WORDS.salt(session).encode()

    def read(tokens):
        return WORDS.words(next(starts), tokens)

    if tools:
        return Prompt(ToolShaper(read, salt).shape(layout), None)
    said = [(role, (salt,) * (role == "system") + read(tokens)) for role, tokens in layout]
    return Prompt(said, None)


def body_of(prompt, api="chat", marker=None):
    return b"".join(WRITERS[api](Ask(prompt.messages, {"model": "m"}, marker=marker)).pieces)


def found_in(body):
    texts = texts_of(body if isinstance(body, bytes) else json.dumps(body).encode())
    return mark_of(texts), sum(map(len, texts))


@pytest.mark.parametrize("api", WRITERS)
@pytest.mark.parametrize("tools", [False, True])
@pytest.mark.parametrize("marker", [None, "5m"])
def test_every_api_gives_the_clients_mark_and_size(api, tools, marker):
    sent = prompt(tools=tools)
    assert found_in(body_of(sent, api, marker)) == _marked(sent)


def test_one_half_tells_the_session_and_the_other_the_turn():
    marks = [_marked(prompt(f"s{s}", turns))[0].split("-") for s in range(20) for turns in range(9)]
    assert [len(set(half)) for half in zip(*marks, strict=True)] == [20, 9]


def test_a_mark_survives_a_system_prompt_and_regrouping():
    mark, size = _marked(sent := prompt())
    messages = [INJECTED, *json.loads(body_of(sent))["messages"]]
    grown = size + len(INJECTED["content"])
    assert found_in({"messages": messages}) == (mark, grown)
    assert found_in({"input": "\n\n".join(each["content"].strip() for each in messages)})[0] == mark
    session, turn = found_in({"messages": [*messages, INJECTED]})[0].split("-")
    assert mark.startswith(f"{session}-") and not mark.endswith(turn)


def test_a_task_is_marked_by_its_own_words_however_they_are_escaped():
    def task(text):
        return Prompt([("user", msgspec.json.encode(text)[1:-1])], None, any_text=True)

    one, other = (task(f'Is "{n}" naïve?\n' + "Think it over. " * 10) for n in (1, 2))
    mark, _ = _marked(one, WRITERS["chat"](Ask(one.messages, {"model": "m"})))
    assert mark.startswith("-") and mark != found_in(body_of(other))[0]
    assert found_in(request := json.loads(body_of(one))) == _marked(
        one, WRITERS["chat"](Ask(one.messages, {"model": "m"}))
    )
    assert found_in({"messages": [INJECTED, *request["messages"]]})[0] == mark
