import random
import re
from pathlib import Path
from xml.etree import ElementTree

import msgspec
import pytest
from support.graded import graded_run
from support.in_process import command
from support.made_up import arm, delay, fail, made_up_run, on, setting
from support.pages import HOSTILE, Page, crowded_run, routed_run, stream

import abreast
from abreast.report.answer import route_answers
from abreast.report.chart import Axis, Bar, Box, Chart, Dot, Interval, Row, Rows, Series
from abreast.report.document import Charts, blocks_of
from abreast.report.drawing import draw, fit
from abreast.report.run_report import run_report

STORED = sorted((Path(__file__).parents[1] / "stored_runs").glob("format-1*"))


def charts(summary, title):
    blocks = blocks_of(run_report(summary), on_page=True)
    every = (chart for block in blocks if isinstance(block, Charts) for chart in block.charts)
    return [chart for chart in every if chart.title == title]


def rows(summary, title):
    return {row.name: (row.words, row.shape) for row in charts(summary, title)[0].rows}


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crowded")
    return crowded_run(folder, models=1), (folder / "report.html").read_text()


@pytest.fixture(scope="module")
def buffered(tmp_path_factory):
    def change(record):
        delay(record, 10 * record.turn + 25 * (record.arm == "proxy"))
        stream(record, buffered=record.arm == "proxy")

    return made_up_run(tmp_path_factory.mktemp("buffered"), change, turns=5)


def test_the_sections_come_in_the_order_of_a_readers_questions(buffered):
    assert re.findall("<h2>(.*)</h2>", abreast.render(buffered, "html")) == [
        "Findings",
        "Overhead against direct",
        "Overhead per session",
        "Overhead by prompt size",
        "Latency",
        "Token arrivals",
        "Throughput and cache",
        "Cost",
        "What was measured",
        "Failed requests",
        "Notes",
        "Receipt",
    ]


def test_the_typical_reply_is_one_request_with_the_median_ttft(buffered):
    [reply] = buffered.illustrations.typical_replies
    assert reply.turn == 2
    assert reply.arrivals_ms == {"direct": [120 + 10 * n for n in range(21)], "proxy": [345] * 21}
    drawn = rows(buffered, "When a typical reply's tokens arrived")
    assert [words for words, _ in drawn.values()] == ["120 to 320 ms", "all at 345 ms"]


def test_charts_hold_the_summarys_figures(buffered):
    assert rows(buffered, "Time added to the first token")["proxy"][1] == Interval(225, 225, 225)
    assert rows(buffered, "Time to the first token")["direct"][1] == Box(
        100, 110, 120, 130, 140, None
    )
    assert rows(buffered, "Input read from the cache")["proxy"][0] == "67% seen, 67% expected"
    [frontier] = charts(buffered, "Throughput against interactivity")
    assert [[(dot.x, dot.y) for dot in each.dots] for each in frontier.series] == [[(100, 84)], []]
    assert frontier.caption.endswith("undefined: proxy.")


def test_a_shape_lies_where_its_axis_says():
    chart = Rows("t", Axis("ms"), [Row("a", "", Interval(20, -20, 60)), Row("b", "", Bar(40))])
    svg = ElementTree.fromstring(draw(chart).svg)
    ticks = {text.text: float(text.get("x")) for text in svg.iterfind(".//*[@class='tick middle']")}

    def across(kind):
        path = svg.find(f".//path[@class='{kind} look1']").get("d")
        return [float(x) for x in re.findall(r"-?\d+\.\d", path)[::2]]

    assert across("dot")[0] == ticks["20"]
    assert set(across("span")) == {ticks["-20"], ticks["60"]}
    assert set(across("bar")) == {ticks["0"], ticks["40"]}


def test_a_dot_and_its_whiskers_lie_where_both_axes_say():
    dots = [Dot(10, 0), Dot(100, 20, low=-20, high=60), Dot(1000, 40)]
    chart = Chart("t", Axis("x", may_be_log=True), Axis("y"), [Series("s", dots)])
    svg = ElementTree.fromstring(draw(chart).svg)
    across = {t.text: float(t.get("x")) for t in svg.iterfind(".//*[@class='tick middle']")}
    down = {t.text: float(t.get("y")) - 3.5 for t in svg.iterfind(".//*[@class='tick end']")}

    def path(kind):
        commands = svg.find(f".//path[@class='{kind} look1']").get("d")
        return [float(n) for n in re.findall(r"-?\d+\.\d", commands)]

    assert across["100"] == pytest.approx((across["10"] + across["1,000"]) / 2, abs=0.1)
    assert down["60"] < down["0"]
    assert path("trace")[::2] == [across["10"], across["100"], across["1,000"]]
    assert path("trace")[1::2] == [down["0"], down["20"], down["40"]]
    assert set(path("whiskers")[1::2]) == {down["-20"], down["60"]}


