import os
import shutil

import pytest
from support.git_server import WRITE_TOKEN, git, running_git_server
from support.made_up import TRACES_SHA256, delay, made_up_run, on

from abreast.evidence.digests import seal
from abreast.evidence.stored import StoredRun
from abreast.publish import repository

CANONICAL = {
    "class": "canonical",
    "workload": {"sha256": TRACES_SHA256},
    "load": {"rounds": 8, "duration_s": 900},
    "gates": [{"metric": "output_tokens_per_s", "min": 0.1}],
}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A user who has never set up git, and retries that do not wait."""
    folder = tmp_path / "home"
    folder.mkdir()
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setattr(repository, "PAUSES_S", [0] * len(repository.PAUSES_S))
    return folder


@pytest.fixture
def server(tmp_path):
    with running_git_server(tmp_path / "server") as running:
        yield running


@pytest.fixture
def url(server):
    return server.create()


class Run:
    def __init__(self, folder, summary):
        self.folder, self.summary = folder, summary

    def push(self, remote, token=WRITE_TOKEN, **options):
        stored = StoredRun(self.folder)
        return repository.push_run(stored, self.summary, str(remote), token=token, **options)

    def at(self, folder):
        return Run(folder, self.summary)

    def with_files(self, folder, files):
        shutil.copytree(self.folder, folder)
        write_files(folder, files)
        seal(folder)
        return self.at(folder)


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


@pytest.fixture(scope="session")
def make_run(tmp_path_factory):
    """Return a maker of runs whose proxy adds 20 ms, give or take 5 by the round."""

    def make(run_id, canonical=True, **settings):
        folder = tmp_path_factory.mktemp("runs") / run_id
        slower = on("proxy", lambda record: delay(record, [15, 25][record.round % 2]))
        settings = (CANONICAL if canonical else {}) | settings
        return Run(folder, made_up_run(folder, slower, **settings))

    return make


@pytest.fixture(scope="session")
def runs(make_run):
    return [make_run(f"run-{number}") for number in range(3)]


@pytest.fixture(scope="session")
def run(runs):
    return runs[0]


@pytest.fixture
def owner_commits(server, tmp_path):
    """Return a function that commits files to the repository by hand."""

    def commit(files, branch="main"):
        folder = tmp_path / "owner"
        shutil.rmtree(folder, ignore_errors=True)
        write_files(server.clone(folder), files)
        git(folder, "add", "--all")
        git(folder, "commit", "--message=By hand")
        git(folder, "push", "origin", f"HEAD:refs/heads/{branch}")

    return commit
