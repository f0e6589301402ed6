"""What a results repository holds: where a run goes, and the index or label written with it."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from urllib.parse import quote

import msgspec

from abreast.analysis.summary import Summary
from abreast.errors import EvidenceError, InputError
from abreast.evidence import layout
from abreast.evidence.receipt import Receipt
from abreast.evidence.stored import JSON_ERRORS
from abreast.publish.clone import Clone
from abreast.report.answer import answers
from abreast.report.document import Heading, Items, Paragraph
from abreast.report.markdown import to_markdown
from abreast.report.verdict import verdict_line

FORMAT = 1

MARKER = "abreast-results.json"
ENTRIES = "runs.jsonl"
INDEX = "RESULTS.md"
README = "README.md"
RUNS = "runs"
NOT_PUBLISHABLE = "not-publishable"

# These outrank a reader's settings and the repository's own attributes, such as LFS patterns.
_KEEP_BYTES = b"* -text -filter -ident -working-tree-encoding\n"
_COLUMNS = ("Date (UTC)", "Recipe", "Model", "Result", "Verdict", "Digest", "Reproduces", "Run")
_LINKS = {"recipe": layout.RECIPE, "receipt": layout.RECEIPT, "summary": layout.SUMMARY}
_DIGEST_SHOWN = 12
_INTRODUCTION = """\
# Benchmark results

Newest first. Runs with the same digest played the same recipe on the same data. A verdict follows
that recipe's gates, and endorses no route. To check a run, clone this repository and run
`abreast verify` on its folder. `abreast publish` writes this page.
"""


class Headline(msgspec.Struct, frozen=True):
    """The sentence that opens a report, for one model and arm."""

    model: str
    text: str


class Entry(msgspec.Struct, frozen=True, kw_only=True):
    """All that the index needs of a run."""

    run_id: str
    path: str
    started_at: datetime
    name: str
    verdict: str
    recipe_digest: str
    reproduces: str | None
    headlines: list[Headline]


def entry_of(receipt: Receipt, summary: Summary, path: str) -> Entry:
    """Describe a run that lies at `path` in the repository."""
    return Entry(
        run_id=receipt.run_id,
        path=path,
        started_at=receipt.started_at,
        name=summary.name,
        verdict=summary.verdict,
        recipe_digest=receipt.recipe_digest,
        reproduces=receipt.reproduces,
        headlines=[Headline(*answer) for answer in answers(summary)],
    )


def index_page(entries: Sequence[Entry]) -> str:
    """Return the table of runs, with a row for each model and arm."""
    paths = {entry.run_id: entry.path for entry in entries}
    newest_first = sorted(entries, key=lambda e: (e.started_at.timestamp(), e.run_id), reverse=True)
    rows = [_COLUMNS, ("---",) * len(_COLUMNS)]
    rows += (row for entry in newest_first for row in _rows(entry, paths))
    return "\n".join([_INTRODUCTION, *(f"| {' | '.join(row)} |" for row in rows), ""])


def _label_page(summary: Summary, folder_name: str) -> str:
    """Return the page that lies beside an archived run and says why it is not a result."""
    label = to_markdown(
        [
            Heading(f"Not publishable: {summary.name}, run {summary.run_id}", level=1),
            Paragraph("This run is kept as evidence. Do not quote its figures.", "strong"),
            Items([("", reason) for reason in summary.not_publishable_because]),
            Paragraph(verdict_line(summary)),
        ]
    )
    return f"{label}\n{_link('Report', folder_name, layout.MARKDOWN)}\n"


def _rows(entry: Entry, paths: Mapping[str, str]) -> Iterator[tuple[str, ...]]:
    date = f"{entry.started_at.astimezone(UTC):%Y-%m-%d %H:%M}"
    digest = entry.recipe_digest.rpartition(":")[2][:_DIGEST_SHOWN]
    original = entry.reproduces or ""
    repeats = _link(original, paths[original], layout.MARKDOWN) if original in paths else None
    links = ", ".join(
        _link(text, entry.path, name)
        for text, name in [(entry.run_id, layout.MARKDOWN), *_LINKS.items()]
    )
    for headline in entry.headlines or [Headline("", "")]:
        texts = (entry.name, headline.model, headline.text, entry.verdict, digest)
        yield date, *map(_text, texts), repeats or _text(original), links


def _link(text: str, folder: str, name: str) -> str:
    return f"[{_text(text)}]({quote(folder)}/{name})"


def _text(text: str) -> str:
    """Escape text as a report does, so that it cannot become a link, a tag or a cell."""
    return to_markdown([Paragraph(text)]).strip()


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
        files[f"{path}.md"] = _label_page(summary, name).encode()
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
    fix = "Restore it from the repository's history."
    return EvidenceError(f"the repository's {place} cannot be read ({error})", fix=fix)
