"""Write what an importer read as a run folder like any other."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import tomlkit

from abreast.control import Stop
from abreast.errors import EvidenceError, InputError
from abreast.evidence import layout
from abreast.evidence.exact_json import compact_json
from abreast.evidence.folder import RunFolder
from abreast.evidence.receipt import describe_versions
from abreast.evidence.recorder import Recorder
from abreast.evidence.redaction import Redactor
from abreast.evidence.stored import StoredRun
from abreast.files.compression import AnyPath
from abreast.recipe.digest import recipe_digest
from abreast.recipe.key_names import inherited_secrets
from abreast.recipe.load import parse_recipe
from abreast.records import ArmRound, Dataset, Record, RoundKey
from abreast.runner.preparation import quotes_of
from abreast.runner.receipts import command_line, receipt_of
from abreast.runner.run import RunResult, conclude

REFUSAL = "REFUSED.txt"

Folders = AnyPath | Sequence[AnyPath] | Mapping[str, AnyPath]
Prices = Mapping[str, Mapping[str, float | Decimal]]  # by model, each as a recipe's `price`


@dataclass(frozen=True)
class ImportedArm:
    """One folder: one arm's only round. Its records and files may be read lazily, once."""

    report: ArmRound
    records: Iterable[Record]
    files: dict[str, Iterable[str]]  # the lines of each file to keep, without prompts or replies
    unfinished: str | None = None  # why the folder is not a whole run, which makes this one invalid


@dataclass(frozen=True)
class Imported:
    """A whole run, of one model at one concurrency."""

    tool: str  # its name and version
    recipe: dict[str, Any]  # as parsed TOML
    dataset: Dataset
    arms: list[ImportedArm]  # in the recipe's order
    started_at: datetime | None = None
    services: dict[str, str | None] = field(default_factory=dict)  # their versions
    notes: list[str] = field(default_factory=list)
    secrets: frozenset[str] = frozenset()  # found in the folders, and to be hidden wherever echoed


def named_folders(folders: Folders) -> dict[str, Path]:
    """Return each arm's folder. An arm without a name is named after its path."""
    if isinstance(folders, Mapping):
        named = {name: Path(folder) for name, folder in folders.items()}
    else:
        paths = [Path(folders)] if isinstance(folders, str | os.PathLike) else [*map(Path, folders)]
        named = dict(zip(arm_names(paths), paths, strict=True))
    if not named:
        raise InputError("there is no folder to import", fix="Name one for each arm.")
    for folder in named.values():
        if not os.path.isdir(folder):  # noqa: PTH112  `Path.is_dir` raises on a long name
            fix = "Name the folder that holds one arm's results."
            raise InputError("this is not a folder", place=str(folder), fix=fix)
    return named


def arm_names(folders: Sequence[Path]) -> list[str]:
    """Name arms by the last part of their paths that differs, as in a/results and b/results."""
    parts = [Path(os.path.abspath(folder)).parts[::-1] for folder in folders]  # noqa: PTH100
    levels = list(zip(*parts, strict=False))
    names = next((level for level in levels if len(set(level)) == len(level)), None)
    seen = Counter[str]()
    numbered = []
    for name in names or [folder[0] for folder in parts]:
        seen[name] += 1
        numbered.append(name if seen[name] == 1 else f"{name}-{seen[name]}")
    return numbered


def save_import(imported: Imported, out: AnyPath, folders: Iterable[Path]) -> RunResult:
    """Write the run into the new folder `out`. `folders` are where it was read from."""
    document = json.loads(compact_json(imported.recipe))  # TOML has no Decimal
    source = parse_recipe(tomlkit.dumps(document), name="", folder=Path.cwd())
    recipe = source.recipe
    redactor = _redactor(out, folders, [*source.private_values.values(), *imported.secrets])
    receipt = receipt_of(
        source,
        recipe.run_class,
        imported.started_at,
        command=[redactor.clean(word) for word in command_line()],
        imported=imported.tool,
        recipe_digest=recipe_digest(recipe, imported.dataset.sha256, None),
        dataset=imported.dataset,
        tokenizer=None,
        prices=quotes_of(recipe, None),
        versions=describe_versions(imported.tool, imported.services),
        git=None,
        salt="",
    )
    key = RoundKey(recipe.models[0].name, recipe.load.concurrency[0], 0)
    with RunFolder(Path(out)) as folder:
        _check_empty(folder)
        folder.begin(source.portable_text, receipt)
        recorder = Recorder(folder, StoredRun(folder.path), redactor, stop := Stop())
        for arm in imported.arms:
            for name, lines in arm.files.items():
                recorder.artifact(key, arm.report.arm, name, lines)
            for record in arm.records:
                recorder.record(record)
        for note in imported.notes:
            recorder.remark(note)
        recorder.round_finished(key, [arm.report for arm in imported.arms if not arm.unfinished])
        if reasons := [arm.unfinished for arm in imported.arms if arm.unfinished]:
            stop.request("; ".join(reasons))
        recorder.finish()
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
        _check_empty(folder)
        words = f"This is not a result: the comparison was refused.\n\n{error}\n"
        layout.write_atomically(folder.path / REFUSAL, redactor.clean(words).encode())
        for arm, named in files.items():
            for name, lines in named.items():
                path = folder.path / layout.LOGS / layout.file_name(arm) / layout.file_name(name)
                layout.write_atomically(path, (redactor.clean(line).encode() for line in lines))
    fix = f"{error.fix or ''} The evidence is in {out}.".strip()
    return EvidenceError(error.problem, place=error.place, fix=fix)


def _check_empty(folder: RunFolder) -> None:
    if any(folder.path.iterdir()):
        problem = "this folder is not empty, and nothing is ever overwritten"
        raise InputError(problem, place=str(folder.path), fix="Choose another with --out.")


def _redactor(out: AnyPath, folders: Iterable[Path], private_values: Iterable[str]) -> Redactor:
    secrets = {value for value in private_values if not value.startswith("/")}
    places = [Path.cwd(), *(Path(folder).absolute().parent for folder in (out, *folders))]
    return Redactor(secrets | inherited_secrets(os.environ), places)
