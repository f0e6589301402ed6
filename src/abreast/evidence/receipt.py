"""The receipt: everything that a run depends on, written before its first request."""

import contextlib
import functools
import platform
import subprocess
from datetime import datetime
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from abreast.evidence.prices import Quote
from abreast.host import source_digest
from abreast.recipe.model import Recipe, RunClass
from abreast.recipe.variants import Expansion
from abreast.records import Dataset, Machine

FORMAT = 2  # the shape of a run folder's files: see migrations.py
# Those that touch a figure or write a report.
_LIBRARIES = (
    *("genai-prices", "httptools", "msgspec", "numpy", "tokenizers", "uvloop"),
    *("jinja2", "junitparser", "markupsafe"),
)


class Tokenizer(Struct, frozen=True, kw_only=True):
    """The tokenizer that prompts were sized with."""

    source: str
    sha256: str


class Tool(Struct, frozen=True, kw_only=True):
    """An outside tool's own environment, as it was resolved."""

    python: str | None  # None unless it is from PyPI
    packages: dict[str, str]


class Build(Struct, frozen=True, kw_only=True):
    """abreast and what it ran on. The same build gives the same reports, byte for byte."""

    abreast: str
    source_sha256: str | None = None  # of abreast's own code, which tells builds of a version apart
    python: str | None = None
    libraries: dict[str, str] = {}


class Versions(Build, frozen=True, kw_only=True):
    """The software that took part. A service without a `version_command` has None."""

    engine: str
    python: str
    services: dict[str, str | None] = {}
    tools: dict[str, Tool] = {}  # by requirement, such as "agentx-harness==1.0.12"


class Revision(Struct, frozen=True, kw_only=True):
    """A git work tree."""

    revision: str
    dirty: bool


class Proxied(Struct, frozen=True, kw_only=True):
    """A route that goes through an HTTP proxy, whose address may be private."""

    model: str
    arm: str
    named_by: str  # a variable, or the setting
    fingerprint: str  # of its address: the same for one proxy, throughout one run


class Receipt(Struct, frozen=True, kw_only=True):
    """The content of `receipt.json`."""

    format: int = FORMAT
    run_id: str
    started_at: datetime
    command: list[str]
    run_class: RunClass = field(name="class")
    stamp: str | None
    overrides: list[str] = []
    reproduces: str | None = None  # the id of the run that this one repeats
    imported: str | None = None  # the tool that made the requests, if abreast did not start it
    recipe: Recipe  # as declared, with every default, and with blanks for secrets and paths
    recipe_digest: str
    file_digests: dict[str, str] = {}  # of other files that the recipe names
    fingerprints: dict[str, str] = {}  # of the settings that hold a `${VARIABLE}`, once filled
    proxies: list[Proxied] = []
    dataset: Dataset
    tokenizer: Tokenizer | None
    prices: list[Quote]
    expansion: Expansion | None = None  # with a provider: its catalog, and the models that ran
    thread_id: str | None = None  # of the run's transcript at the provider
    versions: Versions
    git: Revision | None  # where the recipe lies
    abreast_git: Revision | None  # when abreast runs from a checkout
    machine: Machine
    salt: str  # every session's salt derives from it; a resumed run's new one is in the journal


class Published(Build, frozen=True, kw_only=True):
    """The content of `publication.json`: the build that wrote a published copy's results."""

    left_out: list[str]  # the run's files that the copy lacks


def stamp_of(run_class: RunClass) -> str | None:
    """Return the words that every output of a run of this class carries."""
    return None if run_class == "canonical" else "bring-up evidence, not publishable"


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
