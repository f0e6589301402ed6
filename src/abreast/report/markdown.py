"""Write a document as GitHub-flavoured Markdown."""

import html
import re

from abreast.report import document as doc
from abreast.report.document import Document, blocks_of, printable

# An underscore inside a word is no markup, and stays readable in the raw text.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$@#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_LIST_MARKER = re.compile(r"^\s*(\d*)([-+.)=])")


def to_markdown(document: Document) -> str:
    """Return the document. Nothing in its text can become a link, a tag or a table cell."""
    parts = []
    for block in blocks_of(document, on_page=False):
        match block:
            case doc.Heading(text, level):
                parts.append(f"{'#' * level} {_escape(text)}")
            case doc.Paragraph(text, tone):
                words = _line(text)
                parts.append(words if tone in ("plain", "quiet") else f"**{words}**")
            case doc.Items(items):
                lines = (f"**{_escape(k)}:** {_escape(v)}" if k else _line(v) for k, v in items)
                parts.append("\n".join(f"- {line}" for line in lines))
            case doc.Table():
                parts.append(_table(block))
            case doc.Code(text, caption):
                fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
                parts += filter(None, [_line(caption), "\n".join([fence, *block.lines(), fence])])
            case doc.Details(title, inside, mark, is_open):
                words = html.escape(printable(f"{mark}: {title}" if mark else title))
                parts.append(f"<details{' open' * is_open}><summary>{words}</summary>")
                parts += [to_markdown(inside).strip(), "</details>"]
    return "\n\n".join(parts) + "\n"


def _escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))


def _line(text: str) -> str:
    return _LIST_MARKER.sub(r"\1\\\2", _escape(text).strip())


def _table(table: doc.Table) -> str:
    columns, rows, labels = table.flat()
    rule = ["---" if index < labels else "--:" for index in range(len(columns))]
    lines = [map(_escape, columns), rule, *(map(_escape, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
