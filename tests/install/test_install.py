"""The package works for someone who has no checkout."""

import os
import shutil
import subprocess
import tarfile
import zipfile
from pathlib import Path

import pytest
from support.command import Run

from abreast.recipe.gateways import shipped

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


@pytest.mark.parametrize("source", ["wheel", "git_url"])
def test_the_demo_runs_from_a_fresh_environment(source, uv, tmp_path, request):
    env = tmp_path / "env"
    python = env / "bin/python"
    call(uv, "venv", "--no-project", env, cwd=tmp_path)
    call(uv, "pip", "install", "--python", python, request.getfixturevalue(source), cwd=tmp_path)
    imported = call(python, "-c", "import abreast; print(abreast.__file__)", cwd=tmp_path)
    assert Path(imported.strip()).is_relative_to(env)

    printed = call(env / "bin/abreast", "demo", "--out", "run", cwd=tmp_path)

    run = Run(tmp_path / "run")
    assert "simulated" in printed
    assert run.summary["verdict"] == "pass"
    assert "buffering" in run.codes("buffering")
    assert "cache_loss" in run.codes("cache-breaking")
    call(env / "bin/abreast", "verify", "run", cwd=tmp_path)


def test_the_wheel_holds_every_gateways_file(wheel):
    files = {f"abreast/services/gateways/{name}.toml" for name in shipped()}
    assert files and files <= set(zipfile.ZipFile(wheel).namelist())


def test_the_sdist_holds_no_installed_stack_or_model(dist):
    [path] = dist.glob("*.tar.gz")
    with tarfile.open(path) as archive:
        names = archive.getnames()
    assert any(name.endswith("examples/real-stack/setup") for name in names)
    assert [name for name in names if "/.stack/" in name or name.endswith(".gguf")] == []
