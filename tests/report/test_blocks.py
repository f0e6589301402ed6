import io

from markdown_it import MarkdownIt
from support.pages import HOSTILE, Page

from abreast.report.document import Code, Details, Heading, Mark, OnPage, Paragraph, Table
from abreast.report.html import to_html
from abreast.report.markdown import to_markdown
from abreast.report.terminal import print_document

CURL = f"curl -d '{'x' * 150}'\n```\n</details></pre>{HOSTILE}"


def document(text):
    table = Table(["check", "chat"], labels=2)
    table.add("", text, Mark("not tested"))
    evidence = [Code(text, caption=text)]
    return [
        Heading("title", level=1),
        table,
        Details(text, evidence, Mark("fail"), open=True),
        Details("folded", [Paragraph("rarely read")]),
        OnPage([Paragraph("on the page")], otherwise=[Paragraph("elsewhere")]),
    ]


def in_terminal(blocks):
    print_document(blocks, output := io.StringIO())
    return output.getvalue()


def test_code_keeps_its_lines_and_cannot_leave_its_block():
    def from_markdown(blocks):
        return MarkdownIt("commonmark").enable("table").render(to_markdown(blocks))

    for write in (to_html, from_markdown):
        page = Page(write(document(f"{CURL}\x1b[2J")))
        assert page.tags == Page(write(document("tame"))).tags
        assert f"{CURL}\\x1b[2J" in page.text
    lines = in_terminal([Code(f"{CURL}\x1b[2J")]).splitlines()
    assert [line.strip() for line in lines] == f"{CURL}\\x1b[2J".splitlines()


def test_outcomes_need_no_colour_and_each_format_shows_what_it_can():
    blocks = document("tame")
    phrases = ("? not tested", "✗ fail", "rarely read", "on the page", "elsewhere")
    written = Page(to_html(blocks)).text, to_markdown(blocks), in_terminal(blocks)
    assert [[phrase in text for phrase in phrases] for text in written] == [
        [True, True, True, True, False],
        [True, True, True, False, True],
        [True, True, False, False, True],
    ]
