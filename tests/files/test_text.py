"""Bytes become text, in files of ordinary length."""

from pathlib import Path

import pytest
from support.made_traces import call, jsonl, trace

from abreast.errors import InputError
from abreast.files.text import decode
from abreast.recipe.model import WorkloadSettings
from abreast.workload.tasks.loading import open_tasks
from abreast.workload.traces.corpus import open_corpus

UTF_FORMS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"]


def quiz(*questions):
    """Two hundred plain questions, with these in their midst."""
    plain = [
        f"A train leaves at {n} past the hour. Is it late for the market?,no" for n in range(200)
    ]
    rows = [*plain[:130], *(f"{question},yes" for question in questions), *plain[130:]]
    return "question,answer\n" + "\n".join(rows) + "\n"


def load(folder, content, **settings):
    (folder / "quiz.csv").write_bytes(content)
    found = open_tasks(folder / "quiz.csv", WorkloadSettings(tasks="quiz.csv", **settings), 0)
    return {task.question for task in found.tasks if task.answer == "yes"}, found.notes[:-1]


@pytest.mark.parametrize("encoding", ["cp1252", "mac_roman"])
@pytest.mark.parametrize(
    "questions",
    [
        ["Did I borrow my sister\u2019s bicycle?"],
        ["Is the café open at Noël?", "Was it “très” good?", "Isn\u2019t 37°C warm?"],
    ],
)
def test_windows_and_mac_text_are_told_apart_and_named(tmp_path, questions, encoding):
    note = f"quiz.csv is not UTF-8, and is read as {encoding}."
    assert load(tmp_path, quiz(*questions).encode(encoding)) == (set(questions), [note])


@pytest.mark.parametrize("encoding", UTF_FORMS)
def test_unicode_outranks_the_setting_and_needs_no_note(tmp_path, encoding):
    content = quiz("Is π ≥ 3?").encode(encoding)
    assert load(tmp_path, content) == ({"Is π ≥ 3?"}, [])
    assert load(tmp_path, content, encoding="cp1251") == ({"Is π ≥ 3?"}, [])


@pytest.mark.parametrize(
    ("question", "encoding"),
    [("Столица России?", "cp1251"), ("日本の首都は", "Shift-JIS"), ("Łódź?", "iso-8859-2")],
)
def test_any_other_code_page_can_be_named(tmp_path, question, encoding):
    assert load(tmp_path, quiz(question).encode(encoding), encoding=encoding) == ({question}, [])


def test_short_utf_8_never_loses_to_a_code_page():
    for count in range(1, 12):
        for sign in "×÷−√≤π€é":  # noqa: RUF001
            text = "question,answer\n" + "".join(f"{n} {sign} 7²?,{n}\n" for n in range(count))
            assert decode(text.encode(), Path("quiz.csv")) == (text, "utf_8")


def test_text_in_none_of_the_encodings_is_refused_at_its_line():
    with pytest.raises(InputError, match=r"^quiz\.csv:132: this is not UTF-8 text, .* Save it"):
        decode(quiz("Café?").encode("cp1252"), Path("quiz.csv"), "UTF-8")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("padding", range(4))
def test_a_trace_file_is_read_wherever_its_opening_cuts_a_character(tmp_path, encoding, padding):
    name = "x" * padding + "追跡🙂 " * 200
    text = jsonl(trace(call(0, [1]), id="NAME")).replace("NAME", name)
    (tmp_path / "traces.jsonl").write_bytes(text.encode(encoding))
    with open_corpus(tmp_path / "traces.jsonl") as corpus:
        assert [info.id for info in corpus.traces] == [name]
