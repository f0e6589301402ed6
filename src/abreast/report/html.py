"""Write a document as one HTML page that needs no network and runs no script."""

import base64
import functools
import hashlib
import html
import re
from importlib import metadata, resources

import jinja2
from markupsafe import Markup

from abreast.report.chart import Chart, Charts, Rows
from abreast.report.document import (
    Code,
    Details,
    Document,
    Heading,
    Items,
    Mark,
    Paragraph,
    Table,
    blocks_of,
    printable,
)
from abreast.report.page.canvas import Drawing, colour, shape
from abreast.report.page.lines import draw_lines
from abreast.report.page.rows import draw_rows

_BREAKS = re.compile(r"(?<=[a-z]\.)(?=[a-z])")  # where a narrow table may break a dotted name
_GENERATOR = re.compile(r'<meta name="generator"[^<>]*>')
_LIBRARIES = ("pygal", "jinja2", "markupsafe", "rich")  # all that can change a byte of a page
_LOOKS = re.compile(r'<(svg|style)\b.*?(</\1>|$)|<p class="legend">.*?(</p>|$)|<[^<>]*>', re.DOTALL)


def to_html(document: Document) -> str:
    """Return the page. What comes before the first section is its first screen."""
    blocks = list(blocks_of(document, on_page=True))
    parts: list[Document] = [[]]
    for block in blocks:
        if isinstance(block, Heading) and block.level == 2:
            parts.append([])
        parts[-1].append(block)
    title = next(block.text for block in blocks if isinstance(block, Heading))
    return _template().render(title=title, opening=parts[0], sections=parts[1:]).lstrip()


def same_page(stored: str, fresh: str) -> bool:
    """Tell whether a stored page is the one that was just rendered.

    Other libraries or another style sheet may draw it otherwise. Then only its words are compared.
    """
    if _GENERATOR.findall(stored) == _GENERATOR.findall(fresh):
        return stored == fresh
    stored_words, fresh_words = (html.unescape(_LOOKS.sub(" ", page)) for page in (stored, fresh))
    return stored_words.split() == fresh_words.split()


@functools.cache
def _template() -> jinja2.Template:
    folder = resources.files("abreast.report.page")
    source, style = (folder.joinpath(name).read_text("utf-8") for name in ("page.html", "page.css"))
    environment = jinja2.Environment(
        autoescape=True,
        finalize=_finalize,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.tests["instance"] = isinstance
    kinds = (Charts, Code, Details, Heading, Items, Mark, Paragraph, Table)
    layout = hashlib.sha256((source + style).encode()).hexdigest()[:12]
    libraries = ", ".join(f"{name} {metadata.version(name)}" for name in _LIBRARIES)
    names = {kind.__name__: kind for kind in kinds} | {
        "blocks_of": blocks_of,
        "parts_of": _BREAKS.split,
        "draw": _draw,
        "colour": colour,
        "shape": shape,
        "style": Markup(style),
        "style_digest": base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
        "generator": f"abreast {layout}, {libraries}",
    }
    return environment.from_string(source, names)


def _finalize(value: object) -> object:
    """Escaping leaves control characters alone, and those that reorder text."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _draw(chart: Chart | Rows) -> Drawing:
    drawn = draw_rows(chart) if isinstance(chart, Rows) else draw_lines(chart)
    return drawn._replace(svg=Markup(drawn.svg))  # ElementTree has escaped its text
