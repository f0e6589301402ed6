"""What an importer makes of another tool's folders."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from abreast.records import ArmRound, Dataset, Record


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
