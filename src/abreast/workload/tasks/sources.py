"""Find the files of a set of tasks, on disk or on the hub, and the subject that each name gives."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath, PurePosixPath
from typing import NamedTuple

from abreast.errors import InputError, first_few
from abreast.files.compression import unpacked_name
from abreast.files.hub import COMMIT, HUB_PREFIX, Fetched, fetch_dataset
from abreast.files.text import unreadable

MMLU_REDUX = "mmlu-redux"
_MMLU_REDUX_ADDRESS = "hf://datasets/edinburgh-dawg/mmlu-redux-2.0"
_MMLU_REDUX_COMMIT = "372ea425445d51e1ba1188c56e5e893f8138621f"

_SUFFIXES = (
    ".csv",
    ".tsv",
    ".xlsx",
    ".jsonl",
    ".ndjson",
    ".json",
    ".parquet",
    ".arrow",
    ".feather",
)
# What the `datasets` library saves beside its tables.
_BOOKKEEPING = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json")
_SHARD = re.compile(r"[-_]\d{5}(?:-of-\d{5}.*)?$|^\d{4,5}$")
_SPLIT = re.compile(r"(?:^|[-_.])(test|train|dev|val|valid|validation)$")
_NO_SUBJECT = ("", "data", "dataset", "default", "main", "part", "questions", "tasks")


class TaskFile(NamedTuple):
    """A file, and the subject of its rows that name none."""

    path: Path
    subject: str
    name: str  # below the folder of tasks


def hub_address(tasks: str) -> str | None:
    """Return the hub address that a setting stands for, or None if it names none."""
    name, _, revision = tasks.partition("@")
    if name == MMLU_REDUX:
        return f"{_MMLU_REDUX_ADDRESS}@{revision or _MMLU_REDUX_COMMIT}"
    return tasks if tasks.startswith(HUB_PREFIX) else None


def fetch_tasks(address: str) -> Fetched:
    """Fetch the tables of a data set: only those of its test split, if it has one."""
    return fetch_dataset(address, lambda names: list(map(str, _tables(map(PurePosixPath, names)))))


def task_files(source: Path | Fetched, notes: list[str]) -> list[TaskFile]:
    """List a file, or the tables in and below a folder. What is passed over goes to `notes`."""
    path = source.path if isinstance(source, Fetched) else source
    whole = Path(os.path.abspath(path))  # noqa: PTH100, as `resolve` would follow a cache's links
    if not os.path.isdir(path):  # noqa: PTH112, as `is_dir` raises on an unreadable parent
        return [TaskFile(path, _subject(PurePath(path.name), whole.parent.name), path.name)]
    files = source.files if isinstance(source, Fetched) else _walk(path)
    names = sorted(PurePath(file.relative_to(path)) for file in files)
    tables = names if isinstance(source, Fetched) else _tables(names)  # chosen before the download
    others = [str(name) for name in sorted({*names} - {*tables}) if name.name not in _BOOKKEEPING]
    if not tables:
        problem = f"this folder has no task files{f', only {first_few(others)}' if others else ''}"
        fix = f"Give a folder of {', '.join(_SUFFIXES)} files, or one file of any name."
        raise InputError(problem, place=str(path), fix=fix)
    if others:
        notes.append(f"Files not read, being no tables or of another split: {first_few(others)}.")
    return [TaskFile(path / table, _subject(table, whole.name), str(table)) for table in tables]


def _walk(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise unreadable(error.filename, error)

    seen = set()
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := Path(parent).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not _is_hidden(name))
        yield from (Path(parent, name) for name in files if not _is_hidden(name))


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "~$", "__MACOSX"))


def _is_table(path: PurePath) -> bool:
    is_data = path.name not in _BOOKKEEPING and not any(map(_is_hidden, path.parts))
    return is_data and unpacked_name(path).suffix.lower() in _SUFFIXES


def _split(path: PurePath) -> str | None:
    names = (_SHARD.sub("", unpacked_name(path).stem), *reversed(path.parent.parts))
    return next((found[1] for name in names if (found := _SPLIT.search(name.lower()))), None)


def _tables(paths: Iterable[PurePath]) -> list[PurePath]:
    """Choose the tables: without those of other splits, if there is a test split."""
    splits = {path: _split(path) for path in paths if _is_table(path)}
    has_test = "test" in splits.values()
    return [path for path, split in splits.items() if not has_test or split in ("test", None)]


def _subject(path: PurePath, folder: str) -> str:
    """Return the file's name, or its nearest folder's when that says more."""
    stem = unpacked_name(path).stem
    names = [_SHARD.sub("", stem), *reversed(path.parent.parts)]
    # The outer folder counts only for a shard, so that moving any other file changes nothing.
    if _SHARD.search(stem) and not COMMIT.match(folder):
        names.append(folder)
    subjects = (_SPLIT.sub("", subject_name(name)).removeprefix("mmlu_") for name in names)
    return next((subject for subject in subjects if subject not in _NO_SUBJECT), "general")


def subject_name(written: str) -> str:
    """Return a subject in lower case with underscores, so that two spellings are one subject."""
    words = re.findall(r"[^\s_-]+", unicodedata.normalize("NFKC", written).lower())
    return "_".join(words).removesuffix(".")
