"""Fill in a new run's receipt."""

import secrets
import sys
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from abreast.evidence import provenance
from abreast.evidence.receipt import Receipt, Tokenizer, Tool, stamp_of
from abreast.runner.preparation import Prepared
from abreast.services.tool_environment import ToolEnvironment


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


def new_receipt(
    job: Prepared,
    command: list[str],
    services: dict[str, str | None],
    engine: ToolEnvironment | None,
    tools: list[ToolEnvironment],
    reproduces: str | None,
    salt: str,
    fingerprints: dict[str, str],
) -> Receipt:
    """Describe a run that starts now."""
    recipe, now = job.recipe, datetime.now(UTC)
    tokenizer = None
    if recipe.workload.tokenizer and job.workload.vocabulary.tokenizer_sha256:
        tokenizer = Tokenizer(
            source=recipe.workload.tokenizer, sha256=job.workload.vocabulary.tokenizer_sha256
        )
    is_lowered = recipe.run_class != job.declared_class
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
        fingerprints=fingerprints,
        dataset=job.dataset,
        tokenizer=tokenizer,
        prices=job.quotes,
        expansion=job.expansion,
        versions=provenance.describe_versions(
            f"{recipe.engine} {engine.version if engine else version('abreast')}",
            services,
            {
                t.requirement: Tool(python=t.python_version, packages=t.packages)
                for t in filter(None, [engine, *tools])
            },
        ),
        git=provenance.revision_of(job.source.folder),
        abreast_git=provenance.own_revision(),
        machine=provenance.describe_machine(),
        salt=salt,
    )
