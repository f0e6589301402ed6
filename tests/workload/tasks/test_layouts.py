"""Files that keep a part of the question or its key somewhere else than in the usual column."""

import csv
import datetime
import io
import json

import openpyxl
import pytest

from abreast import InputError
from abreast.recipe.model import WorkloadSettings
from abreast.workload.tasks.graders import grade
from abreast.workload.tasks.loading import open_tasks
from abreast.workload.tasks.model import LETTERS, Call, Message, Tool


@pytest.fixture
def load(tmp_path):
    def load(content, **settings):
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        path = tmp_path / "quiz"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return open_tasks(path, WorkloadSettings(tasks="quiz", **settings), 0)

    return load


def right(found):
    """Return what each question is answered by: an option's text, or the exact answer."""
    return {
        t.question: t.options[LETTERS.index(t.answer)] if t.options else t.answer
        for t in found.tasks
    }


def rewards(task, *boxes):
    return [grade(task, f"\\boxed{{{box}}}").reward for box in boxes]


def test_a_judge_is_told_the_option_that_a_key_means(load):
    keys = {"One?": 0, "Two?": 2}
    rows = [{"question": q, "choices": ["7", "3", "1"], "answer": key} for q, key in keys.items()]
    assert right(load(rows, grader="judge")) == {"One?": "7", "Two?": "1"}


def test_ids_and_digests_are_those_of_the_first_release(load):
    found = load("subject,question,A,B,answer,grader\nx,One?,a,b,B,\ny,Two?,,,22,exact\n")
    assert sorted(task.id for task in found.tasks) == ["425290785995cf97", "e678e809788ed4db"]
    assert found.sha256 == "c35808ec9984304057ef68bc9c1585f960fc2692964d62260c83aa3a7a1c4efe"
    assert sorted(found.places.values()) == ["quiz:2", "quiz:3"]


def test_right_and_wrong_answers_become_options_in_no_telling_order(load):
    rows = [(f"Q{n}?", str(n), str(n + 1), str(n + 2)) for n in range(12)]
    forms = [
        "Question,Correct Answer,Incorrect Answer 1,Incorrect Answer 2\n"
        + "".join(f"{q},{a},{b},{c}\n" for q, a, b, c in rows),
        "distractor2,question,distractor1,answer,distractor3\n"
        + "".join(f"{b},{q},{c},{a},\n" for q, a, b, c in rows),
        "Question,Best Answer,Incorrect Answers\n"
        + "".join(f"{q},{a},{b}; {c}\n" for q, a, b, c in rows),
        [{"question": q, "correct_answer": a, "incorrect_answers": bc} for q, a, *bc in rows],
    ]
    first, *others = map(load, forms)
    assert right(first) == {q: a for q, a, _, _ in rows}
    assert {task.answer for task in first.tasks} == set("ABC")
    assert all((each.tasks, each.sha256) == (first.tasks, first.sha256) for each in others)


@pytest.mark.parametrize(
    ("row", "settings", "asked"),
    [
        ({"Reading Passage": "It rains."}, {}, "It rains.\n\nWhy?"),
        (
            {"context_2": "B b", "context_1": "A a", "instruction": "Do so"},
            {},
            "Do so\n\nA a\n\nB b\n\nWhy?",
        ),
        ({"contexts": ["A a", "B b"]}, {}, "A a\n\nB b\n\nWhy?"),
        ({"story": "It rains.", "question": "It rains. Why?"}, {}, "It rains. Why?"),
        ({"question": None, "instruction": "Say why", "input": ""}, {}, "Say why"),
        ({"question": None, "instruction": "Say why", "input": "Rain"}, {}, "Say why\n\nRain"),
        ({"article": "12", "system": "Renal", "image": "no", "tools": "ruler"}, {}, "Why?"),
        ({"text": "It rains a lot."}, {"columns": {"passage": "text"}}, "It rains a lot.\n\nWhy?"),
        ({"passage": "A a", "text": "It rains a lot."}, {"columns": {"passage": ""}}, "Why?"),
    ],
)
def test_a_passage_goes_before_its_question(load, row, settings, asked):
    row = {"question": "Why?", "answer": "clouds"} | row
    (task,) = load([{k: v for k, v in row.items() if v is not None}], **settings).tasks
    assert (task.question, task.messages) == (asked, ())
    assert task.prompt.endswith(f"\n\n{asked}")