@pytest.mark.parametrize(
    ("axis", "values", "ticks"),
    [
        (Axis(""), [3, 57, None], "0 20 40 60"),
        (Axis(""), [0], "0 1"),
        (Axis(""), [-0.03, -0.01], "-0.03 -0.02 -0.01 0"),
        (Axis("", unit="dollars"), [0.33], "$0 $0.10 $0.20 $0.30 $0.40"),
        (Axis("", unit="share", most=1), [0.1], "0% 20% 40% 60% 80% 100%"),
        (Axis("", may_be_log=True), [12, 9000], "10 100 1,000 10,000"),
        (Axis("", may_be_log=True), [0, 9000], "0 2,000 4,000 6,000 8,000 10,000"),
    ],
)
def test_axes_have_round_numbers_that_hold_every_value(axis, values, ticks):
    assert " ".join(fit(axis, values).ticks.values()) == ticks


def test_no_size_of_figure_breaks_a_drawing():
    chance = random.Random(1)
    for _ in range(25):
        size = 10.0 ** chance.randint(-15, 40)
        values = [size * chance.choice([0, 1, 1 + 1e-15, chance.uniform(-1, 1)]) for _ in range(3)]
        y = Axis("", from_zero=chance.random() < 0.5)
        x = chance.choice([y, Axis("", names=("a", "b", "c"))])
        dots = [Dot(n if x.names else value, value) for n, value in enumerate(values)]
        bars = [Row("r", "", Bar(value)) for value in values]
        for drawn in (
            draw(Chart("", x, y, [Series("s", dots)])),
            draw(Rows("", Axis(""), bars)),
        ):
            assert len(re.findall('class="(dot|bar) ', drawn.svg)) == 3
            assert not re.search("nan|inf", drawn.svg)


def test_what_is_unknown_gets_words_and_no_shape(tmp_path):
    summary = made_up_run(
        tmp_path, on("proxy", setting(cached_tokens=None)), models=[{"name": "m"}]
    )
    assert rows(summary, "Input read from the cache")["proxy"] == ("unknown, 60% expected", None)
    assert charts(summary, "Cost of a million tokens") == []


def test_a_run_in_which_everything_failed_opens_with_its_failures(tmp_path):
    made_up_run(tmp_path, fail)
    page = (tmp_path / "report.html").read_text()
    assert "No request succeeded, so this run measures nothing." in page
    assert set(re.findall("<figure>\n<h3>(.*)</h3>", page)) == {"Requests that failed"}
    assert page.index("32 of 32") < page.index("</header>")


def test_a_faithful_gateway_that_reached_fewer_turns_is_drawn_like_its_baseline(tmp_path):
    def change(record):
        delay(record, 100 * record.turn)
        return [] if record.arm == "proxy" and record.turn > 1 else None

    summary = made_up_run(tmp_path, change, turns=8, load={"rounds": 4, "duration_s": 4})
    direct, proxy = summary.points
    assert proxy.usd_per_million_tokens > 1.5 * direct.usd_per_million_tokens
    for title in (
        "Cost of a million tokens",
        "Input read from the cache",
        "Time to the first token",
    ):
        assert rows(summary, title)["proxy"] == rows(summary, title)["direct"], title
    [frontier] = charts(summary, "Throughput against interactivity")
    assert frontier.series[0].dots == frontier.series[1].dots != []
    costs = abreast.render(summary).partition("## Cost")[2]
    [theirs, ours] = re.findall(r"\| m \| \w+ \| 1 \| (\S.*? \| .*?) \|", costs)[:2]
    assert theirs == ours and "$1.52" in ours  # $0.00462 for the 3,042 tokens of two turns


def test_an_arm_whose_usage_cannot_be_believed_has_no_place_among_the_costs(tmp_path):
    summary = made_up_run(tmp_path, on("proxy", setting(input_tokens=7, cached_tokens=0)))
    assert rows(summary, "Cost of a million tokens")["proxy"] == ("unknown", None)
    assert "| m | proxy | 1 | - | - | - |" in abreast.render(summary).partition("## Cost")[2]


def test_an_arm_that_fails_the_dear_tasks_does_not_look_cheaper(tmp_path):
    def alike(task, _):
        return "big" if task % 2 else "small", 1.0

    arms = {"all": alike, "some": lambda task, _: ("big", None) if task % 2 else alike(task, 0)}
    summary = graded_run(tmp_path, arms, tasks=8, workload={"max_missing": 0.5})
    assert [bar.value for _, bar in rows(summary, "Cost of a correct answer").values()] == [1, 1]
    assert "It costs the same, not counting any classifier." in route_answers(summary)[0].text


