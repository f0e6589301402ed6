"""A real Ray cluster. It is only ever started in a network that has nothing but loopback."""

import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import pytest
from support.needs import ONLY_LOOPBACK


@pytest.mark.long
def test_two_nodes_share_a_run_and_survive_the_loss_of_one():
    if not find_spec("ray"):
        pytest.skip("run it with: uv run --extra ray pytest -m long tests/engine/workers")
    try:
        subprocess.run([*ONLY_LOOPBACK, "true"], check=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("Ray is only run in a network namespace, and none can be made here")
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:  # Ray's sockets need a short path
        command = [sys.executable, "-m", "support.two_ray_nodes", scratch]
        subprocess.run([*ONLY_LOOPBACK, *command], cwd=Path(__file__).parents[2], check=True)
