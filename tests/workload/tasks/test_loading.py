import csv
import gzip
import io
import json
import lzma

import arro3.io
import pytest
from hypothesis import given
from hypothesis import strategies as st

from abreast import InputError
from abreast.recipe.model import WorkloadSettings
from abreast.workload.tasks.loading import open_tasks
from abreast.workload.tasks.options import options_in_list

QUESTIONS = [
    ("Which city is on the Rhône?", ("Lyon", "Orléans", "Lille; Nord"), "A"),
    ('Who said "it\u2019s late",\n\n# and left?', ("Ann", "Bo's aunt", "Cy, twice"), "C"),
    ("Which set is {x | x > 0}?", ("(0, 1)", "positives", "[]"), "B"),
]
HEADER = ["question", "choices", "answer"]
LISTED = [[text, repr(list(options)), "ABC".index(key)] for text, options, key in QUESTIONS]
SPREAD = [[text, *options, key] for text, options, key in QUESTIONS]
OBJECTS = [
    {"question": text, "choices": options, "answer": key} for text, options, key in QUESTIONS
]


def table(header, rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows([header, *rows])
    return text.getvalue()


def lines(objects):
    return "".join(json.dumps(row) + "\n" for row in objects)


def arrow(write, objects):
    data, file = lines(objects).encode(), io.BytesIO()
    schema = arro3.io.infer_json_schema(io.BytesIO(data))
    write(arro3.io.read_json(io.BytesIO(data), schema), file)
    return file.getvalue()


def gym_row(text, options, key, *, with_question=True):
    listing = "\n".join(
        f"{letter}) {option}" for letter, option in zip("ABC", options, strict=True)
    )
    return ({"question": text} if with_question else {}) | {
        "problem": f"{text}\n\n{listing}",
        "options": [{letter: option} for letter, option in zip("ABC", options, strict=True)],
        "expected_answer": key,
    }


CSV = table(HEADER, LISTED)
FORMS = {
    "semicolons": table(HEADER, LISTED, delimiter=";"),
    "tabs": table(HEADER, LISTED, delimiter="\t"),
    "bars": table(HEADER, LISTED, delimiter="|"),
    "sep line": "sep=~\n" + table(HEADER, LISTED, delimiter="~"),
    "padding": table(HEADER, LISTED, quoting=csv.QUOTE_ALL).replace('","', '" , "'),
    "crlf": CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "titles": 'Quiz, week 3\n"Draft\n,,\n' + CSV,
    "empty rows": table(HEADER, [[], LISTED[0], ["", " ", ""], *LISTED[1:], [], []]),
    "empty columns": table(["", *HEADER, "", ""], [["", *row, "", ""] for row in LISTED]),
    "joined files": table(HEADER, [LISTED[0], HEADER, *LISTED[1:]]),
    "reversed": table(HEADER[::-1], [row[::-1] for row in LISTED[::-1]]),
    "spellings": table([" Question Text", "OPTIONS", "Correct-Answer"], LISTED),
    "floats": table(HEADER, [[text, options, f"{key}.0"] for text, options, key in LISTED]),
    "from one": table(HEADER, [[text, options, key + 1] for text, options, key in LISTED]),
    "letter columns": table(["question", "A", "B", "C", "answer"], SPREAD),
    "numbered columns": table(["prompt", "Option 1", "Option 2", "Option 3", "key"], SPREAD),
    "no header": table([], [[text, *options, "", key] for text, options, key in QUESTIONS]),
    "option text": lines(
        row | {"answer": row["choices"]["ABC".index(row["answer"])].upper()} for row in OBJECTS
    ),
    "mixed keys": lines(
        row | {"answer": key} for row, key in zip(OBJECTS, [0, "(c)", "positives"], strict=True)
    ),
    "decomposed": CSV.replace("é", "e\u0301"),
    **{name: CSV.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")},
    **{name: CSV.encode(name) for name in ("cp1252", "mac_roman")},
    "gzip": gzip.compress(CSV.encode(), mtime=0),
    "xz": lzma.compress(lines(OBJECTS).encode(), preset=0),
    "jsonl": lines(OBJECTS),
    "fenced jsonl": f"```json\n{lines(OBJECTS)}{{}}\n```",
    "array": json.dumps(OBJECTS, indent=2),
    "document": json.dumps({"name": "quiz", "questions": OBJECTS}),
    "pandas": json.dumps({name: dict(enumerate(row[name] for row in OBJECTS)) for name in HEADER}),
    "gym": lines(gym_row(*question) for question in QUESTIONS),
    "gym problems": lines(gym_row(*question, with_question=False) for question in QUESTIONS),
    "gym parquet": arrow(arro3.io.write_parquet, [gym_row(*question) for question in QUESTIONS]),
    "parquet": arrow(arro3.io.write_parquet, OBJECTS),
    "arrow file": arrow(arro3.io.write_ipc, OBJECTS),
    "arrow stream": arrow(arro3.io.write_ipc_stream, OBJECTS),
}


@pytest.fixture
def load(tmp_path):
    def load(content, name="quiz.csv", **settings):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return opened(path, **settings)

    return load


def opened(path, **settings):
    return open_tasks(path, WorkloadSettings(tasks=str(path), **settings), 42)


def answers(found):
    return {task.question: task.answer for task in found.tasks}


def test_a_plain_file_gives_its_questions(load):
    found = load(CSV)
    assert sorted((t.question, t.options, t.answer) for t in found.tasks) == sorted(QUESTIONS)
    assert ({task.subject for task in found.tasks}, found.notes) == ({"quiz"}, [])


@pytest.mark.parametrize("form", FORMS)
def test_the_same_questions_give_the_same_tasks_however_they_were_saved(load, form):
    plain, found = load(CSV), load(FORMS[form])
    assert (found.tasks, found.sha256, found.left_out) == (plain.tasks, plain.sha256, {})


def test_the_digest_follows_the_questions_and_not_the_name_or_the_sample(load):
    digest = load(CSV).sha256
    assert load(CSV, "renamed.csv", limit=1, prompt="{problem}").sha256 == digest
    assert load(CSV.replace("Lyon", "Lyons")).sha256 != digest
    assert load(CSV.replace('",1\n', '",2\n')).sha256 != digest


@pytest.mark.parametrize(
    ("cell", "options"),
    [
        ("['a' 'b c'\n \"it's\"]", ("a", "b c", "it's")),
        ("array(['a', 'b'], dtype=object)", ("a", "b")),
        ("[np.str_('a'), np.str_('b')]", ("a", "b")),
        ("[1.50 -2 1e3]", ("1.50", "-2", "1e3")),
        ('[1.50, "\\u00e9"]', ("1.50", "é")),
        ("('a', 'b',)", ("a", "b")),
        ("['\\\\sum', '\\sum']", ("\\sum", "\\sum")),
        ("{'B': 'second', 'A': 'first'}", ("first", "second")),
        ({"label": ["1", "2"], "text": ["a", "b"]}, ("a", "b")),
        ([{"label": "A", "text": "a"}, {"label": "B", "text": "b"}], ("a", "b")),
    ],
)
def test_options_in_one_cell(cell, options):
    assert options_in_list(cell, "here").texts == options


@given(st.lists(st.text("a'\"\\,[] \né", min_size=1), min_size=2, max_size=5))
def test_any_printed_list_of_options_is_read_back(options):
    for printed in (repr(options), json.dumps(options), f"[{' '.join(map(repr, options))}]"):
        assert options_in_list(printed, "here").texts == tuple(map(str.strip, options))


def keyed(*keys, options=("w", "x", "y", "z")):
    return lines({"question": f"q{n}", "choices": options, "answer": k} for n, k in enumerate(keys))


@pytest.mark.parametrize(
    ("content", "base", "letters"),
    [
        (keyed(0, 2), None, "AC"),
        (keyed(4, 2), None, "DB"),
        (keyed(1, 2), 0, "BC"),
        (keyed(1, 2), 1, "AB"),
        (keyed("b", "Option C", "D) z", "A."), 0, "BCDA"),
        (keyed(2, 8, options=[2, 4, 6, 8]), None, "AD"),
        (keyed(2, 4, options=[2, 4, 6, 8]), "text", "AB"),
        (keyed(2, 4, options=[2, 4, 6, 8]), 1, "BD"),
        (keyed("A", "O", options=["B", "A", "O"]), None, "BC"),
        (keyed("A", options=["B", "A", "O"]), "letter", "A"),
        (keyed("Co", options=["CO", "Co"]), None, "B"),
        (keyed("Z", options=list(range(100, 126))), None, "Z"),
    ],
)
def test_keys_are_read_in_the_one_way_that_fits_or_is_set(load, content, base, letters):
    assert answers(load(content, answer_base=base)) == {f"q{n}": x for n, x in enumerate(letters)}


def test_one_file_does_not_settle_how_another_counts(load, tmp_path):
    load(keyed(0, 1), "a.jsonl")
    load(keyed(1, 2).replace('"q0', '"r0'), "b.jsonl", answer_base=1)
    with pytest.raises(InputError, match=r"b\.jsonl:1: the answer `1` may mean B .* or A"):
        opened(tmp_path)


def test_mmlu_redux_is_filtered_as_gym_does_and_counts_from_zero(load):
    verdicts = [("OK", "D"), ("Wrong Groundtruth", "D"), ("wrong_groundtruth", "3")]
    verdicts += [
        ("wrong_groundtruth", "d"),
        ("Bad question clarity", "A"),
        ("expert", ""),
        ("", ""),
    ]
    rows = [[f"q{n}", list("wxyz"), 1, *verdict] for n, verdict in enumerate(verdicts)]
    found = load(table([*HEADER, "error_type", "correct_answer"], rows))
    assert answers(found) == {"q0": "B", "q1": "D"}
    assert found.notes == [
        "Rows left out: 5 of 7 "
        "(1 bad_question_clarity, 1 expert, 1 unknown_error_type, 2 wrong_groundtruth)."
    ]


def test_rows_that_make_no_task_are_counted_by_reason(load):
    found = load("question,answer\nkept,x\nkept,x\ntwo keys,x\ntwo keys,y\n,x\nno key,\n")
    assert answers(found) == {"kept": "x"}
    reasons = {"conflicting_answers": 2, "duplicate": 1, "no_answer": 1, "no_question": 1}
    assert found.left_out == reasons


def test_exact_answers_load_and_unused_columns_are_named(load):
    found = load('id,author,question,answer\n1,p,2 + 2?,4\n2,p,Half of 14?,"14 / 2\n#### 7"\n')
    assert answers(found) == {"2 + 2?": "4", "Half of 14?": "7"}
    assert found.notes == [
        "Columns that are not used: author.",
        "Questions without options, whose answers must be exact: 2.",
    ]


def test_columns_can_be_named_or_ruled_out(load):
    columns = {"question": "Frage", "options": "Wahl", "answer": "Lösung"}
    assert load(table(columns.values(), LISTED), columns=columns).tasks == load(CSV).tasks
    found = load("question,answer\nWhich vitamin?,C\n", columns={"options": ""})
    assert answers(found) == {"Which vitamin?": "C"}


@pytest.mark.parametrize(
    ("content", "settings", "words"),
    [
        (keyed(1, 2, 3), {}, "Set answer_base = 0 or answer_base = 1."),
        (keyed(2, 4, options=[2, 4, 6, 8]), {}, 'Set answer_base = 1 or answer_base = "text".'),
        (keyed("A", options=["B", "A"]), {}, 'Set answer_base = "letter" or'),
        (keyed(0, 0, 4), {}, ":3: other answers are counted from 0, but `4` cannot be"),
        (keyed(4), {"answer_base": 0}, "`4` is none of the 4 options, counted from 0"),
        (keyed("A", "E"), {}, ":2: the answer `E` is none of the 4 options"),
        (keyed("A) z"), {}, "none of the 4 options"),
        (keyed(["A", "B"]), {}, "is not text or a number"),
        (keyed("A", options="['a', 'b' 'c']"), {}, "are not a list"),
        (keyed("A", options="['a' ... 'c']"), {}, "are not a list"),
        (keyed("A", options=["only"]), {}, "needs 2 to 26 options, and this has 1"),
        (keyed("A", options={"A": "a", "C": "c"}), {}, "labelled A, C"),
        (keyed("A") + keyed("B", options=[]), {}, ":2: the answer `B` seems to name an option"),
        (keyed(2).replace("choices", "picks"), {}, 'columns = { options = "..." }'),
        ("question,x,y,answer\nq,a,b,B\n", {}, 'columns = { options = "..." }'),
        ("question,A,B,C,answer\nq,a,,c,A\n", {}, "option B is empty"),
        ("question,answer,correct answer\nq,a,b\n", {}, 'columns = { answer = "answer" }'),
        ("Title\ntext;answer\nq;a\n", {}, ":2: there is no column for the question among: text,"),
        (CSV, {"columns": {"options": "choises"}}, "Did you mean `choices`?"),
        (CSV, {"columns": {"anwser": "x"}}, "Did you mean `answer`?"),
        ('question,answer\n"a\nb",x\nOne, two,x\n', {}, ":4: more cells than columns"),
        ('question,answer\n"open,x\nnext,y\n', {}, ":2: not CSV"),
        ('[{"question": "q", "answer": "x"},', {}, "ends inside a JSON array"),
        ('{"question": "\\ud83d", "answer": "x"}', {}, "half a character"),
        (FORMS["cp1252"], {"encoding": "latin-99"}, "there is no encoding `latin-99`"),
        (FORMS["cp1252"], {"encoding": "ascii"}, ":2: this is not ascii"),
        (FORMS["utf-16"][:-1], {}, "or it is damaged"),
        (FORMS["parquet"][:-20], {}, "cannot be read as Parquet or Arrow"),
        (FORMS["gzip"][:-20], {}, "cannot be read"),
        (b"PK\x03\x04...", {}, "Save the sheet as CSV"),
        ("version https://git-lfs.github.com/spec/v1\n", {}, "git lfs pull"),
        (" \n", {}, "the file is empty"),
        ("question,answer\n", {}, "there are no questions"),
        ("question,answer\nq,\n", {}, "every row is left out (1 no_answer)"),
    ],
)
def test_an_unclear_file_gets_a_message_that_names_the_cause(load, content, settings, words):
    with pytest.raises(InputError) as caught:
        load(content, **settings)
    assert words in str(caught.value)


def test_subjects_come_from_a_column_or_else_a_name(load, tmp_path):
    for name in ("mmlu_anatomy.csv", "law/data-00000-of-00001.csv", "test/Old Norse_test.CSV"):
        load(f"question,answer\nabout {name},yes\n", name)
    load("question,answer,Subject\nq,yes,World History\nr,yes,\n", "misc.csv")
    for name in ("train/art.csv", "README.md", ".hidden/copy.csv", "law/state.json"):
        load("question,answer\nnot read,yes\n", name)
    found = opened(tmp_path)
    assert list(found.ids_by_subject()) == ["anatomy", "law", "misc", "old_norse", "world_history"]
    assert len(found.tasks) == 5
    assert found.notes[0].endswith("of another split: README.md, train/art.csv.")
    assert list(opened(tmp_path / "law").ids_by_subject()) == ["law"]


def test_a_folder_whose_files_were_each_saved_another_way_holds_the_tidy_tasks(load, tmp_path):
    header = [*HEADER, "error_type", "source", "correct_answer"]
    ways = {
        "art": ("utf-8", {"delimiter": ";", "lineterminator": "\r\n"}),
        "law": ("utf-8-sig", {"quoting": csv.QUOTE_ALL}),
        "logic": ("utf-16", {"delimiter": "\t"}),
    }
    for subject, (encoding, dialect) in ways.items():
        rows = [[f"In {subject}: {text}", *rest, "ok", "", ""] for text, *rest in LISTED]
        doubted = [f"Is {subject} hard?", ["yes", "no"], 0, "Bad Question Clarity", "a; b", ""]
        saved = table(header, [*rows, doubted], **dialect).encode(encoding)
        load(saved, f"saved/mmlu_{subject}.csv")
        load(table(header, rows), f"tidy/mmlu_{subject}.csv")
    saved, tidy = opened(tmp_path / "saved"), opened(tmp_path / "tidy")
    assert (len(saved.tasks), saved.left_out) == (9, {"bad_question_clarity": 3})
    assert (saved.tasks, list(saved.ids_by_subject())) == (tidy.tasks, list(ways))


@pytest.mark.real_data
def test_the_annotators_own_files_hold_the_tidy_sample(shared):
    saved = opened(shared / "data/mmlu-as-saved")
    assert (len(saved.tasks), sum(saved.left_out.values())) == (382, 18)
    assert any("my sister\u2019s head" in task.question for task in saved.tasks)
    tidy = opened(shared / "stack/mmlu", subjects=tuple(saved.ids_by_subject()))
    assert len(tidy.tasks) > 30
    assert all(task in saved.tasks for task in tidy.tasks)


@given(st.sampled_from(sorted(FORMS)), st.integers(0, 2000), st.binary(max_size=3))
def test_a_damaged_file_loads_or_gets_a_message(tmp_path_factory, form, at, noise):
    data = FORMS[form] if isinstance(FORMS[form], bytes) else FORMS[form].encode()
    at %= len(data)
    path = tmp_path_factory.getbasetemp() / "damaged.csv"
    path.write_bytes(data[:at] + noise + data[at + 1 :])
    try:
        assert opened(path).tasks
    except InputError as error:
        assert str(error).startswith(str(path))
