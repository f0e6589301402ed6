"""The canonical result in results/ keeps verifying, and the pages quote it truly."""

import itertools
import json
import re
import shutil
import subprocess
import tomllib
from collections import Counter
from pathlib import Path

import pytest
from support.made_up import TRACES_SHA256, made_up_run

import abreast
from abreast.analysis.numbers import with_interval
from abreast.files.compression import open_bytes

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "results"
ENTRIES = [json.loads(line) for line in (RESULTS / "runs.jsonl").read_text().splitlines()]
RUNS = [RESULTS / entry["path"] for entry in ENTRIES]
PAGES = [ROOT / "README.md", RESULTS / "README.md"]

each_run = pytest.mark.parametrize("run", RUNS, ids=lambda run: run.name)


@each_run
def test_it_verifies_as_publishable(run):
    verification = abreast.verify(run)
    assert (verification.problems, verification.publishable) == ([], True)


def test_the_second_run_reproduces_the_first_from_the_recipe_in_the_examples():
    first, second = ENTRIES
    assert second["reproduces"] == first["run_id"]
    assert second["recipe_digest"] == first["recipe_digest"]
    stored = tomllib.loads((RUNS[0] / "recipe.toml").read_text())
    stored["load"]["start_ratio"] = [0, 0]  # the default that it ran with
    assert stored == tomllib.loads((ROOT / "examples/real-stack/canonical.toml").read_text())


@each_run
def test_it_holds_no_local_path_and_no_key(run):
    for path in filter(Path.is_file, run.rglob("*")):
        with open_bytes(path) as file:
            assert not re.search(rb"/(tmp|home|root|usr)/|\bsk-\w{8}", file.read()), path


@each_run
def test_the_tables_quote_its_overheads(run):
    comparisons = abreast.summarise(run).comparisons
    assert len(comparisons) == 2
    for found, page in itertools.product(comparisons, PAGES):
        for difference in (found.ttft_ms, found.hop_ttft_ms):
            assert with_interval(difference) in page.read_text()


def test_the_pages_say_how_far_the_runs_agree():
    tally = Counter(figure.agreement for figure in abreast.diff(*RUNS).figures)
    counts = f"{tally['agree']} agree, {tally['differ']} differ, {tally['cannot tell']} cannot tell"
    for page in (RESULTS / "diff.md", *PAGES):
        assert counts in " ".join(page.read_text().split())


def test_a_results_repository_of_this_layout_can_still_be_added_to(tmp_path):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=clone, text=True)

    clone, bare = shutil.copytree(RESULTS, tmp_path / "clone"), tmp_path / "results.git"
    git("init", "--quiet")
    git("add", "--force", ".")
    git("commit", "--quiet", "--no-gpg-sign", "--message", "Results")
    git("clone", "--quiet", "--bare", ".", bare)
    assert abreast.publish_run(RUNS[0], repo=str(bare)).repository.outcome == "already there"
    canonical = {
        "class": "canonical",
        "workload": {"sha256": TRACES_SHA256},
        "load": {"rounds": 8, "duration_s": 900},
        "gates": [{"metric": "output_tokens_per_s", "min": 0.1}],
    }
    made_up_run(tmp_path / "newcomer", **canonical)
    abreast.publish_run(tmp_path / "newcomer", repo=str(bare))
    index = git("--git-dir", bare, "show", "HEAD:RESULTS.md")
    assert all(name in index for name in ("newcomer", *(run.name for run in RUNS)))
