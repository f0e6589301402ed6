"""The names in a run folder, and the one way that a whole file gets there."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

from abreast.errors import EvidenceError
from abreast.files.compression import unpacked_name

OUTPUT_FORMAT = 1  # of the JSON that commands print, the summary included

RECIPE = "recipe.toml"
RECEIPT = "receipt.json"
RECORDS = "records.jsonl"
CALLS = "calls.jsonl"  # only with a tap
JOURNAL = "journal.jsonl"
LEDGERS = "ledgers.json"
DISCARDED = "discarded"
LOGS = "logs"
OWN_LOG = f"{LOGS}/abreast.log"
SUMMARY = "summary.json"
MARKDOWN = "report.md"
HTML = "report.html"
JUNIT = "junit.xml"
PUBLICATION = "publication.json"
DIGESTS = "SHA256SUMS"

# With `discarded/`, all that is analysed.
EVIDENCE = (RECIPE, RECEIPT, RECORDS, CALLS, JOURNAL, LEDGERS)
RESULTS = (DIGESTS, SUMMARY, MARKDOWN, HTML, JUNIT, PUBLICATION)
PARTIAL_SUFFIX = ".partial"


def file_name(name: str) -> str:
    """Return a safe file name that no other name shares."""
    safe = re.sub(r"[^A-Za-z0-9._-]+", "-", name).strip(".-")[:100]
    return name if safe == name else f"{safe}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def is_discarded(name: str) -> bool:
    """Tell whether a file of a run holds the records of a round that was broken off."""
    return bool(re.fullmatch(rf"{DISCARDED}/attempt-\d+\.jsonl", str(unpacked_name(Path(name)))))


def partial_of(path: Path) -> Path:
    """Return the hidden name that a file has until it is whole."""
    return path.with_name(f".{path.name}{PARTIAL_SUFFIX}")


def write_atomically(path: Path, content: bytes | Iterable[bytes]) -> None:
    """Make a file appear whole or not at all."""
    partial = partial_of(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise cannot_write(path, error) from None


def cannot_write(path: Path, error: OSError) -> EvidenceError:
    """Describe a failed write."""
    fix = "Make room or fix the permissions, then run the same command with --resume."
    return EvidenceError(f"cannot be written ({error.strerror})", place=str(path), fix=fix)
