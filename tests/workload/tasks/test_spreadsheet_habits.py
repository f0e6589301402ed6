"""Files that load, and could lose or misgrade their tasks without a word."""

import pytest

from abreast import InputError
from abreast.recipe.model import WorkloadSettings
from abreast.workload.tasks.graders import grade
from abreast.workload.tasks.loading import open_tasks


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "quiz.csv").write_text(text)
        return open_tasks(tmp_path / "quiz.csv", WorkloadSettings(tasks="quiz.csv"), 0)

    return load


@pytest.mark.parametrize(
    "text",
    [
        '"Question\ntext","Correct\nanswer"\nOne?,11\nTwo?,22\n',
        'Quiz\n"Question\n\ntext";Answer\nOne?;11\nTwo?;22\n',
        "question,answer\nOne?,11\nQuestion,Answer\nTwo?,22\n",
        "question,answer\nOne?,11\nquestion,answer,,\nTwo?,22,,\n",
    ],
)
def test_a_wrapped_or_respelt_header_is_no_task(load, text):
    tasks = load(text)
    assert {task.question: task.answer for task in tasks.tasks} == {"One?": "11", "Two?": "22"}
    assert tasks.left_out == {}


def test_rows_that_sorting_put_above_the_header_are_counted(load):
    tasks = load("My quiz,\nAge?,31\nOne?,11\nquestion,answer\nTwo?,22\n")
    assert (len(tasks.tasks), tasks.left_out) == (1, {"above_header": 2})


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("question,answer\nOne?,11\nanswer,question\n22,Two?\n", "in another order"),
        ("question,A,B,B,answer\nOne?,x,y,z,B\n", "two columns are named `B`"),
        ("question,answer,answer\nOne?,1,2\n", "two columns are named `answer`"),
    ],
)
def test_what_would_be_misread_is_refused(load, text, words):
    with pytest.raises(InputError, match=words):
        load(text)


@pytest.mark.parametrize(
    ("key", "right", "wrong"),
    [
        ("1.2E+07", "12,000,000", "1.2"),
        ("1e-05", "0.00001", "0.0001"),
        ("50%", "50\\%", "50"),
        ("New York", "New\\ York", "York"),
        ("So it is $\\boxed{\\frac{1}{2}}$.", "\\frac{1}{2}", "2"),
        ("6 * 7 = 42 #### 42", "42", "6"),
    ],
)
def test_a_right_reply_scores_however_a_program_wrote_the_key(load, key, right, wrong):
    (task,) = load(f"question,answer\nWhat?,{key}\n").tasks
    assert [grade(task, f"\\boxed{{{reply}}}").reward for reply in (right, wrong)] == [1, 0]


def test_merged_subject_cells_and_decimal_commas_are_noted(load):
    notes = " ".join(load("subject;question;answer\nsums;Half?;0,5\n;Many?;1,200\n").notes)
    assert "name no subject, and so have `quiz`: 1." in notes
    assert "decimal comma: 2." in notes
