"""Released names and figures change only on purpose."""

import gzip
import json
from pathlib import Path

import pytest
from support.pinned import FOLDER, LISTS

import abreast

REPOSITORY = Path(__file__).parents[1]
RUNS = sorted([*REPOSITORY.glob("tests/stored_runs/*/"), *REPOSITORY.glob("results/runs/*/*/")])
WORDING = {"message", "next_step", "notes", "not_publishable_because"}


def leaves(value, place=""):
    if isinstance(value, list):
        value = {"length": len(value), **dict(enumerate(value))}
    if not isinstance(value, dict):
        return {place: value}
    inner = (leaves(item, f"{place}.{key}") for key, item in value.items() if key not in WORDING)
    return {name: leaf for found in inner for name, leaf in found.items()}


@pytest.mark.parametrize("file", LISTS)
def test_no_released_name_flag_or_default_is_lost(file):
    assert set((FOLDER / file).read_text().splitlines()) - set(LISTS[file]()) == set()


@pytest.mark.parametrize("run", RUNS, ids=lambda path: path.name)
def test_every_figure_of_a_stored_run_is_unchanged(run):
    pinned = leaves(json.loads(gzip.decompress((FOLDER / f"{run.name}.json.gz").read_bytes())))
    pinned |= {p: pytest.approx(v, rel=2e-8) for p, v in pinned.items() if isinstance(v, float)}
    found = leaves(json.loads(abreast.render(abreast.summarise(run), "json")))
    assert {place: found.get(place, "absent") for place in pinned} == pinned
