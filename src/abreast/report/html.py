"""Write a document as one HTML page that needs no network and runs no script."""

import html

from abreast.report.document import Document, Heading, Items, Paragraph, Table, printable

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif }
body { max-width: 64rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
div { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap }
th, td { padding: .2rem .7rem; border-bottom: 1px solid #8884; text-align: right }
.label { text-align: left }
.strong, .good, .bad { font-weight: bold }
.quiet { font-size: .85rem; opacity: .75 }
</style>"""


def to_html(document: Document) -> str:
    """Return the page."""
    title = next(block.text for block in document if isinstance(block, Heading))
    parts = [_HEAD, f"<title>{_escape(title)}</title>"]
    for block in document:
        match block:
            case Heading(text, level):
                parts.append(f"<h{level}>{_escape(text)}</h{level}>")
            case Paragraph(text, tone):
                parts.append(f'<p class="{tone}">{_escape(text)}</p>')
            case Items(items):
                parts += ["<ul>", *(_item(label, text) for label, text in items), "</ul>"]
            case Table():
                columns, rows, labels = block.flat()
                body = (_row(row, "td", labels) for row in rows)
                parts += ["<div><table>", _row(columns, "th", labels), *body, "</table></div>"]
    return "\n".join([*parts, "</html>\n"])


def _escape(text: str) -> str:
    return html.escape(printable(text))


def _item(label: str, text: str) -> str:
    return f"<li>{f'<b>{_escape(label)}:</b> ' if label else ''}{_escape(text)}</li>"


def _row(cells: list[str], tag: str, labels: int) -> str:
    openings = (f'{tag} class="label"' if index < labels else tag for index in range(len(cells)))
    tagged = (f"<{o}>{_escape(cell)}</{tag}>" for o, cell in zip(openings, cells, strict=True))
    return f"<tr>{''.join(tagged)}</tr>"
