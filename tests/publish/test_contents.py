"""What a results repository holds after a push."""

import gzip
import json
import random
import re
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import pytest
from msgspec.structs import replace
from support.command import abreast as command
from support.git_server import git
from support.made_up import made_up_run, setting

import abreast
from abreast.errors import EvidenceError, InputError
from abreast.evidence.stored import StoredRun
from abreast.publish.contents import entry_of, index_page
from abreast.publish.packing import pack
from abreast.report.answer import answers

pytestmark = pytest.mark.slow

LONG_LOG = b"a line\r\n" * 40_000


def shown(server, path):
    return git(server.folder(), "show", f"HEAD:{path}")


def table_of(page):
    rows = [line for line in page.splitlines() if line.startswith("|")][2:]
    return [[cell.strip() for cell in re.split(r"(?<!\\)\|", row)[1:-1]] for row in rows]


def test_a_published_run_verifies_in_a_fresh_clone_and_is_in_the_index(run, server, url, tmp_path):
    pushed = run.push(url)
    assert (pushed.remote, pushed.path, pushed.outcome) == (url, "runs/made-up/run-0", "pushed")
    assert (server.commits(), pushed.notes) == ([pushed.commit], [])
    clone = server.clone(tmp_path / "clone")
    assert pushed.files == git(clone / pushed.path, "ls-files").splitlines()
    assert {"records.jsonl.gz", "receipt.json", "recipe.toml", "report.md"} < set(pushed.files)
    assert abreast.verify(clone / pushed.path).publishable
    page = (clone / "RESULTS.md").read_text()
    [(_, headline)] = answers(run.summary)
    assert headline.startswith("proxy adds 20.0 ms to the first token (95% interval ")
    digest = run.summary.recipe_digest.removeprefix("sha256:")[:12]
    [row] = table_of(page)
    assert row[:7] == ["2026-01-01 00:00", "made-up", "m", headline, "pass", digest, ""]
    assert [(clone / link).is_file() for link in re.findall(r"\]\((.*?)\)", page)] == [True] * 4
    assert (clone / "README.md").read_text() == page
    assert json.loads((clone / "abreast-results.json").read_text()) == {"format": 1}


def test_publishing_again_changes_nothing_even_from_the_published_copy(run, server, url, tmp_path):
    first = run.push(url)
    copy = run.at(server.clone(tmp_path / "clone") / first.path)
    for again in (run, copy):
        assert again.push(url) == replace(first, outcome="already there", commit=None)
    assert server.commits() == [first.commit]
    assert copy.push(server.create("mirror")).outcome == "pushed"
    trees = {git(server.folder(n), "rev-parse", "HEAD^{tree}") for n in ("bench-results", "mirror")}
    assert len(trees) == 1


def test_the_same_id_with_other_content_is_refused(run, make_run, server, url, tmp_path):
    first = run.push(url)
    edited = run.with_files(tmp_path / "edited", {"discarded/attempt-1.jsonl": b""})
    for other in (edited, make_run("run-0", canonical=False, name="another")):
        with pytest.raises(EvidenceError, match="runs/made-up/run-0 holds a run with this id"):
            other.push(url)
    assert server.commits() == [first.commit]


def test_a_smoke_run_is_labelled_and_kept_out_of_the_index(run, make_run, server, url, tmp_path):
    smoke = make_run("short", canonical=False)
    pushed = smoke.push(url)
    assert pushed.path == "not-publishable/made-up/short"
    run.push(url)
    clone = server.clone(tmp_path / "clone")
    assert abreast.verify(clone / pushed.path).intact
    label = (clone / f"{pushed.path}.md").read_text()
    assert label.startswith("# Not publishable")
    assert "- its class is smoke" in label
    assert label.count("\n- ") == len(smoke.summary.not_publishable_because)
    assert "short" not in shown(server, "RESULTS.md") + shown(server, "runs.jsonl")


def test_a_run_that_changed_after_it_was_sealed_is_not_sent(run, server, url, tmp_path):
    changed = run.with_files(tmp_path / "changed", {})
    (changed.folder / "report.md").write_text("better figures")
    with pytest.raises(EvidenceError, match=r"report\.md does not match"):
        changed.push(url)
    assert server.requests == []


def test_a_forged_report_is_never_published(run, server, tmp_path):
    forged = dict.fromkeys(("report.md", "report.html", "README.md", "recipe.toml.gz"), b"FORGED")
    server.create()
    repo = str(server.folder())
    with pytest.raises(EvidenceError, match=r"report\.md is not the report"):
        abreast.publish_run(run.with_files(tmp_path / "ours", forged).folder, repo=repo)
    receipt = (run.folder / "receipt.json").read_bytes()
    forged["receipt.json"] = receipt.replace(b'"source_sha256": "', b'"source_sha256": "0')
    theirs = run.with_files(tmp_path / "theirs", forged).folder
    pushed = abreast.publish_run(theirs, repo=repo).repository
    assert pushed.notes == ["Left out, as no part of a run: README.md, recipe.toml.gz."]
    copy = server.clone(tmp_path / "clone") / pushed.path
    assert not [path for path in copy.glob("*.*") if b"FORGED" in path.read_bytes()]
    assert (copy / "report.md").read_text() == abreast.render(run.summary)
    assert abreast.verify(copy).standing == "confirmed"


