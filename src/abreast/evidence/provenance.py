"""Ask this machine what a receipt says about it."""

import contextlib
import functools
import platform
import subprocess
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from abreast.evidence.receipt import Build, Revision, Tool, Versions
from abreast.host import source_digest

# Those that touch a figure or write a report.
_LIBRARIES = (
    *("genai-prices", "httptools", "msgspec", "numpy", "tokenizers", "uvloop"),
    *("jinja2", "junitparser", "markupsafe"),
)


@functools.cache
def this_build() -> dict[str, Any]:
    """Return the fields of a `Build`, for the abreast that is running."""
    libraries = {}
    for name in _LIBRARIES:
        with contextlib.suppress(PackageNotFoundError):
            libraries[name] = version(name)
    return {
        "abreast": version("abreast"),
        "source_sha256": source_digest(),
        "python": platform.python_version(),
        "libraries": libraries,
    }


def is_this_build(build: Build) -> bool:
    """Tell whether a build is the one that is running."""
    return all(getattr(build, name) == value for name, value in this_build().items())


def describe_versions(
    engine: str, services: dict[str, str | None], tools: dict[str, Tool] | None = None
) -> Versions:
    """List the software that takes part in a run."""
    return Versions(**this_build(), engine=engine, services=services, tools=tools or {})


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
