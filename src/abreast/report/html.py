"""Write a document as one HTML page that needs no network and runs no script."""

import base64
import functools
import hashlib
import re
from importlib import resources

import jinja2
from markupsafe import Markup

from abreast.report import drawing
from abreast.report.document import Document, Filtered, Heading, blocks_of, printable

_BREAKS = re.compile(r"(?<=[a-z]\.)(?=[a-z])")  # where a narrow table may break a dotted name


def to_html(document: Document) -> str:
    """Return the page. What comes before the first section is its first screen."""
    blocks = list(blocks_of(document, on_page=True))
    parts: list[Document] = [[]]
    for block in blocks:
        if isinstance(block, Heading) and block.level == 2:
            parts.append([])
        parts[-1].append(block)
    title = next(block.text for block in blocks if isinstance(block, Heading))
    style = _source("page.css") + _filter_rules(blocks)
    return (
        _template()
        .render(
            title=title,
            opening=parts[0],
            sections=parts[1:],
            style=Markup(style),
            style_digest=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
        )
        .lstrip()
    )


def _filter_rules(blocks: Document) -> str:
    """Return a rule for each choice of a filter, which hides the entries that lack its tag."""
    lists = (block.menus().values() for block in blocks if isinstance(block, Filtered))
    choices = max((sum(map(len, menus)) for menus in lists), default=0)
    rule = ".filters:has(.t{0}:checked) + * > :not(.t{0}) {{ display: none }}\n"
    return "".join(map(rule.format, range(choices)))


def _source(name: str) -> str:
    return resources.files("abreast.report").joinpath(name).read_text("utf-8")


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True,
        finalize=_finalize,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.tests["a"] = lambda value, name: type(value).__name__ == name
    environment.globals.update(blocks_of=blocks_of, parts_of=_BREAKS.split, drawing=drawing)
    return environment.from_string(_source("page.html"))


def _finalize(value: object) -> object:
    """Escaping leaves control characters alone, and those that reorder text."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