def test_nested_choices_are_keyed_by_their_own_labels(load):
    def row(stem, labels, key):
        choices = [{"label": n, "text": text} for n, text in zip(labels, "321", strict=True)]
        return {"question": {"stem": stem, "choices": choices}, "answerKey": key}

    rows = [
        row("One?", "ABC", "B"),
        row("Two?", "123", "1"),
        row("Six?", ["(a)", "(b)", "(c)"], "c"),
    ]
    text = io.StringIO()
    lines = [(json.dumps(each["question"]), each["answerKey"]) for each in rows]
    csv.writer(text).writerows([("question", "answerKey"), *lines])
    assert (
        right(load(rows)) == right(load(text.getvalue())) == {"One?": "2", "Two?": "3", "Six?": "1"}
    )


def test_joined_sets_may_each_fill_their_own_columns(load):
    joined = "question,problem,answer,expected_answer,label\nOne?,,11,,\n,Two?,,22,\nSix?,,,,66\n"
    assert right(load(joined)) == {"One?": "11", "Two?": "22", "Six?": "66"}
    # Here `label` means something else, as the first row shows.
    found = load("question,answer,label\nOne?,11,easy\nTwo?,,hard\n")
    assert (right(found), found.left_out) == ({"One?": "11"}, {"no_answer": 1})
    assert "Columns that are not used: label." in found.notes
    assert "such as `NaN`, which may stand for" in load("question,answer\nOne?,NaN\n").notes[0]


@pytest.mark.parametrize(
    ("separator", "keys", "answers"),
    [
        (";", ["3,5", "1,125", "1.234,5", "-0,25 kg"], ["3.5", "1.125", "1234.5", "-0.25 kg"]),
        (",", ["0,25", "1,125"], ["0.25", "1.125"]),
        (";", ["2.5", "1,125"], ["2.5", "1,125"]),
        (",", ["1,125", "17"], ["1,125", "17"]),
        (",", ["2,3", "1, 2", "10,080"], ["2,3", "1, 2", "10,080"]),
    ],
)
def test_a_files_other_keys_tell_what_a_comma_means(load, separator, keys, answers):
    rows = "".join(f'q{n}{separator}"{key}"\n' for n, key in enumerate(keys))
    found = right(load(f"question{separator}answer\n{rows}"))
    assert [found[f"q{n}"] for n in range(len(keys))] == answers


def test_a_reply_may_use_either_decimal_mark_but_not_another_number(load):
    half, eighth = sorted(load("question;answer\na;3,5\nb;1,125\n").tasks, key=lambda t: t.question)
    assert rewards(half, "3.5", "3,5", "35") + rewards(eighth, "1.125", "1125") == [1, 1, 0, 1, 0]


@pytest.mark.parametrize(
    "text",
    [
        "question,answer\nOne?,11,\nTwo?,22\n",
        "question,answer,notes\nOne?,11,,\nTwo?,22,,\n",
        "question, answer, notes\nWhat is one, 11, is it so?\nTwo?, 22,\n",
        "question,answer,points\nOne?,11,2\nTwo?,22,3\nSix?,66\n",
    ],
)
def test_padding_is_not_taken_for_a_split_value(load, text):
    assert {"11", "22"} <= set(right(load(text)).values())


