"""The layout of a results repository: where a run goes, and what is written along with it."""

import msgspec

from abreast.analysis.summary import Summary
from abreast.errors import EvidenceError, InputError
from abreast.evidence import layout
from abreast.evidence.receipt import Receipt
from abreast.evidence.stored import JSON_ERRORS
from abreast.publish.clone import Clone
from abreast.publish.pages import Entry, entry_of, index_page, label_page

FORMAT = 1

MARKER = "abreast-results.json"
ENTRIES = "runs.jsonl"
INDEX = "RESULTS.md"
README = "README.md"
RUNS = "runs"
NOT_PUBLISHABLE = "not-publishable"

# These outrank a reader's settings and the repository's own attributes, such as LFS patterns.
_KEEP_BYTES = b"* -text -filter -ident -working-tree-encoding\n"
_RESTORE = "Restore it from the repository's history."


class _Marker(msgspec.Struct):
    format: int


def path_of(summary: Summary) -> str:
    """Return a run's folder in the repository."""
    shelf = RUNS if summary.publishable else NOT_PUBLISHABLE
    return f"{shelf}/{layout.file_name(summary.name)}/{layout.file_name(summary.run_id)}"


def require_known_format(clone: Clone) -> None:
    """Refuse a repository that a newer abreast has written to."""
    if (marker := clone.read(MARKER)) is None:
        return
    try:
        found = msgspec.json.decode(marker, type=_Marker).format
    except JSON_ERRORS as error:
        raise _damaged(MARKER, error) from None
    if found != FORMAT:
        problem = f"the repository has format {found}, and this abreast writes format {FORMAT}"
        raise InputError(problem, fix="Upgrade abreast.")


def find_run(clone: Clone, run_id: str) -> str | None:
    """Return the folder that has this run's id, under whichever recipe and shelf."""
    name = layout.file_name(run_id)
    for parts in (path.split("/") for path in clone.blob_ids):
        if len(parts) > 2 and parts[0] in (RUNS, NOT_PUBLISHABLE) and parts[2] == name:
            return "/".join(parts[:3])
    return None


def files_beside(clone: Clone, receipt: Receipt, summary: Summary) -> dict[str, bytes]:
    """Return what a run's commit holds outside the run's own folder."""
    path = path_of(summary)
    parent, _, name = path.rpartition("/")
    once = {MARKER: b'{"format": %d}\n' % FORMAT, f"{parent}/.gitattributes": _KEEP_BYTES}
    files = {file: content for file, content in once.items() if file not in clone.blob_ids}
    if summary.publishable:
        files |= _index_with(clone, entry_of(receipt, summary, path))
    else:
        files[f"{path}.md"] = label_page(summary, name).encode()
    _require_room(clone, [path, *files])
    return files


def _index_with(clone: Clone, entry: Entry) -> dict[str, bytes]:
    blobs = clone.blob_ids
    if INDEX in blobs and ENTRIES not in blobs:
        raise _in_the_way(INDEX)
    lines = [line for line in (clone.read(ENTRIES) or b"").splitlines() if line.strip()]
    lines.append(msgspec.json.encode(entry))
    entries = []
    for number, line in enumerate(lines, 1):
        try:
            entries.append(msgspec.json.decode(line, type=Entry))
        except JSON_ERRORS as error:
            raise _damaged(f"{ENTRIES}:{number}", error) from None
    files = {ENTRIES: b"\n".join([*lines, b""]), INDEX: index_page(entries).encode()}
    # The front page mirrors the index until the owner writes or edits one.
    readmes = [path for path in blobs if path.lower().partition(".")[0] == "readme"]
    if not readmes or (README in blobs and blobs[README] == blobs.get(INDEX)):
        files[README] = files[INDEX]
    return files


def _require_room(clone: Clone, paths: list[str]) -> None:
    """Git would replace a file with a folder of its name, or a folder with a file, in silence."""
    for path in paths:
        for other in clone.blob_ids:
            if path.startswith(f"{other}/") or other.startswith(f"{path}/"):
                raise _in_the_way(other)


def _in_the_way(path: str) -> InputError:
    fix = "Rename it, or publish to another repository."
    return InputError(f"the repository's own `{path}` is in the way", fix=fix)


def _damaged(place: str, error: Exception) -> EvidenceError:
    return EvidenceError(f"the repository's {place} cannot be read ({error})", fix=_RESTORE)
