import pytest
from support.browser import find_chromium, running_chromium
from support.faulty_gateway import Fault, running_gateway
from support.league import crowded_league
from support.made_up import delay, fail, made_up_run, on
from support.needs import unavailable
from support.pages import HOSTILE, crowded_run, lossy_run, routed_run
from support.searches import tapped_search

import abreast

pytestmark = pytest.mark.browser

KINDS = ("replay", "routing", "lossy", "check", "diff", "failed", "league", "capacity")
PHONE = {"width": 360, "height": 740}

CHART_TEXT = """() => [...document.querySelectorAll("figure > svg")].map(svg => {
    const scale = svg.getScreenCTM().a, card = svg.parentElement.getBoundingClientRect();
    return [...svg.querySelectorAll("text")].map(text => {
        const box = text.getBoundingClientRect();
        return {
            words: text.textContent,
            pixels: parseFloat(getComputedStyle(text).fontSize) * scale,
            inside: box.left >= card.left && box.right <= card.right,
            left: box.left, right: box.right, top: box.top + 2, bottom: box.bottom - 2,
        };
    });
})"""
COLOURS = """() => {
    const style = element => getComputedStyle(element), card = document.querySelector("figure");
    const inks = [...card.ownerDocument.querySelectorAll("figure text")].map(t => style(t).fill);
    inks.push(...[...document.querySelectorAll("p, .mark, th")].map(each => style(each).color));
    return [style(card).backgroundColor, [...new Set(inks)]];
}"""


@pytest.fixture(scope="module")
def browser(reports):  # which come first, since Playwright's event loop excludes abreast's
    if not find_chromium():
        unavailable("chromium is not on PATH")
    with running_chromium() as running:
        yield running


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    crowded_run(folder / "replay", models=1)
    routed_run(folder / "routing")
    lossy_run(folder / "lossy")
    crowded_league(folder / "league")
    tapped_search(folder / "capacity")
    made_up_run(folder / "failed", lambda record: fail(record, f"http_500: {HOSTILE}"))
    with running_gateway() as gateway:
        only = ["reply.text.*", "request.seed", "latency.1kb", "latency.16kb"]
        gateway.check(Fault(reply=("Scripted", "<script>")), only=only, out=folder / "check")
    made_up_run(folder / "before")
    made_up_run(folder / "after", on("proxy", lambda record: delay(record, 40 + record.round)))
    (folder / "diff").mkdir()
    page = abreast.render(abreast.diff(folder / "before", folder / "after"), "html")
    (folder / "diff/report.html").write_text(page)
    return {kind: (folder / kind / "report.html").as_uri() for kind in KINDS}


@pytest.fixture(scope="module", params=KINDS)
def opened(request, browser, reports):
    page, seen = browser.new_page(viewport=PHONE), {"requests": [], "complaints": []}
    page.on("request", lambda sent: seen["requests"].append(sent.url))
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda complaint: seen["complaints"].append(str(complaint)))
    page.goto(reports[request.param])
    yield page, seen
    page.close()


@pytest.fixture
def page(opened):
    page, _ = opened
    page.set_viewport_size(PHONE)
    page.emulate_media(media="screen", color_scheme="light")
    return page


def test_a_report_asks_for_nothing_but_itself_and_logs_nothing(opened):
    page, seen = opened
    assert seen == {"requests": [page.url], "complaints": []}
    assert page.locator("script, img, iframe, object, [style]").count() == 0


def test_a_phone_shows_the_answer_at_once_and_never_scrolls_sideways(page):
    answer = page.locator("h1 + .strong, h1 + ul > li").first.bounding_box()
    assert answer["y"] + answer["height"] < PHONE["height"] / 2
    unfold = "open => document.querySelectorAll('details').forEach(each => each.open = open)"
    page.evaluate(unfold, True)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


