"""What a forge shows: the index of runs, and the label on one that is not publishable."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from urllib.parse import quote

from msgspec import Struct

from abreast.analysis.summary import Summary
from abreast.evidence import layout
from abreast.evidence.receipt import Receipt
from abreast.report.answer import answers, verdict_line
from abreast.report.document import Heading, Items, Paragraph
from abreast.report.markdown import to_markdown

_COLUMNS = ("Date (UTC)", "Recipe", "Model", "Result", "Verdict", "Digest", "Reproduces", "Run")
_LINKS = {"recipe": layout.RECIPE, "receipt": layout.RECEIPT, "summary": layout.SUMMARY}
_DIGEST_SHOWN = 12
_INTRODUCTION = """\
# Benchmark results

Newest first. Runs with the same digest played the same recipe on the same data. To check one, clone
this repository and run `abreast verify` on its folder. `abreast publish` writes this page.
"""


class Headline(Struct, frozen=True):
    """The sentence that opens a report, for one model and arm."""

    model: str
    text: str


class Entry(Struct, frozen=True, kw_only=True):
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


def label_page(summary: Summary, folder_name: str) -> str:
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
