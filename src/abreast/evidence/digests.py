"""`SHA256SUMS`: seal a run folder, and find what has changed since."""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path

from abreast.evidence import layout
from abreast.files.compression import READ_ERRORS, locate, open_bytes

# No part of a name starts with a dot, so none leads out of the folder.
_LINE = re.compile(rb"([0-9a-f]{64})  ((?:[^./\0\n][^/\0\n]*/)*[^./\0\n][^/\0\n]*)\n")


def seal(folder: Path) -> None:
    """Write the digest of every file, in the form that `sha256sum --check` reads."""
    write_digests(folder, {n: _digest(folder / n, unpack=False) for n in files_in(folder)})


def write_digests(folder: Path, digests: Mapping[str, str | None]) -> None:
    """Seal a folder with digests that are known already."""
    lines = "".join(f"{digests[name]}  {name}\n" for name in sorted(digests))
    layout.write_atomically(folder / layout.DIGESTS, os.fsencode(lines))


def read_digests(content: bytes) -> dict[str, str]:
    """Return the digests in a `SHA256SUMS`, by name. `broken_digests` tells of a damaged line."""
    lines = filter(None, map(_LINE.fullmatch, content.splitlines(keepends=True)))
    return {os.fsdecode(line[2]): line[1].decode() for line in lines}


def broken_digests(folder: Path) -> list[str]:
    """Return one sentence for each file that is changed, missing or not listed."""
    try:
        lines = (folder / layout.DIGESTS).read_bytes().splitlines(keepends=True)
    except OSError:
        return [f"{layout.DIGESTS} is missing, so the run was never finished and sealed"]
    problems, unlisted = [], set(files_in(folder))
    for number, line in enumerate(lines, 1):
        if not (match := _LINE.fullmatch(line)):
            problems.append(f"{layout.DIGESTS} is damaged at line {number}")
            continue
        digest, name = match[1].decode(), os.fsdecode(match[2])
        if (path := locate(folder, name)) is None:
            problems.append(f"{_shown(name)} is missing")
            continue
        unlisted.discard(path.relative_to(folder).as_posix())
        if _digest(path, unpack=path != folder / name) != digest:
            problems.append(f"{_shown(name)} does not match its digest")
    return problems + [f"{_shown(n)} is not listed in {layout.DIGESTS}" for n in sorted(unlisted)]


def _shown(name: str) -> str:
    return os.fsencode(name).decode(errors="replace")


def files_in(folder: Path) -> list[str]:
    """List a run's files, without the digests and what file managers leave behind hidden."""
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    names = (p.as_posix() for p in paths if not any(part.startswith(".") for part in p.parts))
    return sorted(name for name in names if name != layout.DIGESTS)


def _digest(path: Path, *, unpack: bool) -> str | None:
    digest = hashlib.sha256()
    try:
        with open_bytes(path) if unpack else path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    except READ_ERRORS:
        return None
    return digest.hexdigest()
