"""Fill in a new run's receipt."""

import secrets
from collections.abc import Mapping
from datetime import UTC, datetime

from abreast.api.preparation import Prepared
from abreast.engine.environment import services_of
from abreast.engine.services import ManagedService
from abreast.evidence import provenance
from abreast.evidence.receipt import Dataset, Receipt, Tokenizer, stamp_of
from abreast.evidence.redaction import Redactor

_LONGEST_VERSION = 300


def new_salt() -> str:
    """Return a salt that no earlier run has used."""
    return secrets.token_hex(16)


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
    job: Prepared, command: list[str], services: dict[str, str | None], reproduces: str | None
) -> Receipt:
    """Describe a run that starts now."""
    recipe, corpus, now = job.recipe, job.corpus, datetime.now(UTC)
    tokenizer = None
    if recipe.workload.tokenizer and job.vocabulary.tokenizer_sha256:
        tokenizer = Tokenizer(
            source=recipe.workload.tokenizer, sha256=job.vocabulary.tokenizer_sha256
        )
    is_lowered = recipe.run_class != job.source.recipe.run_class
    return Receipt(
        run_id=f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}",
        started_at=now,
        command=command,
        run_class=recipe.run_class,
        stamp=stamp_of(recipe.run_class),
        overrides=[f"--class {recipe.run_class}"] if is_lowered else [],
        reproduces=reproduces,
        recipe_digest=job.digest,
        dataset=Dataset(
            source=recipe.workload.traces,
            sha256=corpus.sha256,
            traces=len(corpus.traces),
            left_out=[trace.id for trace in corpus.left_out],
            notes=job.notes,
        ),
        tokenizer=tokenizer,
        prices=job.quotes,
        expansion=job.expansion,
        versions=provenance.describe_versions(recipe.engine, services),
        git=provenance.revision_of(job.source.folder),
        abreast_git=provenance.own_revision(),
        machine=provenance.describe_machine(),
        salt=new_salt(),
    )