def test_a_large_run_says_which_models_and_routes_have_no_chart(tmp_path):
    settings = {"arms": [*map(arm, "abcd")], "models": [{"name": f"m{n}"} for n in range(7)]}
    summary = made_up_run(tmp_path, load={"rounds": 2, "sessions": 1}, sessions=1, **settings)
    [routes] = charts(summary, "Time added to the first token")
    assert len(routes.rows) == 16
    assert routes.caption.endswith("These are the first 16 of 21 routes.")
    assert len(charts(summary, "Input read from the cache")) == 6
    assert "The first 6 of 7 models have charts." in (tmp_path / "report.html").read_text()


def test_an_unfinished_run_first_says_that_it_is_no_result(tmp_path):
    made_up_run(tmp_path, on("proxy", lambda record: delay(record, 25)), unfinished=[3])
    page = (tmp_path / "report.html").read_text()
    assert page.index("This run is invalid, so its figures are no result.") < page.index(
        "proxy adds"
    )


def test_saturated_rungs_are_hollow_and_lost_pairs_stand_beside_the_headline(crowded):
    summary, markup = crowded
    [by_load] = charts(summary, "Time added to the first token, by load")
    assert [dot.hollow for dot in by_load.series[0].dots] == [False, False, True, True]
    assert "litellm: Latency leaves out the pairs that failed" in markup.partition("</header>")[0]


def test_a_router_is_drawn_against_the_line_between_its_models(tmp_path):
    summary = routed_run(tmp_path)
    [chart] = charts(summary, "Quality against cost")
    drawn = {s.name: [(round(d.x, 3), round(d.y, 3)) for d in s.dots] for s in chart.series}
    assert drawn["random mix"] == [(1, 0.667), (10, 0.9)]
    assert drawn["routed"] == [(4.1, 0.967)]  # of which the classifier costs 0.1
    said = route_answers(summary)[0].text
    assert said.startswith("Cannot tell routed from strong in reward: on 30 tasks it loses at most")
    assert "It saves 59% ($5.90 on 1,000 tasks), classifier included" in said


def test_an_arm_that_got_nothing_right_is_drawn_at_its_cost(tmp_path):
    arms = {"right": lambda *_: ("big", 1.0), "wrong": lambda *_: ("small", 0.0)}
    [chart] = charts(graded_run(tmp_path, arms, tasks=4), "Quality against cost")
    assert [(s.dots[0].x, s.dots[0].y) for s in chart.series] == [(10, 1), (1, 0)]


def test_hostile_names_and_errors_add_no_tag_or_attribute_even_inside_charts(crowded):
    _, markup = crowded
    page = Page(markup)
    assert not {"script", "img"} & {*page.tags}
    assert not {"src", "style"} & page.attributes
    assert f"{HOSTILE}xxx" in page.text
    for svg in re.findall("<svg.*?</svg>", markup):
        assert {node.tag for node in ElementTree.fromstring(svg).iter()} <= {
            "svg",
            "g",
            "path",
            "text",
        }
    described = ElementTree.fromstring(re.search('<svg[^>]*role="img".*?</svg>', markup)[0])
    assert f"{HOSTILE}: +54" in described.get("aria-label")


def test_a_summary_that_was_read_back_gives_the_same_bytes(crowded):
    summary, markup = crowded
    read_back = msgspec.json.decode(abreast.render(summary, "json"), type=abreast.Summary)
    assert abreast.render(read_back, "html") == markup


@pytest.mark.parametrize("name", ["format-1", "format-1-provider"])
def test_a_run_from_before_arrival_times_renders_without_them(name):
    [folder] = (folder for folder in STORED if folder.name == name)
    text = Page(abreast.render(abreast.summarise(folder), "html")).text
    assert "This run kept no reply's arrival times." in text
    assert "Time added to the first token" in text


def test_a_diff_prints_as_a_page_and_as_markdown_with_the_same_exit_status(tmp_path):
    made_up_run(tmp_path / "a")
    made_up_run(tmp_path / "b", on("proxy", lambda record: delay(record, 40)))
    page, markdown = (
        command("diff", "a", "b", "--format", format, cwd=tmp_path)
        for format in ("html", "markdown")
    )
    assert (page.returncode, markdown.returncode) == (1, 1)
    assert "✗ worse 1. ttft_ms.delta went from 0 to 40 on proxy" in Page(page.stdout).text
    assert "| m | proxy | ttft_ms.delta | 1 | 0 | 40 | 40 \\[40, 40\\] | worse |" in markdown.stdout
    with pytest.raises(abreast.InputError, match="a diff has no junit form"):
        abreast.render(abreast.diff(tmp_path / "a", tmp_path / "b"), "junit")
