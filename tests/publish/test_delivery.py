"""A run arrives once, whatever the remote is and whatever happens on the way."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.git_server import LOST, READ_TOKEN, WRITE_TOKEN, git

from abreast.errors import EvidenceError, InputError


def indexed(server, branch="HEAD"):
    lines = git(server.folder(), "show", f"{branch}:runs.jsonl").splitlines()
    return [json.loads(line)["run_id"] for line in lines]


def test_an_empty_remote_gets_its_own_default_branch_and_needs_no_identity(runs, server):
    url = server.create(branch="results/trunk")
    for run in runs[:2]:
        run.push(url)
    branches = git(server.folder(), "branch", "--format=%(refname:short) %(authoremail)")
    assert branches == "results/trunk <abreast@localhost>"
    assert indexed(server) == ["run-0", "run-1"]


def test_an_old_server_that_names_no_branch_and_serves_no_single_file_works(runs, server):
    url = server.create(branch="trunk")
    server.speaks_version_2 = False
    for run in runs[:2]:
        run.push(url)
    assert indexed(server, "main") == ["run-0", "run-1"]


def test_a_relative_path_works_and_says_that_it_needs_no_token(runs, server, url, monkeypatch):
    monkeypatch.chdir(server.root)
    assert runs[0].push("bench-results.git", token=None).notes == []
    assert "token is not used" in runs[1].push("bench-results.git").notes[0]
    assert indexed(server) == ["run-0", "run-1"]


def test_a_dry_run_contacts_nobody_and_names_the_same_files(run, server, url):
    planned = run.push(url, dry_run=True)
    assert (planned.outcome, planned.commit, server.requests) == ("would push", None, [])
    pushed = run.push(url)
    assert (planned.path, planned.files) == (pushed.path, pushed.files)


def test_a_push_that_is_overtaken_is_redone_on_top(runs, server, url):
    server.push_faults += [lambda: runs[1].push(url)]
    pushed = runs[0].push(url)
    assert indexed(server) == ["run-1", "run-0"]
    assert server.commits()[:-1] == [pushed.commit]


def test_concurrent_pushes_all_arrive_once(runs, server, url):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda run: run.push(url), [*runs, runs[0]]))
    assert sorted(indexed(server)) == ["run-0", "run-1", "run-2"]
    assert len(server.commits()) == 3


@pytest.mark.parametrize(
    ("reads", "pushes"), [([], [LOST]), ([], [503, 503]), ([503, LOST], []), ([], [500, LOST])]
)
def test_outages_and_lost_answers_give_one_commit(run, server, url, reads, pushes):
    server.read_faults += reads
    server.push_faults += pushes
    pushed = run.push(url)
    assert (pushed.outcome, server.commits()) == ("pushed", [pushed.commit])
    assert server.read_faults == server.push_faults == []


def test_retries_are_bounded(run, server, url):
    server.read_faults += [503] * 10
    with pytest.raises(EvidenceError, match="gave up after 8 attempts: the server answered 503"):
        run.push(url)
    assert len(server.read_faults) == 2


@pytest.mark.parametrize(
    ("name", "token", "faults", "words"),
    [
        ("bench-results.git", "an-expired-token", [], r"token was refused \(401\)"),
        ("bench-results.git", None, [], r"wants credentials.*--token-env"),
        ("bench-results.git", READ_TOKEN, [], r"\(403\)\. Ask for write access"),
        ("other.git", WRITE_TOKEN, [], r"\(404\).*a push does not create a repository"),
        ("bench-results", WRITE_TOKEN, [], r"\(404\).*\.git suffix"),
        ("bench-results.git", WRITE_TOKEN, [413], r"larger than the server accepts \(413\)"),
    ],
)
def test_each_refusal_says_what_to_fix(run, server, url, name, token, faults, words):
    server.push_faults += faults
    with pytest.raises(InputError, match=words) as refusal:
        run.push(f"{server.origin}/{name}", token)
    assert (refusal.value.place, server.commits()) == (f"{server.origin}/{name}", [])


def test_a_path_that_is_no_repository_is_not_made_one(run, tmp_path):
    with pytest.raises(InputError, match=r"not found\. .*a push does not create a repository"):
        run.push(tmp_path / "missing.git")
    assert not (tmp_path / "missing.git").exists()


def test_a_protected_branch_is_reported_in_the_servers_words(run, server, url):
    hook = server.folder() / "hooks/pre-receive"
    hook.parent.mkdir()
    hook.write_text("#!/bin/sh\necho main is protected\nexit 1\n")
    hook.chmod(0o755)
    with pytest.raises(InputError, match=r"declined the push.*main is protected"):
        run.push(url)


def test_a_host_that_does_not_listen_is_reported(run):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(EvidenceError, match=r"cannot be reached.*Check the host"):
            run.push(f"http://127.0.0.1:{closed.getsockname()[1]}/results.git")


def test_a_missing_git_is_reported(run, url, home, monkeypatch):
    monkeypatch.setenv("PATH", str(home))
    with pytest.raises(InputError, match="Install git"):
        run.push(url)
