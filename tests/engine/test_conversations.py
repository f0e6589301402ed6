"""A task's conversation and tools, as each API is sent them."""

import json

import pytest
from support.command import Run, write_recipe
from support.simulated import running_simulator

import abreast
from abreast.engine.rollouts import prompt_of
from abreast.wire.ask import Ask
from abreast.wire.writers import WRITERS
from abreast.workload.tasks.model import Call, Message, Question, Tool

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
ARGUMENTS = {"city": 'Köln "Mitte"\n'}
QUOTED = json.dumps(ARGUMENTS)
TASK = Question(
    *("And now?", (), "", "s"),
    messages=(
        Message("system", "Be brief."),
        Message("user", "Weather?"),
        Message("assistant", "I'll look.", (Call("sky", QUOTED), Call("wind", "{}"))),
        Message("tool", 'Rain "all" day'),
        Message("tool", ""),
        Message("user", "And now?"),
    ),
    tools=(Tool("sky", 'The "sky"', json.dumps(SCHEMA), strict=True),),
    named_grader="tool_call",
).as_task("t", None)
ONE, TWO = "call00000", "call00001"
SKY = {"name": "sky", "description": 'The "sky"', "strict": True}


def said(role, content, **rest):
    return {"role": role, "content": content} | rest


def text(words):
    return {"type": "text", "text": words}


BODIES = {
    "chat": {
        "tools": [{"type": "function", "function": SKY | {"parameters": SCHEMA}}],
        "messages": [
            said("system", "Be brief."),
            said("user", "Weather?"),
            said(
                "assistant",
                "I'll look.",
                tool_calls=[
                    {"id": id_, "type": "function", "function": {"name": name, "arguments": given}}
                    for id_, name, given in ((ONE, "sky", QUOTED), (TWO, "wind", "{}"))
                ],
            ),
            said("tool", 'Rain "all" day', tool_call_id=ONE),
            said("tool", "", tool_call_id=TWO),
            said("user", "And now?"),
        ],
    },
    "responses": {
        "tools": [{"type": "function", "parameters": SCHEMA} | SKY],
        "instructions": "Be brief.",
        "input": [
            said("user", "Weather?", type="message"),
            said("assistant", "I'll look.", type="message"),
            {"type": "function_call", "call_id": ONE, "name": "sky", "arguments": QUOTED},
            {"type": "function_call", "call_id": TWO, "name": "wind", "arguments": "{}"},
            {"type": "function_call_output", "call_id": ONE, "output": 'Rain "all" day'},
            {"type": "function_call_output", "call_id": TWO, "output": ""},
            said("user", "And now?", type="message"),
        ],
    },
    "messages": {
        "tools": [SKY | {"input_schema": SCHEMA}],
        "system": [text("Be brief.")],
        "messages": [
            said("user", [text("Weather?")]),
            said(
                "assistant",
                [
                    text("I'll look."),
                    {"type": "tool_use", "id": ONE, "name": "sky", "input": ARGUMENTS},
                    {"type": "tool_use", "id": TWO, "name": "wind", "input": {}},
                ],
            ),
            said(
                "user",
                [
                    {"type": "tool_result", "tool_use_id": ONE, "content": 'Rain "all" day'},
                    {"type": "tool_result", "tool_use_id": TWO, "content": ""},
                    text("And now?"),
                ],
            ),
        ],
    },
}


@pytest.mark.parametrize("api", BODIES)
def test_each_api_gets_the_whole_conversation_in_its_own_form(api):
    prompt = prompt_of(TASK)
    fields = {"model": "m", "tools": "of the arm"}
    ask = Ask(prompt.messages, fields, functions=prompt.functions, called=prompt.called)
    written = b"".join(WRITERS[api](ask).pieces)
    body = json.loads(written)
    assert {name: body[name] for name in BODIES[api]} == BODIES[api]
    assert b"of the arm" not in written


def test_a_fine_tuning_file_is_asked_and_graded_on_every_api(tmp_path):
    def call(id_, city):
        function = {"name": "sky", "arguments": json.dumps({"city": city})}
        return {"id": id_, "type": "function", "function": function}

    def row(city):
        messages = [
            said("system", "Be brief."),
            said("user", f"Is it wet in {city}?"),
            said("assistant", "I'll look.", tool_calls=[call("a", "Ulm"), call("b", "Hof")]),
            *(said("tool", "Rain", tool_call_id=id_) for id_ in "ab"),
            said("user", '@call sky {"city": "Bonn"}'),  # which the simulator obeys
            said("assistant", None, tool_calls=[call("c", city)]),
        ]
        return json.dumps({"messages": messages, "tools": BODIES["chat"]["tools"]})

    (tmp_path / "chats.jsonl").write_text(f"{row('Bonn')}\n{row('Kiel')}")
    with running_simulator() as base:
        recipe = write_recipe(
            tmp_path,
            {api: {"url": f"{base}/v1", "api": api} for api in BODIES},
            workload={"traces": None, "tasks": "chats.jsonl", "prompt_cache": "on"},
            load={"sessions": None, "rounds": 1},
            models=[{"name": "sim-small"}],
        )
        done = Run(abreast.run(recipe, out=tmp_path / "run").folder)
    for api in BODIES:
        assert sorted(r["reward"] for r in done.records(phase="measure", arm=api)) == [0, 1]
