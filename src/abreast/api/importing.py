"""Write what an importer read as a run folder like any other."""

import os
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from pathlib import Path

import tomli_w

from abreast.api.preparation import quotes_of
from abreast.api.receipts import command_line, new_run_id
from abreast.api.results import AnyPath, conclude
from abreast.api.running import RunResult
from abreast.engine.control import RoundKey, Stop
from abreast.engine.environment import inherited_secrets
from abreast.errors import EvidenceError
from abreast.evidence import layout, provenance
from abreast.evidence.folder import RunFolder
from abreast.evidence.importers.imported import Imported
from abreast.evidence.receipt import Receipt, stamp_of
from abreast.evidence.recorder import Recorder
from abreast.evidence.redaction import Redactor
from abreast.evidence.stored import StoredRun
from abreast.recipe.digest import recipe_digest
from abreast.recipe.load import parse_recipe

REFUSAL = "REFUSED.txt"


def save_import(imported: Imported, out: AnyPath, folders: Iterable[Path]) -> RunResult:
    """Write the run into the new folder `out`. `folders` are where it was read from."""
    source = parse_recipe(tomli_w.dumps(imported.recipe), name="", folder=Path.cwd())
    recipe, now = source.recipe, datetime.now(UTC)
    redactor = _redactor(out, folders, source.private_values.values())
    receipt = Receipt(
        run_id=new_run_id(now),
        started_at=imported.started_at or now,
        command=[redactor.clean(word) for word in command_line()],
        run_class=recipe.run_class,
        stamp=stamp_of(recipe.run_class),
        imported=imported.tool,
        recipe_digest=recipe_digest(recipe, imported.dataset.sha256, None),
        dataset=imported.dataset,
        tokenizer=None,
        prices=quotes_of(recipe, None),
        versions=provenance.describe_versions(imported.tool, imported.services),
        git=None,
        abreast_git=provenance.own_revision(),
        machine=provenance.describe_machine(),
        salt="",
    )
    key = RoundKey(recipe.models[0].name, recipe.load.concurrency[0], 0)
    with RunFolder(Path(out)) as folder:
        folder.begin(source.portable_text, receipt)
        recorder = Recorder(folder, StoredRun(folder.path), redactor, Stop())
        for arm in imported.arms:
            for name, lines in arm.files.items():
                recorder.artifact(key, arm.report.arm, name, lines)
            for record in arm.records:
                recorder.record(record)
        for note in imported.notes:
            recorder.remark(note)
        recorder.round_finished(key, [arm.report for arm in imported.arms])
        if recorder.failure:
            raise recorder.failure
        return RunResult(folder.path, conclude(folder.path))


def save_refusal(
    error: EvidenceError,
    files: Mapping[str, Mapping[str, Iterable[str]]],
    out: AnyPath,
    folders: Iterable[Path],
) -> EvidenceError:
    """Keep each arm's files and the reason why they cannot be compared, and nothing like a result.

    Returns the error to raise, which says where they are.
    """
    redactor = _redactor(out, folders, ())
    with RunFolder(Path(out)) as folder:
        folder.check_empty("")
        words = f"This is not a result: the comparison was refused.\n\n{error}\n"
        layout.write_atomically(folder.path / REFUSAL, redactor.clean(words).encode())
        for arm, named in files.items():
            for name, lines in named.items():
                path = folder.path / layout.LOGS / layout.file_name(arm) / layout.file_name(name)
                layout.write_atomically(path, (redactor.clean(line).encode() for line in lines))
    fix = f"{error.fix or ''} The evidence is in {out}.".strip()
    return EvidenceError(error.problem, place=error.place, fix=fix)


def _redactor(out: AnyPath, folders: Iterable[Path], private_values: Iterable[str]) -> Redactor:
    secrets = {value for value in private_values if not value.startswith("/")}
    places = [Path.cwd(), *(Path(folder).absolute().parent for folder in (out, *folders))]
    return Redactor(secrets | inherited_secrets(os.environ), places)
