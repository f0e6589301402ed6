"""The token reaches the repository's host, and nothing else."""

import base64
import os
import shutil
import tempfile

import httpx
import pytest
from support.git_server import WRITE_TOKEN, running_git_server

from abreast.errors import EvidenceError, InputError
from abreast.publish.remote import parse_remote

BASIC = base64.b64encode(f"abreast:{WRITE_TOKEN}".encode()).decode()


def write_script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def bystander(tmp_path):
    with running_git_server(tmp_path / "bystander") as running:
        yield running


def test_the_token_is_in_no_argument_setting_store_or_file(run, server, url, home, monkeypatch):
    log, scratch, real = home / "log", home / "tmp", shutil.which("git")
    scratch.mkdir()
    write_script(
        home / "git",
        f'echo "$@" >> {log}\n{real} "$@"; status=$?\n'
        f'{real} "$1" config --list >> {log}\nfind {scratch} -type f -exec cat {{}} + >> {log}\n'
        "exit $status",
    )
    (home / ".gitconfig").write_text(
        f'[credential]\nhelper = store\n[credential "{url}"]\nhelper = store --file {home}/own\n'
    )
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setenv("PATH", f"{home}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("GIT_TRACE_CURL", str(home / "trace"))
    monkeypatch.setenv("GIT_TRACE_REDACT", "0")
    pushed = run.push(url)
    written = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    text = written.decode(errors="replace") + repr(pushed)
    assert f"-- {url} {pushed.commit}:refs/heads/main\n" in text  # no plus, so no force
    assert '[remote "origin"]' in text
    assert [word for word in (WRITE_TOKEN, BASIC, "--force") if word in text] == []
    assert {request.authorization for request in server.requests} == {None, f"Basic {BASIC}"}
    assert list(scratch.iterdir()) == []


def test_a_token_that_the_server_echoes_is_not_shown(run, server, url):
    server.read_faults += [400, 400]
    with pytest.raises(EvidenceError, match=r"refused Basic \[redacted\]=* \[redacted\]"):
        run.push(url)


def test_the_token_does_not_follow_a_redirect(run, server, url, bystander, home):
    (home / ".gitconfig").write_text(f'[http "{server.origin}"]\nfollowRedirects = true\n')
    bystander.create()
    server.redirect_to = bystander.origin
    with pytest.raises(InputError, match="does not follow redirects"):
        run.push(url)
    assert bystander.requests == []


def test_the_token_does_not_follow_a_rewritten_url(run, server, url, bystander, home):
    (home / ".gitconfig").write_text(f'[url "{bystander.origin}"]\ninsteadOf = {server.origin}\n')
    with pytest.raises(InputError, match="401"):
        run.push(url)
    assert {request.authorization for request in bystander.requests} == {None}


def test_a_token_for_loopback_passes_no_proxy(run, url, bystander, monkeypatch):
    monkeypatch.setenv("http_proxy", bystander.origin)
    monkeypatch.setenv("no_proxy", "")
    assert (run.push(url).outcome, bystander.requests) == ("pushed", [])


def test_without_a_token_the_users_own_helper_is_asked(run, url, home):
    helper = write_script(home / "helper", f"echo password={WRITE_TOKEN}")
    (home / ".gitconfig").write_text(f"[credential]\nhelper = {helper}\n")
    pushed = run.push(url.replace("//", "//ada@"), token=None)
    assert (pushed.outcome, pushed.remote) == ("pushed", url)


def test_without_a_token_the_users_own_ssh_is_used(run, server, url, home, monkeypatch):
    monkeypatch.setenv("GIT_SSH_COMMAND", str(write_script(home / "tunnel", 'exec sh -c "$2"')))
    monkeypatch.setenv("GIT_SSH_VARIANT", "simple")
    assert [run.push(f"git@forge.invalid:{server.folder()}", None).commit] == server.commits()


def test_nobody_is_prompted(run, url, home, monkeypatch):
    for name in ("GIT_ASKPASS", "SSH_ASKPASS"):
        monkeypatch.setenv(name, str(write_script(home / "ask", f"touch {home}/asked")))
    with pytest.raises(InputError, match="wants credentials"):
        run.push(url, token=None)
    assert not (home / "asked").exists()


@pytest.mark.parametrize(
    ("remote", "token", "words"),
    [
        ("https://ada:hunter2@forge.invalid/r.git", None, "holds a password"),
        ("https://ada:hunter2/x@forge.invalid/r.git", None, "holds a password"),
        ("ssh://ada:hunter2@forge.invalid/r.git", None, "holds a password"),
        ("ada:hunter2@forge.invalid:r.git", None, "holds a password"),
        ("https://hunter2-token@forge.invalid/r.git", "hunter2-token", "holds a password"),
        ("https://forge.invalid/r.git?token=hunter2", None, "malformed"),
        ("https://forge.invalid:port/r.git", None, "malformed"),
        ("http://forge.invalid/r.git", "hunter2", "not sent over plain HTTP"),
        ("HTTP://127.0.0.1.forge.invalid/r.git", "hunter2", "not sent over plain HTTP"),
        ("https://forge.invalid/r.git", "hunter2\n", "line break"),
        ("https://forge.invalid/r.git", "", "empty"),
        ("--upload-pack=true", None, "not the address"),
        ("", None, "not the address"),
    ],
)
def test_an_unsafe_remote_is_refused_without_repeating_the_secret(remote, token, words):
    with pytest.raises(InputError, match=words) as refusal:
        parse_remote(remote, token)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    "origin", ["https://forge.invalid:8443", "http://[::1]:8", "http://localhost"]
)
def test_a_token_is_for_one_origin_over_https_or_loopback(origin):
    remote = parse_remote(f"{origin}/ada@home/r.git", "hunter2")
    assert (remote.token, remote.token_scope) == ("hunter2", origin)
    assert "hunter2" not in repr(remote)


def test_the_test_server_refuses_a_bearer_header(url):
    address = f"{url}/info/refs?service=git-upload-pack"
    with httpx.Client(trust_env=False) as client:
        bearer = client.get(address, headers={"Authorization": f"Bearer {WRITE_TOKEN}"})
        basic = client.get(address, auth=("anyone", WRITE_TOKEN))
    assert (bearer.status_code, basic.status_code) == (401, 200)
