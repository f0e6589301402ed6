"""Fill in the receipt of a new run, or of an imported one."""

import secrets
import sys
from collections.abc import Iterable
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from abreast.evidence.receipt import (
    Proxied,
    Receipt,
    Tokenizer,
    Tool,
    describe_versions,
    own_revision,
    revision_of,
    stamp_of,
)
from abreast.host import describe_machine
from abreast.recipe.load import RecipeFile, parse_recipe
from abreast.recipe.model import RunClass
from abreast.runner.preparation import Prepared
from abreast.services.tool_environment import ToolEnvironment


def new_salt() -> str:
    """Return a salt that no earlier run has used."""
    return secrets.token_hex(16)


def command_line() -> list[str]:
    """Return the command that is running, without the program's folder."""
    program = Path(sys.argv[0])
    return ["abreast" if program.parent.name == "abreast" else program.name, *sys.argv[1:]]


def new_receipt(
    job: Prepared,
    command: list[str],
    services: dict[str, str | None],
    engine: ToolEnvironment | None,
    tools: list[ToolEnvironment],
    reproduces: str | None,
    salt: str,
    fingerprints: dict[str, str],
    proxies: list[Proxied],
) -> Receipt:
    """Describe a run that starts now."""
    recipe, tokenizer_sha256 = job.recipe, job.workload.vocabulary.tokenizer_sha256
    tokenizer = None
    if recipe.workload.tokenizer and tokenizer_sha256:
        tokenizer = Tokenizer(source=recipe.workload.tokenizer, sha256=tokenizer_sha256)
    return receipt_of(
        job.source,
        recipe.run_class,
        command=command,
        reproduces=reproduces,
        recipe_digest=job.digest,
        file_digests=job.file_digests,
        fingerprints=fingerprints,
        proxies=proxies,
        dataset=job.dataset,
        tokenizer=tokenizer,
        prices=job.quotes,
        expansion=job.expansion,
        versions=describe_versions(
            f"{recipe.engine} {engine.version if engine else version('abreast')}",
            services,
            _described(filter(None, [engine, *tools])),
        ),
        git=revision_of(job.source.folder),
        salt=salt,
    )


def _described(environments: Iterable[ToolEnvironment]) -> dict[str, Tool]:
    """Name each by its requirement, with a number if two of one release differ in the rest."""
    tools: dict[str, Tool] = {}
    for each in environments:
        tool = Tool(python=each.python_version or None, packages=each.packages)
        name = each.requirement
        if tools.setdefault(name, tool) != tool:
            tools[f"{name} ({len(tools) + 1})"] = tool
    return tools


def receipt_of(
    source: RecipeFile, run_class: RunClass, started_at: datetime | None = None, **fields: Any
) -> Receipt:
    """Return a receipt with `fields`, and with what follows from the recipe and this machine."""
    now = datetime.now(UTC)
    # As it will be stored: in its own class, and without a provider's models.
    declared = parse_recipe(source.portable_text, name="", folder=source.folder, stored=True).recipe
    return Receipt(
        run_id=f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}",
        started_at=started_at or now,
        run_class=run_class,
        stamp=stamp_of(run_class),
        overrides=[] if run_class == declared.run_class else [f"--class {run_class}"],
        recipe=declared,
        abreast_git=own_revision(),
        machine=describe_machine(),
        **fields,
    )