USER = {"role": "user", "content": "Hi"}
CALL = {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "f"}}]}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("question,answer,notes\nOne?,11,\nIf so, Bo?,22,\n", ":3: a `,` inside a value"),
        ("question,answer,notes\nOne?,11\nIf it is so, how many?,22\n", ":3: a `,` inside"),
        ("question,answer,,\nOne?,11,,\nIf it is so, how many?,22,\n", ":3: a `,` inside"),
        ("question,answer,notes\nOne?,11\nTen hundreds?,1,000\n", ":3: a `,` inside"),
        ("question;answer;notes\nOne?;11;\nIf so;Bo?;22;\n", ":3: a `;` inside"),
        ("question,answer,notes\nOne?,11,x\nIf so, Bo?,22,\n", ":3: a `,` inside"),
        ("question,answer,notes\nOne?,11,x\nTen hundreds?,1,000,\n", ":3: a `,` inside"),
        ("prompt,response\nHi,How can I help you on this day?\n", "reply is prose"),
        ([{"question": "Roots?", "answer": [1, 2]}], "is not text or a number"),
        (
            [{"question": "So?", "answer": "x", "history": [["Hi", "How are you?"]]}],
            "`history` may",
        ),
        ("question;answer\nOne?;1,125\n", ":2: the mark in `1,125` may be a decimal mark"),
        ("question;answer\nOne?;3,5\nTwo?;1.125\n", ":3: the mark in `1.125`"),
        ("question,premise,answer\nTrue?,All cats purr,yes\n", "`premise` may be a part of"),
        ("question,answer,grader\nOne?,11,contain\n", "Did you mean `contains`?"),
        ("question,answer,grader\nOne?,(,regex\n", "quiz:2: "),
        ("question,notes\nOne?,x\n", 'or set grader = "judge"'),
        ([{"messages": [USER, {"role": "assistant", "content": "a " * 9}]}], "reply is prose"),
        ([{"messages": [USER, CALL, USER], "answer": "x"}], "do not match"),
        ([{"messages": [USER, {"role": "tool", "content": "x"}], "answer": "x"}], "do not match"),
        ([{"messages": [{"role": "robot", "content": "x"}], "answer": "x"}], "role `robot`"),
        ([{"messages": "Hi", "answer": "x"}], "are not JSON objects"),
        ([{"messages": [USER, CALL], "tools": [{"type": "web_search"}]}], "not a function"),
    ],
)
def test_what_is_unclear_is_refused_with_its_place(load, content, words):
    with pytest.raises(InputError) as caught:
        load(content)
    assert words in str(caught.value)


SCHEMA = {"type": "object", "properties": {"n": {"type": "number", "maximum": 1.5}}}


def conversations():
    """One task as each API writes it: two calls, their results out of order, and one to make."""
    asked, system = {"role": "user", "content": "Add"}, {"role": "system", "content": "Be brief."}
    function = {"name": "add", "description": "Adds", "parameters": SCHEMA}

    def chat(n):
        return {"id": f"c{n}", "function": {"name": "add", "arguments": f'{{"n": {n}}}'}}

    def block(n):
        return {"type": "tool_use", "id": f"c{n}", "name": "add", "input": {"n": n}}

    def item(n):
        return {"type": "function_call", "call_id": f"c{n}", **chat(n)["function"]}

    def inspect(n):
        return {"id": f"c{n}", "function": "add", "arguments": {"n": n}}

    said = {"role": "assistant", "content": "On it."}
    results = [{"role": "tool", "tool_call_id": f"c{n}", "content": f" r{n}"} for n in (2, 1)]
    yield {
        "messages": [
            *(system, asked, said | {"tool_calls": [chat(1), chat(2)]}, *results),
            {"role": "assistant", "content": None, "tool_calls": [chat(3)]},
            {"role": "tool", "tool_call_id": "c3", "content": "r3"},
            {"role": "assistant", "content": "Not to be learnt.", "weight": 0},
        ],
        "tools": [{"type": "function", "function": function}],
    }
    blocks = [{"type": "tool_result", "tool_use_id": f"c{n}", "content": f" r{n}"} for n in (2, 1)]
    thought = {"type": "thinking", "thinking": "Hm."}
    yield {
        "system": [{"type": "text", "text": "Be brief."}],
        "messages": [
            asked,
            said | {"content": [thought, {"type": "text", "text": "On it."}, block(1), block(2)]},
            {"role": "user", "content": blocks},
            {"role": "assistant", "content": [block(3)]},
        ],
        "tools": [{"name": "add", "description": "Adds", "input_schema": SCHEMA}],
    }
    outputs = [
        {"type": "function_call_output", "call_id": f"c{n}", "output": f" r{n}"} for n in (1, 2)
    ]
    yield {
        "input": [system | {"role": "developer"}, asked, said, item(1), item(2), *outputs],
        "tools": json.dumps([{"type": "function"} | function]),
        "answer": '{"name": "add", "arguments": {"n": 3}}',
    }
    yield {
        "input": [system, asked, said | {"tool_calls": [inspect(1), inspect(2)]}, *results],
        "functions": [function],
        "expected_tool_calls": [inspect(3)],
    }


@pytest.mark.parametrize(
    "row", [*conversations()], ids=["chat", "messages", "responses", "inspect"]
)
def test_a_conversation_is_the_same_task_in_each_apis_form(load, row):
    (task,) = load([row]).tasks
    calls = Call("add", '{"n":1}', "call00000"), Call("add", '{"n":2}', "call00001")
    assert task.conversation == (
        Message("system", "Be brief."),
        Message("user", "Add"),
        Message("assistant", "On it.", calls),
        Message("tool", " r1", (), "call00000"),
        Message("tool", " r2", (), "call00001"),
    )
    assert task.tools == (Tool("add", "Adds", json.dumps(SCHEMA, separators=(",", ":"))),)
    assert (task.grader, task.calls) == ("tool_call", (Call("add", '{"n":3}'),))


