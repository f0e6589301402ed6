"""The package works for someone who has no checkout."""

import os
import shutil
import subprocess
import tarfile
import zipfile
from pathlib import Path

import pytest
from support.command import Run
from support.needs import ONLY_LOOPBACK

from abreast.recipe.gateways import read_gateway, shipped
from abreast.services.named_gateway import install_gateway

pytestmark = pytest.mark.install

REPOSITORY = Path(__file__).resolve().parents[2]
WAYS_INTO_THE_CHECKOUT = ("PYTHONPATH", "VIRTUAL_ENV")


def call(*command, cwd):
    env = {name: value for name, value in os.environ.items() if name not in WAYS_INTO_THE_CHECKOUT}
    done = subprocess.run(
        [*map(str, command)], cwd=cwd, env=env, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def uv():
    # `uv run` says where it is, which may be off the PATH.
    found = os.environ.get("UV") or shutil.which("uv")
    assert found, "these tests need uv: run them with `uv run pytest -m install`"
    return found


@pytest.fixture(scope="module")
def dist(uv, tmp_path_factory):
    """The sdist, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    call(uv, "build", "--out-dir", folder, cwd=REPOSITORY)
    return folder


@pytest.fixture
def wheel(dist):
    [path] = dist.glob("*.whl")
    return path


@pytest.fixture
def git_url():
    """The last commit, not the working tree."""
    return f"git+{REPOSITORY.as_uri()}"


def fresh_environment(uv, source, folder):
    env = folder / "env"
    python = env / "bin/python"
    call(uv, "venv", "--no-project", env, cwd=folder)
    call(uv, "pip", "install", "--python", python, source, cwd=folder)
    imported = call(python, "-c", "import abreast; print(abreast.__file__)", cwd=folder)
    assert Path(imported.strip()).is_relative_to(env)
    return env


@pytest.mark.parametrize("source", ["wheel", "git_url"])
def test_the_demo_runs_from_a_fresh_environment(source, uv, tmp_path, request):
    env = fresh_environment(uv, request.getfixturevalue(source), tmp_path)

    printed = call(env / "bin/abreast", "demo", "--out", "run", cwd=tmp_path)

    run = Run(tmp_path / "run")
    assert "simulated" in printed
    assert run.summary["verdict"] == "pass"
    assert "buffering" in run.codes("buffering")
    assert "cache_loss" in run.codes("cache-breaking")
    call(env / "bin/abreast", "verify", "run", cwd=tmp_path)


def test_a_league_of_two_runs_from_a_fresh_environment(uv, wheel, tmp_path):
    command, names = fresh_environment(uv, wheel, tmp_path) / "bin/abreast", ["nginx", "switchyard"]
    for name in names:  # here, since the league gets no network
        install_gateway(read_gateway(name, tmp_path, ()).facts, (), print)

    printed = call(
        *ONLY_LOOPBACK, command, "league", *names, "--quick", "--out", "run", cwd=tmp_path
    )

    assert len(printed.splitlines()) <= 47
    assert "a simulated upstream" in " ".join(printed.split())
    rows = {row["arm"]: row for row in Run(tmp_path / "run").summary["league"]["standings"]}
    assert rows.keys() == {*names}
    for row in rows.values():
        assert (row["faults"], row["failed"], row["cache_kept"]) == ([], 0, 1)
        assert [(each["pairs"], each["is_hop"]) for each in row["delays"]] == [(16, True)] * 2
        assert row["rank"] and row["cpu_ms_per_request"] and row["peak_memory_mib"]
        assert row["checks"]["passed"] > 40
    assert rows["nginx"]["checks"]["failed"] == {}
    assert "fault.hidden_retries" in rows["switchyard"]["checks"]["failed"]
    call(command, "verify", "run", cwd=tmp_path)


def test_the_wheel_holds_every_gateways_file(wheel):
    files = {f"abreast/services/gateways/{name}.toml" for name in shipped()}
    assert files and files <= set(zipfile.ZipFile(wheel).namelist())


def test_the_sdist_holds_no_installed_stack_or_model(dist):
    [path] = dist.glob("*.tar.gz")
    with tarfile.open(path) as archive:
        names = archive.getnames()
    assert any(name.endswith("examples/real-stack/setup") for name in names)
    assert [name for name in names if "/.stack/" in name or name.endswith(".gguf")] == []