def test_an_early_run_is_published_with_todays_summary(server, tmp_path):
    early = Path(__file__).parents[1] / "stored_runs/format-1"
    assert abreast.verify(early).standing == "superseded"
    server.create()
    pushed = abreast.publish_run(early, repo=str(server.folder()), archive=True).repository
    copy = server.clone(tmp_path / "clone") / pushed.path
    assert abreast.verify(copy).standing == "confirmed"
    assert (copy / "receipt.json").read_bytes() == (early / "receipt.json").read_bytes()


@pytest.mark.parametrize(("logs", "kept"), [(False, 0), (None, 2), (True, 4)])
def test_the_output_of_programs_is_sent_only_when_asked(run, server, url, tmp_path, logs, kept):
    names = ["logs/abreast.log", "logs/r/a.ledger.after.txt", "logs/r/a/config.txt", "logs/s.log"]
    source = run.with_files(tmp_path / "source", dict.fromkeys(names, b"words"))
    pushed = source.push(url, logs=logs)
    assert [name for name in pushed.files if name.startswith("logs/")] == names[:kept]
    words = f"Left out: {4 - kept} files under logs/, which --logs sends."
    assert pushed.notes == ([] if logs else [words])
    copy = server.clone(tmp_path / "clone") / pushed.path
    assert abreast.verify(copy).standing == "confirmed"
    assert json.loads((copy / "publication.json").read_text())["left_out"] == names[kept:]
    again = source.push(url, logs=not logs)
    assert (again.outcome, again.files) == ("already there", pushed.files)
    assert server.commits() == [pushed.commit]


def test_the_text_of_replies_is_sent_only_when_asked(server, tmp_path):
    made_up_run(tmp_path / "run", setting(reply_text="private"), workload={"keep_replies": True})
    server.create()
    arguments = "publish", tmp_path / "run", "--archive", "--repo", server.folder()
    refused = command(*arguments)
    assert (refused.returncode, "Pass --replies" in refused.stderr) == (2, True)
    assert git(server.folder(), "for-each-ref") == ""
    assert command(*arguments, "--replies", "--logs").returncode == 0
    assert len(server.commits()) == 1


def test_large_files_are_compressed_without_a_name_or_a_time(run, tmp_path):
    logs = {"logs/a.log": LONG_LOG, "logs/b.log": LONG_LOG, "logs/b.log.gz": gzip.compress(b"old")}
    logs["logs/c/ledger.txt"] = b"tokens_total 1\n" * 2000
    source = run.with_files(tmp_path / "source", logs | {".DS_Store": b""})
    names = pack(StoredRun(source.folder), run.summary, tmp_path / "copy", logs=True).files
    assert [n for n in names if "/" in n or n[0] == "."] == [
        "logs/a.log.gz",
        "logs/abreast.log",
        "logs/b.log",
        "logs/b.log.gz",
        "logs/c/ledger.txt.gz",
    ]
    assert (tmp_path / "copy/logs/a.log.gz").read_bytes()[3:8] == bytes(5)
    assert abreast.verify(tmp_path / "copy").intact


def test_no_git_setting_of_the_user_or_the_owner_changes_a_byte(
    run, server, url, home, owner_commits, tmp_path, monkeypatch
):
    owner_commits({".gitattributes": b"* text eol=crlf ident\n*.log filter=lfs\n"})
    (home / "ignore").write_text("*.log\n*.gz\n")
    for hook in ("pre-commit", "pre-push", "reference-transaction"):
        (home / hook).write_text("#!/bin/sh\nexit 1\n")
        (home / hook).chmod(0o755)
    conversions = '[core]\nautocrlf = true\n[filter "lfs"]\nclean = rev\nsmudge = rev\n'
    (home / ".gitconfig").write_text(
        f"{conversions}[core]\nexcludesFile = {home}/ignore\nhooksPath = {home}\n"
        "[commit]\ngpgSign = true\n[push]\ngpgSign = true\n[gpg]\nprogram = false\n"
        "[safe]\nbareRepository = explicit\n[user]\nname = Ada\nemail = ada@example.com\n"
    )
    logs = {"logs/a.log": b"one\r\ntwo\n$Id$\n", 'logs/"ü x".log': b"\n", "logs/big.log": LONG_LOG}
    with monkeypatch.context() as patch:  # as inside one of the user's own hooks
        for name in ("GIT_DIR", "GIT_WORK_TREE", "GIT_OBJECT_DIRECTORY"):
            patch.setenv(name, str(tmp_path / "elsewhere"))
        pushed = run.with_files(tmp_path / "run", logs).push(url, logs=True)
    (home / ".gitconfig").write_text(conversions)
    subprocess.run(["git", "clone", "--quiet", server.folder(), tmp_path / "clone"], check=True)
    assert abreast.verify(tmp_path / "clone" / pushed.path).problems == []
    assert git(server.folder(), "log", "-1", "--format=%an <%ae>") == "Ada <ada@example.com>"


