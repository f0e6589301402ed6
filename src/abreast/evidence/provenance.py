"""Ask this machine what a receipt says about it."""

import contextlib
import functools
import hashlib
import os
import platform
import subprocess
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import psutil

from abreast.evidence.receipt import Machine, Revision, Tool, Versions

_LIBRARIES = ("genai-prices", "httptools", "msgspec", "numpy", "scipy", "tokenizers", "uvloop")


def describe_machine() -> Machine:
    """Describe the hardware and the operating system."""
    processor = None
    with contextlib.suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
        processor = next(names, None)
    return Machine(
        system=f"{platform.system()} {platform.release()}",
        architecture=platform.machine(),
        processor=processor or platform.processor() or None,
        cores=os.cpu_count(),
        memory_gib=round(psutil.virtual_memory().total / 2**30, 1),
    )


def describe_versions(
    engine: str, services: dict[str, str | None], tools: dict[str, Tool] | None = None
) -> Versions:
    """List the versions of abreast and of the libraries that touch its figures."""
    libraries = {}
    for name in _LIBRARIES:
        with contextlib.suppress(PackageNotFoundError):
            libraries[name] = version(name)
    return Versions(
        abreast=version("abreast"),
        source_sha256=source_digest(),
        engine=engine,
        python=platform.python_version(),
        libraries=libraries,
        services=services,
        tools=tools or {},
    )


@functools.cache
def source_digest() -> str:
    """Return a digest of abreast's own code, which is the same however it was installed."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        with contextlib.suppress(OSError):  # such as an editor's dangling lock link
            digest.update(path.read_bytes())
    return digest.hexdigest()


def revision_of(folder: Path) -> Revision | None:
    """Return the git revision of the work tree around a folder, if there is one."""

    def git(*arguments: str) -> bytes:
        command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
        return subprocess.run(command, capture_output=True, check=True, timeout=30).stdout.strip()

    try:
        revision = git("rev-parse", "HEAD").decode()
        # Earlier runs in their default place do not make a tree dirty.
        outside_runs = ("--", ":/", ":(top,exclude,glob)**/runs/**")
        changed = git("status", "--porcelain", "--untracked-files=no")
        added = git("status", "--porcelain", "--untracked-files=normal", *outside_runs)
        return Revision(revision=revision, dirty=bool(changed or added))
    except (OSError, subprocess.SubprocessError):
        return None


def own_revision() -> Revision | None:
    """Return abreast's own revision when it runs from a checkout."""
    checkout = Path(__file__).parents[3]
    return revision_of(checkout) if (checkout / ".git").exists() else None
