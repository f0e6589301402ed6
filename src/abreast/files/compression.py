"""Open a file whether or not it is compressed."""

import bz2
import gzip
import lzma
import os
import sys
import zlib
from collections.abc import Callable
from pathlib import Path, PurePath
from typing import IO, Any

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

AnyPath = str | os.PathLike[str]

COMPRESSED_SUFFIXES = (".gz", ".xz", ".zst", ".bz2")
READ_ERRORS = (OSError, EOFError, lzma.LZMAError, zlib.error, zstd.ZstdError)

_OPENERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ\x00": lzma.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
    b"BZh": bz2.open,
}


def unpacked_name(path: PurePath) -> PurePath:
    """Return a path without the suffix that says how it is compressed."""
    return path.with_suffix("") if path.suffix.lower() in COMPRESSED_SUFFIXES else path


def locate(folder: Path, name: str) -> Path | None:
    """Return a file of a folder, under its own name or compressed."""
    paths = (folder / f"{name}{suffix}" for suffix in ("", *COMPRESSED_SUFFIXES))
    return next(filter(os.path.isfile, paths), None)  # `Path.is_file` raises on a long name


def open_bytes(path: Path) -> IO[bytes]:
    """Open a file for reading, decompressing by its content. May raise any of `READ_ERRORS`."""
    with path.open("rb") as file:
        head = file.read(6)
    opener = next((how for magic, how in _OPENERS.items() if head.startswith(magic)), open)
    opened: IO[bytes] = opener(path, "rb")
    return opened