def test_the_front_page_follows_the_index_until_the_owner_edits_it(
    runs, server, url, owner_commits
):
    for run in runs[:2]:
        run.push(url)
    entries, page = shown(server, "runs.jsonl"), shown(server, "README.md")
    assert len(table_of(page)) == 2
    owner_commits({"README.md": f"{page}\n\nOur notes".encode()})
    runs[2].push(url)
    assert shown(server, "README.md") == f"{page}\n\nOur notes"
    assert len(table_of(shown(server, "RESULTS.md"))) == 3
    assert shown(server, "runs.jsonl").startswith(f"{entries}\n")


@pytest.mark.parametrize("name", ["README.md", "readme.rst"])
def test_the_owners_readme_stays_the_only_one(run, server, url, owner_commits, name):
    owner_commits({name: b"Ours"})
    run.push(url)
    names = git(server.folder(), "ls-tree", "--name-only", "HEAD").split()
    assert ([n for n in names if "readme" in n.lower()], shown(server, name)) == ([name], "Ours")


@pytest.mark.parametrize(
    ("name", "content", "kind", "words"),
    [
        ("abreast-results.json", b'{"format": 2}', InputError, "has format 2.*Upgrade abreast"),
        ("abreast-results.json", b"{", EvidenceError, "abreast-results.json cannot be read"),
        ("runs.jsonl", b"<<<<<<<\n", EvidenceError, "runs.jsonl:1 cannot be read"),
        ("RESULTS.md", b"Ours", InputError, "`RESULTS.md` is in the way"),
        ("runs", b"a script", InputError, "`runs` is in the way"),
    ],
)
def test_a_repository_that_cannot_be_added_to_is_left_alone(
    run, server, url, owner_commits, name, content, kind, words
):
    owner_commits({name: content})
    with pytest.raises(kind, match=words):
        run.push(url)
    assert len(server.commits()) == 1


def test_names_stay_text_and_cannot_lead_out_of_their_folder(make_run, server, url):
    hostile = "../.git/<b>|[x](y)"
    pushed = make_run("odd", name=hostile, models=[{"name": hostile}]).push(url)
    assert re.fullmatch(r"runs/git-b-x-y-[0-9a-f]{6}/odd", pushed.path)
    [row] = table_of(shown(server, "RESULTS.md"))
    assert row[1:3] == [r"\../.git/\<b\>\|\[x\](y)"] * 2


def test_the_index_is_newest_first_and_links_a_reproduction_to_its_original(run):
    first = entry_of(StoredRun(run.folder).receipt, run.summary, "runs/r/a")

    def later(day, reproduces):
        date = datetime(2026, 2, day, tzinfo=UTC)
        return replace(first, run_id=f"day{day}", started_at=date, reproduces=reproduces)

    rows = table_of(index_page([later(1, "run-0"), first, later(2, "else|where")]))
    assert [(row[0][:10], row[6]) for row in rows] == [
        ("2026-02-02", r"else\|where"),
        ("2026-02-01", "[run-0](runs/r/a/report.md)"),
        ("2026-01-01", ""),
    ]


def test_a_push_downloads_no_earlier_run(runs, server, url, tmp_path):
    # It packs to over the size from which git pushes in chunks, and has no words to scan for keys.
    noise = random.Random(0).randbytes(2_000_000).translate(bytes(range(0x80, 0xC0)) * 4)
    runs[0].with_files(tmp_path / "large", {"logs/noise.log": noise}).push(url, logs=True)
    runs[1].push(url)
    assert len(server.commits()) == 2
    assert sum(request.answer_bytes for request in server.requests) < 20_000


@pytest.mark.parametrize("dry_run", [False, True])
def test_a_key_in_what_would_be_sent_stops_it(run, server, url, tmp_path, monkeypatch, dry_run):
    monkeypatch.setenv("VENDOR_API_KEY", key := "correct-horse-battery-9")
    leaky = run.with_files(tmp_path / "leaky", {"logs/server.log": f"up\nsaw {key}\n".encode()})
    with pytest.raises(InputError, match=r"logs/server\.log:2") as refusal:
        leaky.push(url, logs=True, dry_run=dry_run)
    assert (key in str(refusal.value), server.requests) == (False, [])
    assert leaky.push(url).outcome == "pushed"
