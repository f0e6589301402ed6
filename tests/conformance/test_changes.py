"""The structural difference of two JSON values."""

import pytest

from abreast.conformance.changes import changes, written

A, B, C = ({"role": "user", "name": name, "text": name * 2} for name in "abc")


@pytest.mark.parametrize(
    ("sent", "arrived", "found"),
    [
        ({"a": 1, "b": 0.3}, {"b": 0.30000001192, "a": 1.0}, []),
        ({"a": 1}, {"a": True}, ["changed a"]),
        ({"a": None}, {"b": None}, ["missing a", "added b"]),
        ({"m": [A, B]}, {"m": [C, A, B]}, ["added m[0]"]),
        ([A, B, C], [A, C], ["missing [1]"]),
        ([A, B], [A, A, B], ["added [1]"]),
        ([A, B, C], [B, A, C], ["reordered "]),
        ([A, B], [C, A, B | {"text": ""}], ["changed [1].text", "added [0]"]),
        (["x", "y"], ["x", "z"], ["changed [1]"]),
        ({"schema": {"a": 1, "b": 2}}, {"schema": {"b": 2, "a": 1}}, ["reordered schema"]),
    ],
)
def test_each_difference_is_one_change_at_its_path(sent, arrived, found):
    every = changes(sent, arrived, keys_in_order=lambda path: "schema" in path)
    assert [f"{change.kind} {written(change.path)}" for change in every] == found
