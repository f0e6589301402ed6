"""What `distill` leaves on disk."""

import gzip
import hashlib
import json
from pathlib import Path

import pytest
import yaml
from support.in_process import command
from support.made_traces import call, marker, trace, write

import abreast


def session(name, inner_out):
    subagent = marker(2, "a", call(0, [1, 9], out=inner_out))
    return trace(call(0, [1, 2], out=79_977), subagent, call(900, [1, 2, 3], out=0), id=name)


@pytest.fixture
def source(tmp_path):
    """Scaled, the first asks for 9,998 + 1 output tokens, and the second for 9,998 + 2."""
    (tmp_path / "in").mkdir()
    return write(tmp_path / "in", session("under", 8), session("at", 9))


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def front_matter(folder):
    return yaml.safe_load((folder / "README.md").read_text().split("---\n")[1])


def test_the_command_keeps_whole_sessions_under_the_limit_and_describes_them(source, tmp_path):
    done = command("traces", "distill", source, "--out", tmp_path / "a/mini")
    mini = tmp_path / "a/mini"
    assert (done.returncode, sorted(files(mini))) == (0, ["README.md", "stats.txt", "traces.jsonl"])
    assert "left out by --output-below: 1." in done.stdout
    [kept] = map(json.loads, (mini / "traces.jsonl").read_text().splitlines())
    assert (kept["id"], kept["block_size"], kept["requests"][-1]["t"]) == ("under", 8, 10.375)
    totals = {
        "traces": 1,
        "main_turns": 2,
        "subagent_groups": 1,
        "subagent_inner_requests": 1,
        "total_model_requests": 3,
        "total_input_tokens": 57,
        "total_output_tokens": 9999,
    }
    assert yaml.safe_load((mini / "stats.txt").read_text()) == totals
    stats = abreast.trace_stats(mini)
    assert {key: getattr(stats, key) for key in totals} == totals
    assert not any("ignored" in note for note in stats.notes)
    card = (mini / "README.md").read_text()
    for path in (source, mini / "traces.jsonl"):
        assert hashlib.sha256(path.read_bytes()).hexdigest() in card
    assert (front_matter(mini)["license"], str(tmp_path) in card) == ("unknown", False)

    # The function has the command's defaults, and neither name nor container changes a byte.
    (packed := tmp_path / "in/other.jsonl.gz").write_bytes(gzip.compress(source.read_bytes()))
    source.rename(source.with_suffix(".txt"))
    abreast.distill(packed.parent, out=tmp_path / "again")
    assert files(tmp_path / "again") == files(mini)


def test_each_default_can_be_changed(source, tmp_path):
    flags = ("--scale", 2, "--time-scale", 4, "--idle-cap", "inf", "--output-below", 0)
    flags += ("--max-context", 40_055, "--license", "mit", "--json")
    made = json.loads(
        command("traces", "distill", source, "--out", tmp_path / "mini", *flags).stdout
    )
    first = json.loads((tmp_path / "mini/traces.jsonl").read_text().splitlines()[0])
    assert (made["stats"]["traces"], made["licence"]) == (2, "mit")
    assert (first["block_size"], first["requests"][-1]["t"]) == (32, 225)
    assert "a request of over 40,055 tokens" in (tmp_path / "mini/README.md").read_text()


def test_the_licence_is_the_users_or_else_the_sources(source, tmp_path):
    source.with_name("README.md").write_text("\ufeff---\r\nlicense: mit\r\n---\r\n# Card")
    abreast.distill(source, out=tmp_path / "a")
    abreast.distill(source, out=tmp_path / "b", licence="a: b")
    abreast.distill(tmp_path / "b", out=tmp_path / "c")
    assert [front_matter(tmp_path / name)["license"] for name in "abc"] == ["mit", "a: b", "a: b"]


def test_nothing_is_overwritten_and_an_empty_folder_will_do(source, tmp_path, monkeypatch):
    before = files(source.parent)
    for used in (source, source.parent):
        with pytest.raises(abreast.InputError, match="already exists"):
            abreast.distill(source, out=used)
    assert files(source.parent) == before
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    abreast.distill(source, out=".")
    assert sorted(files(Path())) == ["README.md", "stats.txt", "traces.jsonl"]
    with pytest.raises(abreast.AbreastError, match="cannot be written"):
        abreast.distill(source, out=source / "below")


@pytest.mark.parametrize(
    ("tail", "options", "message"),
    [
        ('{"id": "cut", "block', {}, "line 3, trace cut: the JSON ends"),
        ("", {"output_below": 5}, "fewer than 5 output tokens .* smallest asks for 9,999"),
        ("", {"max_context": 5}, "context of 5 tokens .* smallest needs 10,014"),
        ("", {"scale": 7}, "scale 7 does not divide"),
        ("", {"time_scale": 0}, "--time-scale: 0 does not fit"),
        ("", {"idle_cap_s": float("nan")}, "--idle-cap: nan does not fit"),
    ],
)
def test_a_failure_leaves_nothing_behind(source, tmp_path, tail, options, message):
    source.write_text(source.read_text() + tail)
    with pytest.raises(abreast.InputError, match=message):
        abreast.distill(source, out=tmp_path / "mini", **options)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]
