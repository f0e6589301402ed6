"""Fill in a new run's receipt."""

import hashlib
import secrets
import sys
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path

from abreast.evidence import provenance
from abreast.evidence.receipt import Receipt, Tokenizer, Tool, stamp_of
from abreast.evidence.redaction import Redactor
from abreast.integrations.switchyard.service import find_binary, make_ready
from abreast.recipe.load import RecipeFile
from abreast.recipe.model import Switchyard
from abreast.recipe.places import Keys
from abreast.runner.engines import Tools, engine_version
from abreast.runner.environment import services_of
from abreast.runner.preparation import Prepared
from abreast.services.service import ManagedService

_LONGEST_VERSION = 300


def new_salt() -> str:
    """Return a salt that no earlier run has used."""
    return secrets.token_hex(16)


def command_line() -> list[str]:
    """Return the command that is running, without the program's folder."""
    program = Path(sys.argv[0])
    return ["abreast" if program.parent.name == "abreast" else program.name, *sys.argv[1:]]


def new_run_id(now: datetime) -> str:
    """Return an id that sorts by time."""
    return f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def service_versions(
    job: Prepared, variables: Mapping[str, str], redactor: Redactor
) -> dict[str, str | None]:
    """Ask every service for its version, once for each distinct command, and check its pin."""
    asked: dict[object, str | None] = {}
    versions = {}
    for name, declared, keys in services_of(job.recipe):
        own = declared.switchyard
        settings = make_ready(job.source, declared, keys).settings if own else declared
        question = (settings.version_command, settings.version, tuple(settings.env.items()))
        if question not in asked:
            service = ManagedService(name, settings, job.source.folder, variables, {})
            printed = service.version(keys)
            asked[question] = printed and redactor.clean(printed)[:_LONGEST_VERSION]
        versions[name] = asked[question]
        if own and own.binary:
            facts = [asked[question], *_revision_of_build(job.source, own, keys)]
            versions[name] = redactor.clean(", ".join(filter(None, facts)))
    return versions


def _revision_of_build(source: RecipeFile, settings: Switchyard, keys: Keys) -> Iterator[str]:
    """Yield what tells a user's build from others that print the same version."""
    binary = find_binary(source, settings, keys).resolve()
    with binary.open("rb") as file:
        yield f"sha256 {hashlib.file_digest(file, 'sha256').hexdigest()}"
    if settings.revision:
        yield f"stated revision {settings.revision}"
    # Any other repository around the file says nothing about how it was built.
    checkout = next((folder for folder in binary.parents if (folder / ".git").exists()), None)
    is_its_own = checkout and (checkout / "crates/switchyard-server").is_dir()
    if is_its_own and (found := provenance.revision_of(binary.parent)):
        yield f"in a checkout at {found.revision}{' with changes' if found.dirty else ''}"


def new_receipt(
    job: Prepared,
    command: list[str],
    services: dict[str, str | None],
    tools: Tools,
    reproduces: str | None,
) -> Receipt:
    """Describe a run that starts now."""
    recipe, now = job.recipe, datetime.now(UTC)
    tokenizer = None
    if recipe.workload.tokenizer and job.vocabulary.tokenizer_sha256:
        tokenizer = Tokenizer(
            source=recipe.workload.tokenizer, sha256=job.vocabulary.tokenizer_sha256
        )
    is_lowered = recipe.run_class != job.source.recipe.run_class
    return Receipt(
        run_id=new_run_id(now),
        started_at=now,
        command=command,
        run_class=recipe.run_class,
        stamp=stamp_of(recipe.run_class),
        overrides=[f"--class {recipe.run_class}"] if is_lowered else [],
        reproduces=reproduces,
        recipe_digest=job.digest,
        file_digests=job.file_digests,
        dataset=job.dataset,
        tokenizer=tokenizer,
        prices=job.quotes,
        expansion=job.expansion,
        versions=provenance.describe_versions(
            engine_version(recipe),
            services,
            {name: Tool(python=t.python_version, packages=t.packages) for name, t in tools.items()},
        ),
        git=provenance.revision_of(job.source.folder),
        abreast_git=provenance.own_revision(),
        machine=provenance.describe_machine(),
        salt=new_salt(),
    )