def test_a_fine_tuning_files_last_reply_is_the_answer_and_is_not_sent(load):
    reply = "We have refunded your order in full."
    rows = [
        {"messages": [USER, {"role": "assistant", "content": f"<think>Hm</think>{reply}"}]},
        {"conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": reply}]},
        {"prompt": [USER], "completion": [{"role": "assistant", "content": reply}]},
        {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]},
    ]
    found = load(rows, grader="judge")
    assert [(task.prompt, task.answer, task.grader) for task in found.tasks] == [
        ("Hi", reply, "judge")
    ]
    assert found.left_out == {"duplicate": 2, "not_text": 1}


def test_inspect_samples_load_as_they_are(load):
    system = {"role": "system", "content": "Be brief."}
    rows = [
        {
            "id": 1,
            "input": [system, {"role": "user", "content": "City?"}],
            "target": ["Köln", "Cologne"],
        },
        {"input": "Which?", "choices": ["B", "A"], "target": ["A"], "metadata": {"x": 1}},
        {"input": "Read the file.", "target": "x", "files": {"a.txt": "a"}},
    ]
    found = load(rows)
    city = next(task for task in found.tasks if task.messages)
    assert (right(found), found.left_out) == ({"City?": "Köln", "Which?": "B"}, {"not_text": 1})
    assert rewards(city, "Köln", "Cologne", "Bonn") == [1, 1, 0]
    assert ["\\boxed" in message.content for message in city.messages] == [False, True]
    assert right(load('input,target,choices\nLeast?,B,"3, 1,2,"\n')) == {"Least?": "1"}


def test_a_row_names_its_grader_and_only_a_box_is_asked_for_in_a_box(load):
    text = (
        "question,answer,grader,rubric,tests\n"
        'a,11,,,\nb,"0,5",Contains,,\nc,"\\boxed{1}|[\'x\']",regex,,\n'
        "d,,,Is it kind?,\ne,,command,,t1\n"
    )
    tasks = sorted(load(text.replace("\\b", "\\\\b")).tasks, key=lambda task: task.question)
    assert [task.grader for task in tasks] == ["exact", "contains", "regex", "judge", "command"]
    assert [task.answer for task in tasks] == ["11", "0,5", "\\\\boxed{1}|['x']", "", ""]
    assert [task.prompt for task in tasks[1:]] == list("bcde")
    assert (tasks[3].rubric, tasks[4].metadata) == ("Is it kind?", {"tests": "t1"})
    assert load(text).sha256 != load(text.replace("t1", "t2")).sha256
    assert right(load("Questions\nprompt,notes\nHi,x\n", grader="judge")) == {"Hi": ""}


def test_a_workbooks_sheets_are_read_as_they_are_shown(load):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.active.title = "About"
    book.active.append(["A quiz"])
    sums, reading, hidden = map(book.create_sheet, ("Sums", "Reading", "Old"))
    keys = {
        "a": 3.0,
        "b": 0.1 + 0.2,
        "c": 0.25,
        "d": 7,
        "e": datetime.date(2025, 3, 4),
        "f": "#N/A",
    }
    for row in (["Week 3"], [], ["Question", "Answer"], *keys.items()):
        sums.append(row)
    sums["B6"].number_format, sums["B7"].number_format = "0%", "000"
    for row in (["passage", "question", "answer"], ["It rains.", "g", "x"], [None, "h", "y"]):
        reading.append(row)
        hidden.append(row[1:])
    reading.merge_cells("A2:A3")
    hidden.sheet_state = "hidden"
    book.save(file)
    found = load(file.getvalue())
    shown = {"a": "3", "b": "0.3", "c": "25%", "d": "007", "e": "2025-03-04"}
    assert right(found) == shown | {"It rains.\n\ng": "x", "It rains.\n\nh": "y"}
    assert (list(found.ids_by_subject()), found.left_out) == (
        ["reading", "sums"],
        {"formula_error": 1},
    )
    assert all(words in " ".join(found.notes) for words in ("About, Old.", "2025-03-04: B8."))
    assert "quiz, sheet `Sums`, row 4" in found.places.values()