@pytest.mark.parametrize("width", [360, 900, 1280])
def test_the_text_of_charts_is_large_enough_whole_and_apart(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    charts = page.evaluate(CHART_TEXT)
    assert charts
    for texts in charts:
        assert [text["words"] for text in texts if text["pixels"] < 10 or not text["inside"]] == []
        overlapping = [
            (a["words"], b["words"])
            for index, a in enumerate(texts)
            for b in texts[:index]
            if min(a["right"], b["right"]) > max(a["left"], b["left"])
            and min(a["bottom"], b["bottom"]) > max(a["top"], b["top"])
        ]
        assert overlapping == []


@pytest.mark.parametrize(("width", "height"), [(360, 740), (1280, 800)])
def test_a_league_opens_with_its_ranks_and_a_chart(browser, reports, width, height):
    with browser.new_page(viewport={"width": width, "height": height}) as page:
        page.goto(reports["league"])
        rows = page.locator("header table").first.locator("tbody tr")
        assert rows.locator("td:nth-child(2)").all_inner_texts()[:4] == ["1", "1", "3", "4"]
        # The name, the rank and the figure that it rests on need no scrolling.
        for cell in rows.nth(3).locator("th, td").all()[:3]:
            box = cell.bounding_box()
            assert box["x"] + box["width"] <= width
            assert box["y"] + box["height"] <= height
        assert page.locator("header figure").count() == 2


def test_a_search_opens_with_its_numbers_and_marks_them_on_the_bound(browser, reports):
    with browser.new_page(viewport={"width": 1280, "height": 800}) as page:
        page.goto(reports["capacity"])
        rows = page.locator("header table").first.locator("tbody tr")
        assert rows.locator("td:nth-child(2)").all_inner_texts() == ["16", "6 (4 to 6)"]
        chart = page.locator("header figure").first
        assert chart.locator("text.name").all_text_contents() == ["16", "6"]
        bound = chart.locator("path.rule").bounding_box()["y"]
        held, failed = (
            chart.locator(f"path.dot{kind}").all() for kind in (":not(.hollow)", ".hollow")
        )
        assert (len(held), len(failed)) == (9, 7)
        assert min(dot.bounding_box()["y"] for dot in held) > bound
        assert max(dot.bounding_box()["y"] for dot in failed) < bound


@pytest.mark.parametrize("width", [360, 1280])
def test_the_tasks_that_differ_are_filtered_offline_and_without_scripts(browser, reports, width):
    size = {"width": width, "height": 740}
    with browser.new_page(viewport=size, offline=True, java_script_enabled=False) as page:
        page.goto(reports["lossy"])
        shown = page.locator("article:visible")
        counts = [shown.count()]
        for menu, choice in [
            ("Outcome", "routed was cut"),
            ("Subject", "even"),
            ("Outcome", "cheap lost"),
            ("Answered by", "routed: small"),
        ]:
            page.get_by_role("combobox", name=menu).select_option(choice)
            counts.append(shown.count())
        assert counts == [31, 1, 0, 30, 10]
        for menu in page.locator("select").all():
            box = menu.bounding_box()
            assert box["x"] + box["width"] <= width
        assert shown.first.locator("> pre").inner_text() == f"Question 0? {HOSTILE}"
        shown.first.locator("summary").click()
        replies = shown.first.locator("details pre").all_inner_texts()
        assert replies == [f"=SUM(1);@{model}\n{HOSTILE}" for model in ("big", "small", "small")]


def luminance(colour):
    channels = (int(part) / 255 for part in colour.removeprefix("rgb(").rstrip(")").split(","))
    linear = (c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels)
    return sum(weight * c for weight, c in zip((0.2126, 0.7152, 0.0722), linear, strict=True))


@pytest.mark.parametrize(
    ("media", "scheme", "is_dark"),
    [("screen", "light", False), ("screen", "dark", True), ("print", "dark", False)],
)
def test_all_text_has_the_contrast_that_wcag_asks_for(page, media, scheme, is_dark):
    page.emulate_media(media=media, color_scheme=scheme)
    paper, inks = page.evaluate(COLOURS)
    assert (luminance(paper) < 0.1) == is_dark
    assert inks
    for ink in inks:
        darker, lighter = sorted(map(luminance, (paper, ink)))
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5, ink


def test_paper_holds_what_is_folded_and_every_column(page):
    page.set_viewport_size({"width": 688, "height": 1000})  # A4 inside the margins
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = false)")
    page.emulate_media(media="print")
    # Only evidence inside a second fold stays there, since a check has hundreds of pages of it.
    wanted = "td, li, summary, section > details > pre"
    hidden = f"[...document.querySelectorAll('{wanted}')].filter(e => !e.checkVisibility()).length"
    assert page.evaluate(hidden) == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 688
