"""The receipt: everything that a run depends on, written before its first request."""

from datetime import datetime

from msgspec import Struct, field

from abreast.evidence.prices import Quote
from abreast.recipe.expansion import Expansion
from abreast.recipe.model import Recipe, RunClass
from abreast.records import Dataset, Machine

FORMAT = 2  # the shape of a run folder's files: see migrations.py


class Tokenizer(Struct, frozen=True, kw_only=True):
    """The tokenizer that prompts were sized with."""

    source: str
    sha256: str


class Tool(Struct, frozen=True, kw_only=True):
    """An outside tool's own environment, as it was resolved."""

    python: str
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
