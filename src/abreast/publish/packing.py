"""Make the published copy of a run: its evidence, with a fresh summary and reports, sealed anew."""

import gzip
import hashlib
import re
import shutil
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from abreast.analysis.summary import Summary
from abreast.errors import EvidenceError
from abreast.evidence import layout
from abreast.evidence.digests import broken_digests, read_digests, write_digests
from abreast.evidence.exact_json import pretty_json
from abreast.evidence.receipt import Published, this_build
from abreast.evidence.stored import StoredRun, read_whole
from abreast.files.compression import COMPRESSED_SUFFIXES, locate, open_bytes, unpacked_name
from abreast.report.formats import result_files

LARGE_BYTES = 256 * 1024
LARGE_LOG_BYTES = 16 * 1024  # a ledger leaves two pages of metrics for every arm and round

_READ_ON_A_FORGE = (layout.MARKDOWN, layout.RECIPE, layout.RECEIPT, layout.SUMMARY)


class Packed(NamedTuple):
    """A copy that is ready to be sent."""

    folder: Path
    files: list[str]
    left_out: list[str]


def pack(run: StoredRun, summary: Summary, copy: Path, *, logs: bool | None = None) -> Packed:
    """Copy a run, or a published copy of one, to a new folder. `logs` is all, none or some."""
    _require_intact(run.folder)
    sealed = read_digests(read_whole(run.folder, layout.DIGESTS))
    digests = evidence_in(sealed) | {n: sealed[n] for n in sealed if _is_log_to_send(n, logs)}
    for name in digests:
        _copy_as_sealed(run.folder, name, copy / name)
    left_out = sorted(sealed.keys() - digests.keys() - {*layout.RESULTS})
    lost_before = before.left_out if isinstance(before := run.last_build(), Published) else []
    lost_before = [name for name in lost_before if re.fullmatch(rf"{layout.LOGS}/[\w./-]+", name)]
    published = Published(**this_build(), left_out=[*lost_before, *left_out])
    fresh = result_files(summary) | {layout.PUBLICATION: pretty_json(published)}
    for name, content in fresh.items():
        (copy / name).write_bytes(content)
        digests[name] = hashlib.sha256(content).hexdigest()
    write_digests(copy, digests)
    files = [
        _compress(copy, name)
        if _is_worth_compressing(copy, name) and f"{name}.gz" not in digests
        else name
        for name in digests
    ]
    _require_intact(copy)  # a push cannot be taken back, and the run may have changed meanwhile
    return Packed(copy, sorted([layout.DIGESTS, *files]), left_out)


def evidence_in(digests: Mapping[str, str]) -> dict[str, str]:
    """Return the digests of the files that are analysed, which tell one run from another."""
    names = list(filter(layout.is_discarded, digests))
    for plain in layout.EVIDENCE:  # of a file and its compressed namesake, only the first is read
        names += [n for end in ("", *COMPRESSED_SUFFIXES) if (n := plain + end) in digests][:1]
    return {name: digests[name] for name in names}


def _is_log_to_send(name: str, logs: bool | None) -> bool:
    """A round's pages of counters bear its ledgers out. What programs print can hold anything."""
    path = unpacked_name(PurePosixPath(name))
    is_page = len(path.parts) == 3 and path.suffix == ".txt"
    is_usual = is_page or str(path) == layout.OWN_LOG
    return path.parts[0] == layout.LOGS and (is_usual if logs is None else logs)


def _require_intact(folder: Path) -> None:
    if problems := broken_digests(folder):
        raise EvidenceError(f"the run is not intact: {problems[0]}", fix="See `abreast verify`.")


def _copy_as_sealed(run: Path, name: str, target: Path) -> None:
    source = locate(run, name) or run / name
    target.parent.mkdir(parents=True, exist_ok=True)
    opened = source.open("rb") if source == run / name else open_bytes(source)
    with opened, target.open("wb") as file:
        shutil.copyfileobj(opened, file)


def _is_worth_compressing(folder: Path, name: str) -> bool:
    if name in _READ_ON_A_FORGE or name.endswith(COMPRESSED_SUFFIXES):
        return False
    large = LARGE_LOG_BYTES if name.startswith(f"{layout.LOGS}/") else LARGE_BYTES
    return name == layout.RECORDS or (folder / name).stat().st_size >= large


def _compress(folder: Path, name: str) -> str:
    """Replace a file with its gzip, which holds neither a name nor a time. Return the new name."""
    with (
        (folder / name).open("rb") as source,
        (folder / f"{name}.gz").open("wb") as file,
        gzip.GzipFile(filename="", mode="wb", compresslevel=6, fileobj=file, mtime=0) as target,
    ):
        shutil.copyfileobj(source, target)
    (folder / name).unlink()
    return f"{name}.gz"
