"""Measure how large each tool is once installed, and how soon it answers `--help`."""

import os
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

from cases import REPOSITORY
from tools import OtherBuild, Peer, environment


@dataclass
class Weight:
    """One tool's install."""

    install_mb: float | None
    help_s: float


def weigh(tool, folder: Path) -> Weight:
    """Weigh a peer's environment, or a fresh default install of this checkout."""
    if isinstance(tool, OtherBuild):  # its environment may hold anything else too
        return Weight(None, _help_s(Path(tool.program), folder))
    home = tool.folder if isinstance(tool, Peer) else _install_checkout(folder / "env")
    files = [path for path in home.rglob("*") if path.is_file() and not path.is_symlink()]
    size = sum(path.stat().st_size for path in files)
    return Weight(size / 1e6, _help_s(home / "bin" / tool.name, folder))


def _help_s(program: Path, folder: Path) -> float:
    def once() -> float:
        began, command = monotonic(), [program, "--help"]
        subprocess.run(command, env=environment(folder), check=True, capture_output=True)
        return monotonic() - began

    return statistics.median(once() for _ in range(3))


def _install_checkout(home: Path) -> Path:
    uv = [os.environ.get("UV", "uv"), "--quiet"]
    for arguments in (
        ["venv", "--no-project", "--python", sys.executable, home],
        ["pip", "install", "--compile-bytecode", "--python", home / "bin/python", REPOSITORY],
    ):
        subprocess.run([*uv, *arguments], cwd=home.parent, check=True)
    return home
