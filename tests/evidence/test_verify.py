import gzip
import json
import lzma
import random
import shutil
from pathlib import Path

import pytest
from support.command import abreast as command
from support.command import read_lines, run_recipe, write_recipe
from support.lifecycle import PRICED, contents, reseal
from support.provider import service

import abreast

RESULTS = {"summary.json", "report.md", "report.html", "junit.xml", "SHA256SUMS"}
EVIDENCE = {"recipe.toml", "receipt.json", "records.jsonl", "journal.jsonl", "logs/abreast.log"}


@pytest.fixture(scope="module")
def failed(tmp_path_factory):
    url = "http://127.0.0.1:{engine.port}"
    recipe = write_recipe(
        tmp_path_factory.mktemp("failed"),
        {"direct": url, "proxy": url},
        models=PRICED,
        services=[service(name="engine", stats_url="http://127.0.0.1:{port}/stats")],
        gates=[{"metric": "requests", "min": 1000}],
    )
    return run_recipe(recipe)


@pytest.fixture
def copy(failed, tmp_path):
    return Path(shutil.copytree(failed.folder, tmp_path / "copy"))


def replace(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))


def problems(folder):
    found = abreast.verify(folder)
    assert found.intact == (not found.problems)
    return "\n".join(found.problems)


def test_a_failed_gate_exits_1_with_all_evidence_and_still_verifies(failed):
    snapshots = {f"logs/m.c1.round{n}/engine.stats.txt" for n in (0, 1)}
    assert (failed.status, failed.summary["reasons"]) == (1, ["gate_failed"])
    assert set(contents(failed.folder)) == RESULTS | EVIDENCE | snapshots | {"logs/engine.log"}
    assert len(failed.records(phase="measure")) == 12
    done = command("verify", failed.folder, "--json")
    assert (done.returncode, json.loads(done.stdout)["verdict"]) == (0, "fail")


def test_the_digests_are_those_of_sha256sum(failed, copy):
    reseal(copy)
    ours, theirs = (
        sorted((f / "SHA256SUMS").read_text().splitlines()) for f in (failed.folder, copy)
    )
    assert ours == theirs


def test_changing_one_byte_of_any_file_is_found(copy):
    chance = random.Random(1)
    for name, data in contents(copy).items():
        places = [0, len(data) - 1, *chance.choices(range(len(data)), k=6)]
        for place in range(len(data))[::7] if name == "SHA256SUMS" else places:
            changed = bytearray(data)
            changed[place] ^= chance.randrange(1, 256)
            (copy / name).write_bytes(changed)
            found = problems(copy)
            assert found if name == "SHA256SUMS" else f"{name} does not match" in found, place
        (copy / name).write_bytes(data)
    assert not problems(copy)


def test_removing_any_file_is_found(copy):
    for name, data in contents(copy).items():
        (copy / name).unlink()
        assert f"{name} is missing" in problems(copy)
        (copy / name).write_bytes(data)


@pytest.mark.parametrize("name", ["extra.txt", "logs/my notes", "records.jsonl.gz"])
def test_adding_a_file_is_found(copy, name):
    (copy / name).touch()
    assert problems(copy) == f"{name} is not listed in SHA256SUMS"
    reseal(copy)
    assert not problems(copy)


@pytest.mark.parametrize("name", ["../outside", "/outside", "x" * 5000])
def test_a_listed_name_cannot_lead_out_of_the_folder(copy, name):
    (copy.parent / "outside").touch()
    with (copy / "SHA256SUMS").open("a") as file:
        file.write(f"{'0' * 64}  {name}\n")
    assert problems(copy).endswith("is missing" if name[0] == "x" else "is damaged at line 13")


def test_the_command_exits_3_and_names_the_changed_file(copy):
    replace(copy / "records.jsonl", '"ok":true', '"ok":trux')
    done = command("verify", copy)
    assert done.returncode == 3
    assert "records.jsonl does not match its digest" in done.stdout


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        ("summary.json", '"verdict": "fail"', '"verdict": "pass"', "summary.verdict is pass"),
        ("summary.json", '"publishable": false', '"publishable": true', "summary.publishable"),
        ("summary.json", '"cost_usd": 0.0001\n', '"cost_usd": 0.00010000000000001\n', "cost_usd"),
        ("summary.json", '"message": "', '"message": "all is well: ', ".message is all is well"),
        ("summary.json", "{", "[" * 100_000, "summary.json: cannot be read"),
        ("report.md", "proxy", "other", "report.md is not the report"),
        ("records.jsonl", '"output_tokens":4', '"output_tokens":5', "output_tokens is"),
        ("records.jsonl", '"ok":true', '"ok":"no"', "records.jsonl:1: cannot be read"),
        ("records.jsonl", '"arm":"proxy"', '"arm":"other"', "belongs to no point"),
        ("journal.jsonl", "round_finished", "round_invented", "journal.jsonl:1: cannot be read"),
        ("recipe.toml", "min = 1000", "min = 1", "`gates[0].min` is not as in the receipt"),
        ("receipt.json", '"recipe_digest": "', '"recipe_digest": "0', "the receipt's digest"),
        ("recipe.toml", "min = 1000", "min = ", "recipe.toml"),
        (
            "receipt.json",
            '\n        "input": 1',
            '\n        "input": 3',
            "cost_usd is 0.0001, but",
        ),
    ],
    ids=lambda value: value[:24],
)
def test_an_edit_is_found_even_after_sealing_again(copy, name, old, new, words):
    replace(copy / name, old, new)
    reseal(copy)
    assert words in problems(copy)


def test_dropping_the_slowest_record_is_found_even_after_sealing_again(copy):
    lines = (copy / "records.jsonl").read_text().splitlines(keepends=True)
    lines.remove(max(lines, key=lambda line: json.loads(line)["total_ms"]))
    (copy / "records.jsonl").write_text("".join(lines))
    reseal(copy)
    assert "but the records give" in problems(copy)


def test_a_stray_discarded_record_is_no_crash(copy):
    (copy / "discarded").mkdir()
    stray = read_lines(copy / "records.jsonl")[0] | {"arm": "other"}
    (copy / "discarded/attempt-1.jsonl").write_text(json.dumps(stray) + "\n")
    reseal(copy)
    assert "summary.discarded.requests is 0, but the records give 1" in problems(copy)


@pytest.mark.parametrize(("suffix", "compress"), [(".gz", gzip.compress), (".xz", lzma.compress)])
def test_a_copy_with_compressed_records_verifies_until_it_is_damaged(copy, suffix, compress):
    packed = compress((copy / "records.jsonl").read_bytes())
    (copy / "records.jsonl").unlink()
    (copy / f"records.jsonl{suffix}").write_bytes(packed)
    assert not problems(copy)
    (copy / f"records.jsonl{suffix}").write_bytes(packed[:-9])
    assert problems(copy) == "records.jsonl does not match its digest"


def test_a_newer_format_is_refused_in_so_many_words(copy):
    (copy / "receipt.json").write_text('{"format": 3}')
    words = "the run has format 3, and this abreast reads up to format 2. Upgrade abreast."
    assert abreast.verify(copy).problems[0].endswith(words)
    with pytest.raises(abreast.EvidenceError, match=words):
        abreast.summarise(copy)


def test_a_folder_that_holds_no_run_is_bad_usage(tmp_path):
    with pytest.raises(abreast.InputError, match="not a run folder"):
        abreast.verify(tmp_path)
