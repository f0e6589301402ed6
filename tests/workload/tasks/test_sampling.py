from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abreast import InputError
from abreast.recipe.model import WorkloadSettings
from abreast.workload.tasks.loading import open_tasks, sample


def builtin(seed=42, **settings):
    return open_tasks(
        "builtin:routing", WorkloadSettings(tasks="builtin:routing", **settings), seed
    )


@given(st.lists(st.integers(1, 8), min_size=1, max_size=6), st.integers(1, 50), st.integers(0, 99))
def test_a_sample_is_even_across_subjects_and_grows_with_the_limit(sizes, limit, seed):
    subject_of = {f"{s}-{n}": str(s) for s, size in enumerate(sizes) for n in range(size)}
    chosen = sample(subject_of, limit, seed)
    assert len(set(chosen)) == len(chosen) == min(limit, sum(sizes))
    counts = Counter(map(subject_of.get, chosen))
    for subject, size in enumerate(sizes):
        assert counts[str(subject)] >= min(size, max(counts.values()) - 1)
    assert set(chosen) <= set(sample(subject_of, limit + 1, seed))
    assert sample(dict(reversed(subject_of.items())), limit, seed) == chosen


def test_a_limit_below_the_number_of_subjects_favours_none():
    subject_of = {"small": "a"} | {str(n): "b" for n in range(9)}
    assert 80 < sum(sample(subject_of, 1, seed) == ["small"] for seed in range(200)) < 120


def test_the_seed_decides_the_sample_and_the_order():
    assert builtin(1, limit=9).ids_by_subject() != builtin(2, limit=9).ids_by_subject()
    assert builtin(1).tasks != builtin(2).tasks
    assert builtin(1).ids_by_subject() == builtin(2).ids_by_subject()


def test_samples_and_ids_are_the_same_on_every_machine():
    found = builtin(limit=2)
    assert [task.id for task in found.tasks] == ["370b02031506e600", "c5116be5aa85d975"]
    assert found.sha256 == "6bd9865315cd5b9477f5c005ab0fd7382f5e77fc5cc72b4a42819145923fbd1f"


def test_subjects_narrow_the_tasks():
    found = builtin(subjects=("Mixed Arithmetic",), limit=30)
    assert Counter(task.subject for task in found.tasks) == {"mixed_arithmetic": 20}
    assert found.notes == ["`limit` is 30, but the tasks number only 20."]
    with pytest.raises(InputError, match="Did you mean `addition`"):
        builtin(subjects=("adition",))


def test_the_built_in_questions_have_one_right_option():
    tasks = builtin().tasks
    for task in tasks:
        value = eval(task.question.removeprefix("What is ").removesuffix("?"))
        assert task.options["ABCD".index(task.answer)] == str(value)
        assert len({option for option in task.options if option.isdigit()}) == 4
    assert Counter(task.answer for task in tasks) == dict.fromkeys("ABCD", 15)
    assert Counter(task.question.count(" ") > 6 for task in tasks) == {False: 36, True: 24}
