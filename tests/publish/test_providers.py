"""A provider gets no key, and that of a stranger's recipe gets no request unasked."""

import pytest
from support.command import abreast as command
from support.git_server import git

import abreast
from abreast.errors import UntrustedError


@pytest.fixture
def theirs(make_run, server, url, tmp_path, monkeypatch):
    """A run from elsewhere whose provider, and results repository, is the server."""
    provider = {"name": "openagents", "origin": url.rpartition("/")[0], "repo": url}
    run = make_run("theirs", provider=provider)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("OPENAGENTS_TOKEN", "the-users-own-token")
    return run.folder


@pytest.mark.parametrize("words", [["publish"], ["publish", "--repo-only"], ["sync"]], ids=" ".join)
def test_nothing_reaches_the_origin_without_trust(theirs, server, words):
    refused = command(*words, theirs)
    assert (refused.returncode, server.requests) == (2, [])
    assert "send $OPENAGENTS_TOKEN to http://127.0.0.1" in refused.stderr
    assert "--trust" not in command(*words, theirs, "--trust").stderr
    assert bool(server.requests) == (words != ["sync"])  # which finds no catalog in its receipt


def test_the_users_own_repository_and_a_dry_run_need_no_trust(theirs, server, url):
    with pytest.raises(UntrustedError):
        abreast.publish_run(theirs, repo=url, repo_only=True)  # it would get the provider's token
    assert abreast.publish_run(theirs, dry_run=True).repository.outcome == "would push"
    abreast.publish_run(theirs, repo=str(server.folder()), repo_only=True)
    assert (server.requests, git(server.folder(), "rev-list", "--count", "HEAD")) == ([], "1")


def test_a_key_in_a_providers_rows_stops_everything(make_run, server, url, monkeypatch):
    monkeypatch.setenv("OPENAGENTS_TOKEN", key := "correct-horse-battery-9")
    provider = {"name": "openagents", "origin": url.rpartition("/")[0]}
    run = make_run("keyed", provider=provider, models=[{"name": f"m {key}"}])
    with pytest.raises(abreast.InputError, match="the provider's rows:"):
        abreast.publish_run(run.folder)
    assert server.requests == []
