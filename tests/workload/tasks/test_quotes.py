import json

import pytest
import tomlkit
from support.command import Run
from support.gym_folders import question, text_under, write_lines
from support.scripted import GOOD, refusal, scripted

import abreast
from abreast.workload.echoes import Quotes

PROMPT = 'Is \\nu "größer" than 0 in C:\\temp?\n\n这艘渡轮在雾中由谁驾驶\nA) yes\nB) no'


@pytest.mark.parametrize("escapes", [0, 1, 2])
def test_a_quotation_goes_however_it_is_escaped_and_the_rest_stays(escapes):
    quoted = PROMPT
    for _ in range(escapes):
        quoted = json.dumps(quoted)[1:-1]
    words = f"bad input: {quoted} (nothing else was wrong with it) {quoted}, code 7"
    expected = "bad input: [prompt] (nothing else was wrong with it) [prompt], code 7"
    assert Quotes([PROMPT]).without(words) == expected


def test_a_native_run_keeps_no_question_that_a_server_echoes(tmp_path):
    def echo(request):
        asked = request.body["messages"][0]["content"]
        return refusal(500, f"cannot serve {asked}") if "ferry" in asked else GOOD

    task = {"question": question(0), "choices": ["Ida", "Ole"], "answer": "A"}
    write_lines(tmp_path / "tasks.jsonl", [task])
    with scripted(echo) as server:
        recipe = {
            "workload": {"tasks": "tasks.jsonl"},
            "load": {"rounds": 1},
            "arms": [{"name": "a", "url": server.url(), "owned": True}],
            "models": [{"name": "m", "price": {"input": 1, "output": 1}}],
        }
        (tmp_path / "recipe.toml").write_text(tomlkit.dumps(recipe))
        run = Run(abreast.run(tmp_path / "recipe.toml", out=tmp_path / "run").folder)
    [record] = run.records(phase="measure")
    assert record["error"] == "http_500: cannot serve [prompt]"
    assert "ferry" not in text_under(run.folder)
