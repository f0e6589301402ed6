"""Make the published copy of a run: every sealed file, with the large ones compressed."""

import gzip
import os
import shutil
from pathlib import Path

from abreast.errors import EvidenceError
from abreast.evidence import layout
from abreast.evidence.digests import broken_digests
from abreast.files.compression import COMPRESSED_SUFFIXES, locate, open_bytes

LARGE_BYTES = 256 * 1024
LARGE_LOG_BYTES = 16 * 1024  # a ledger leaves two pages of metrics for every arm and round

_READ_ON_A_FORGE = (layout.MARKDOWN, layout.RECIPE, layout.RECEIPT, layout.SUMMARY)


def pack(run: Path, copy: Path) -> list[str]:
    """Copy a run, or a published copy of one, to a new folder, and return the files' names."""
    _require_intact(run)
    copy.mkdir()
    digests = shutil.copyfile(run / layout.DIGESTS, copy / layout.DIGESTS).read_bytes()
    listed = [os.fsdecode(line.split(b"  ", 1)[1]) for line in digests.splitlines()]
    names = [layout.DIGESTS]
    for name in listed:
        _copy_as_sealed(run, name, copy / name)
        if _is_worth_compressing(name, copy / name) and f"{name}.gz" not in listed:
            _compress(copy / name, copy / f"{name}.gz")
            name += ".gz"
        names.append(name)
    _require_intact(copy)  # a push cannot be taken back, and the run may have changed meanwhile
    return sorted(names)


def _require_intact(folder: Path) -> None:
    if problems := broken_digests(folder):
        raise EvidenceError(f"the run is not intact: {problems[0]}", fix="See `abreast verify`.")


def _copy_as_sealed(run: Path, name: str, target: Path) -> None:
    source = locate(run, name) or run / name
    target.parent.mkdir(parents=True, exist_ok=True)
    opened = source.open("rb") if source == run / name else open_bytes(source)
    with opened, target.open("wb") as file:
        shutil.copyfileobj(opened, file)


def _is_worth_compressing(name: str, path: Path) -> bool:
    if name in _READ_ON_A_FORGE or name.endswith(COMPRESSED_SUFFIXES):
        return False
    large = LARGE_LOG_BYTES if name.startswith(f"{layout.LOGS}/") else LARGE_BYTES
    return name == layout.RECORDS or path.stat().st_size >= large


def _compress(plain: Path, packed: Path) -> None:
    """Replace a file with its gzip, which holds neither a name nor a time."""
    with (
        plain.open("rb") as source,
        packed.open("wb") as file,
        gzip.GzipFile(filename="", mode="wb", compresslevel=6, fileobj=file, mtime=0) as target,
    ):
        shutil.copyfileobj(source, target)
    plain.unlink()
