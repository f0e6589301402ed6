"""Fill in a new run's receipt."""

import secrets
import sys
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

from abreast.api.engines import Tools, engine_version
from abreast.api.preparation import Prepared
from abreast.engine.environment import services_of
from abreast.engine.services import ManagedService
from abreast.evidence import provenance
from abreast.evidence.receipt import Receipt, Tokenizer, Tool, stamp_of
from abreast.evidence.redaction import Redactor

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
    for name, settings, keys in services_of(job.recipe):
        question = (settings.version_command, settings.version, tuple(settings.env.items()))
        if question not in asked:
            service = ManagedService(name, settings, job.source.folder, variables, {})
            printed = service.version(keys)
            asked[question] = printed and redactor.clean(printed)[:_LONGEST_VERSION]
        versions[name] = asked[question]
    return versions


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
