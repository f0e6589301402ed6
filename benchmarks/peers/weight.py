"""Measure how large each tool is once installed, and how soon it answers `--help`."""

import os
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

from cases import REPOSITORY
from tools import Peer, environment


@dataclass
class Weight:
    """One tool's install."""

    install_mb: float
    help_s: float


def weigh(tool, folder: Path) -> Weight:
    """Weigh a peer's environment, or a fresh default install of this checkout."""
    home = tool.folder if isinstance(tool, Peer) else _install_checkout(folder / "env")
    files = [path for path in home.rglob("*") if path.is_file() and not path.is_symlink()]

    def help_s() -> float:
        began, command = monotonic(), [home / "bin" / tool.name, "--help"]
        subprocess.run(command, env=environment(folder), check=True, capture_output=True)
        return monotonic() - began

    size = sum(path.stat().st_size for path in files)
    return Weight(size / 1e6, statistics.median(help_s() for _ in range(3)))


def _install_checkout(home: Path) -> Path:
    uv = [os.environ.get("UV", "uv"), "--quiet"]
    for arguments in (
        ["venv", "--no-project", "--python", sys.executable, home],
        ["pip", "install", "--compile-bytecode", "--python", home / "bin/python", REPOSITORY],
    ):
        subprocess.run([*uv, *arguments], cwd=home.parent, check=True)
    return home
