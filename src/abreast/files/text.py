"""Read a file, whole or as a stream, and turn its bytes into text."""

import codecs
import contextlib
import functools
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

from abreast.errors import InputError
from abreast.files.compression import READ_ERRORS, open_bytes

# The library settles on valid UTF-8 only once it has tried ASCII. Without that candidate, a short
# UTF-8 file with a few accents or symbols may lose to a code page.
_UNICODE = [
    *("ascii", "utf_8"),
    *("utf_16", "utf_16_le", "utf_16_be"),
    *("utf_32", "utf_32_le", "utf_32_be"),
]
_SPREADSHEET_ENCODINGS = ["cp1252", "mac_roman"]
_CHUNK_BYTES = 2**18
_LOOKALIKES = {
    rb"version https://git-lfs": ("a Git LFS pointer", "Run `git lfs pull` to fetch the file."),
    rb"PK\x03\x04": ("a workbook or a zip archive", "Save the sheet as CSV, or unpack it."),
    rb"\xd0\xcf\x11\xe0": ("a workbook", "Save the sheet as CSV."),
    rb"(?s).{257}ustar[\0 ]": ("a tar archive", "Unpack it and give the folder."),
    rb"PAR1": ("a Parquet file", "Export it as JSONL."),
    rb"(?i)\s*<(?:!doctype|html)": ("a saved web page", "Download the raw file instead."),
}


class Decoded(NamedTuple):
    """A text, and the encoding that it was read in."""

    text: str
    encoding: str

    @property
    def is_unicode(self) -> bool:
        """Whether it was in a UTF form. A code page may have been misjudged, so name it."""
        return self.encoding in _UNICODE


def with_line_feeds(text: str) -> str:
    """Return `text` with every line break as a line feed, and no byte-order marks."""
    return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")


def decode(
    data: bytes, path: Path, encoding: str | None = None, *, fix: str = "Save it as UTF-8."
) -> Decoded:
    """Read bytes as a UTF form or as `encoding`, which defaults to Windows-1252 or Mac Roman.

    So `encoding="UTF-8"` allows Unicode alone. `fix` is the next step for bytes that fit none.
    """
    from charset_normalizer import from_bytes  # `--help` should not wait for it

    candidates = _UNICODE + ([encoding] if encoding else _SPREADSHEET_ENCODINGS)
    # All of it as one sample, since the one byte that tells two code pages apart may be anywhere.
    match = from_bytes(data, steps=1, chunk_size=len(data), cp_isolation=candidates).best()
    if match is None:
        line = data.decode(errors="replace").partition("\ufffd")[0].count("\n") + 1
        problem = f"this is not {encoding or 'UTF-8'} text, or it is damaged"
        raise InputError(problem, place=f"{path}:{line}", fix=fix)
    return Decoded(str(match), "utf_8" if match.encoding == "ascii" else match.encoding)


def read_bytes(path: Path, most: int, *, if_larger: str) -> bytes:
    """Return a file's content, decompressed. `if_larger` is the next step for one over `most`."""
    with _opened(path) as file:
        data = file.read(most + 1)
    if len(data) > most:
        problem = f"the file is larger than the limit of {most >> 20} MiB"
        raise InputError(problem, place=str(path), fix=if_larger)
    return data


def stream_text(path: Path, *, check: bool = True) -> Iterator[bytes]:
    """Yield a Unicode file of any size as UTF-8, with plain line feeds and no byte-order marks.

    Without `check`, bytes that are not UTF-8 pass as they are, which saves decoding the others.
    """
    with _opened(path) as file:
        start = file.read(512)
        refuse_lookalike(start, path)
        # Its opening stands for it. Four bytes of ASCII or zeros end a character in any UTF form.
        ends = range(len(start) // 4 * 4, 0, -4)
        end = next((end for end in ends if start[end - 4 : end].isascii()), 0)
        encoding = decode(start[:end], path, "UTF-8").encoding
        file.seek(0)
        chunks = iter(functools.partial(file.read, _CHUNK_BYTES), b"")
        try:
            yield from _as_utf8(chunks, encoding, check)
        except UnicodeError:
            problem = "this is not UTF-8 text, or it is damaged"
            raise InputError(problem, place=str(path), fix="Save it as UTF-8.") from None


def _as_utf8(chunks: Iterator[bytes], encoding: str, check: bool) -> Iterator[bytes]:
    errors = "strict" if check else "surrogateescape"
    for chunk in chunks:
        # One byte is found many times faster than three.
        has_mark = b"\xef" in chunk and codecs.BOM_UTF8 in chunk
        is_plain = chunk.isascii() if check else not has_mark
        if encoding == "utf_8" and is_plain and b"\r" not in chunk:
            yield chunk
            continue
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(errors), True)
        for each in itertools.chain([chunk], chunks, [b""]):
            yield decoder.decode(each, final=not each).replace("\ufeff", "").encode(errors=errors)


def refuse_lookalike(data: bytes, path: Path) -> None:
    """Name a kind of file that is often given in place of a text file, and say what to do."""
    for opening, (kind, fix) in _LOOKALIKES.items():
        if re.match(opening, data):
            raise InputError(f"this is {kind}, and cannot be read", place=str(path), fix=fix)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    try:
        if path.exists() and not path.is_file():
            raise InputError("this is not a regular file", place=str(path), fix="Save it to one.")
        with open_bytes(path) as file:
            yield file
    except READ_ERRORS as error:
        raise unreadable(path, error) from None


def unreadable(path: Path | str, error: Exception) -> InputError:
    """Explain one of `READ_ERRORS`."""
    if isinstance(error, OSError) and error.strerror:
        reason, fix = error.strerror, "Check the path and its permissions."
    else:
        reason = f"the compressed data is damaged or cut short: {error}"
        fix = "Copy or download it again."
    return InputError(f"cannot be read ({reason})", place=str(path), fix=fix)
