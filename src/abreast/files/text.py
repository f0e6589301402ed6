"""Read a file whole, and turn its bytes into text."""

import json
from pathlib import Path
from typing import NamedTuple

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


class Decoded(NamedTuple):
    """A text, and the encoding that it was read in."""

    text: str
    encoding: str

    @property
    def is_unicode(self) -> bool:
        """Whether it was in a UTF form. A code page may have been misjudged, so name it."""
        return self.encoding in _UNICODE


def read_bytes(path: Path, most: int, *, if_larger: str) -> bytes:
    """Return a file's content, decompressed. `if_larger` is the next step for one over `most`."""
    try:
        with open_bytes(path) as file:
            data = file.read(most + 1)
    except READ_ERRORS as error:
        problem = f"cannot be read ({getattr(error, 'strerror', None) or error})"
        raise InputError(problem, place=str(path), fix="Check the path.") from None
    if len(data) > most:
        problem = f"the file is larger than the limit of {most >> 20} MiB"
        raise InputError(problem, place=str(path), fix=if_larger)
    return data


def unicode_encoding(data: bytes) -> str:
    """Return UTF-8, UTF-16 or UTF-32, by a byte-order mark or by where the zero bytes are."""
    return json.detect_encoding(data)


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
