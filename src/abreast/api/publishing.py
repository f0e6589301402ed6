"""Send a run elsewhere: to a results repository, and to its provider."""

import itertools
import os
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from abreast.analysis.arranged import Analysis
from abreast.analysis.summarise import summarise
from abreast.analysis.summary import Summary
from abreast.api.verifying import verified
from abreast.errors import AbreastError, EvidenceError, InputError
from abreast.evidence import layout
from abreast.evidence.exact_json import pretty_json
from abreast.evidence.folder import RunFolder
from abreast.evidence.stored import StoredRun
from abreast.files.compression import AnyPath
from abreast.publish.repository import Pushed, push_run
from abreast.publish.scan import refuse_secrets
from abreast.recipe.placeholders import variable
from abreast.runner.providers import Delivery, Host, Provider, load_provider
from abreast.runner.trust import provider_actions, require_trust


class Publication(msgspec.Struct, frozen=True, kw_only=True):
    """Where a run went."""

    format: int = layout.OUTPUT_FORMAT
    run_id: str
    publishable: bool
    stamp: str | None
    repository: Pushed | None
    deliveries: list[Delivery]


def publish_run(
    run: AnyPath,
    *,
    repo: str | None = None,
    token_env: str | None = None,
    provider: str | None = None,
    repo_only: bool = False,
    archive: bool = False,
    logs: bool | None = None,
    replies: bool = False,
    dry_run: bool = False,
    trust: bool = False,
) -> Publication:
    """Verify a run, and send it to a git repository and to its provider. Twice changes nothing.

    A run that is not publishable is refused. With `archive` it goes to the repository alone, apart
    from the others. `provider` names one, with its default settings, if the recipe has none;
    `repo_only` leaves it out. The provider of a run from elsewhere is used only with `trust`.

    The repository gets abreast's own log and the pages of counters: with `logs=True` the output of
    services and tools too, and with `logs=False` no log. Replies' text needs `replies`.
    """
    stored = StoredRun(Path(run))
    verification, summary = verified(stored)
    if summary is None:
        problem = f"this run does not verify: {verification.problems[0]}"
        raise EvidenceError(problem, place=str(run), fix="See `abreast verify`.")
    if not summary.publishable and not archive:
        raise InputError(
            f"this run is not publishable: {'; '.join(summary.not_publishable_because)}",
            place=str(run),
            fix="Pass --archive to keep its evidence in the repository, apart from the results.",
        )
    service = _provider_of(stored, provider)
    asked = repo, variable(token_env, os.environ, ("--token-env",)) if token_env else None
    repo, token = _repository(service, *asked)
    if repo_only or not summary.publishable:
        service = None
    if stored.recipe.provider and not dry_run and (service or (repo, token) != asked):
        require_trust(stored, provider_actions(stored.declared), trust=trust)
    if repo is None and not (service and service.publish(stored, summary, dry_run=True)):
        fix = "Name a git repository with --repo."
        raise InputError("there is nowhere to send this run", place=str(run), fix=fix)
    if service:
        _refuse_secrets_for(service, stored, summary)
    pushed = None
    if repo:
        if not replies:
            _refuse_replies(stored)
        pushed = push_run(stored, summary, repo, token=token, logs=logs, dry_run=dry_run)
    try:
        deliveries = service.publish(stored, summary, dry_run=dry_run) if service else []
    except AbreastError as error:
        landed = (
            f" The run is in the repository, at {pushed.path}." if pushed and not dry_run else ""
        )
        error.args = (f"{error}{landed}",)
        raise
    return Publication(
        run_id=summary.run_id,
        publishable=summary.publishable,
        stamp=summary.stamp,
        repository=pushed,
        deliveries=deliveries,
    )


def sync(run: AnyPath, *, trust: bool = False) -> None:
    """Finish what an outage or a crash left open at a run's provider: its transcript and grants."""
    stored = StoredRun(Path(run))
    service = _provider_of(stored, None)
    if service is None:
        raise InputError("its recipe names no provider", place=str(run), fix="Nothing is waiting.")
    require_trust(stored, provider_actions(stored.declared), trust=trust)
    with RunFolder(stored.folder):  # its lock: a run that is still going needs its credentials
        service.attach(stored, Host(hide=lambda _: None, note=lambda _: None))
        service.release()
        service.tell(summarise(Analysis(stored)), final=True)


def _refuse_secrets_for(service: Provider, stored: StoredRun, summary: Summary) -> None:
    try:
        deliveries = service.publish(stored, summary, dry_run=True)
    except AbreastError:
        return  # it takes nothing, and says so once the repository has its copy
    with tempfile.TemporaryDirectory(prefix="abreast-publish-") as scratch:
        (path := Path(scratch, "the provider's rows")).write_bytes(pretty_json(deliveries))
        refuse_secrets(path.parent, [path.name], os.environ)


def _refuse_replies(stored: StoredRun) -> None:
    records = itertools.chain(stored.records(), stored.discarded_records())
    if stored.receipt.dataset.questions or any(r.reply_text or r.reply_calls for r in records):
        raise InputError(
            "it holds the text of replies or questions, and a push cannot be taken back",
            place=str(stored.folder),
            fix="Pass --replies to publish them, or run it again without `keep_replies`.",
        )


def _provider_of(stored: StoredRun, name: str | None) -> Provider | None:
    table = stored.recipe.provider or ({"name": name} if name else None)
    with stored.declared.locating_errors():
        return load_provider(table, os.environ)


def _repository(
    service: Provider | None, repo: str | None, token: str | None
) -> tuple[str | None, str | None]:
    if service is None:
        return repo, token
    results = service.results()
    repo = repo or results.repo
    # The provider's token goes to the provider only.
    if repo and token is None and urlsplit(repo)[:2] == urlsplit(results.origin)[:2]:
        token = results.token
    return repo, token
