"""What `verify` says of a summary and reports that another build or method may have written."""

import fnmatch
import json
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace
from support.command import abreast as command
from support.lifecycle import reseal
from support.made_up import delay, made_up_run, on

import abreast
from abreast.analysis import findings, method, summarise
from abreast.analysis.method import METHOD, METHODS, Method, summary_fields
from abreast.analysis.summary import Finding
from abreast.api import verifying
from abreast.runner.run import conclude

REPORTS = ["report.md", "report.html", "junit.xml"]
BUILDS = pytest.mark.parametrize("build", ["this", "another"])


def slow_without_usage(record):
    delay(record, 20)
    record.output_tokens = None


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("methods") / "run"
    summary = made_up_run(folder, on("proxy", slow_without_usage))
    assert [finding.code for finding in summary.findings] == ["usage_missing"]
    return folder


@pytest.fixture
def run(original, tmp_path):
    return Path(shutil.copytree(original, tmp_path / "run"))


def edit(folder, name, change):
    content = json.loads((folder / name).read_text())
    change(content)
    (folder / name).write_text(json.dumps(content))
    reseal(folder)


def verify(folder, build):
    if build == "another":
        edit(folder, "receipt.json", lambda it: it["versions"].update(source_sha256="0" * 64))
    found = abreast.verify(folder)
    assert found.intact == (not found.problems) == (found.standing != "not intact")
    return found


@pytest.fixture
def later(monkeypatch):
    """Return a function that makes this abreast a later one, with one more method."""

    def release(**entry):
        monkeypatch.setattr(method, "METHODS", [*METHODS, Method("a better estimator", **entry)])
        for module in (summarise, verifying):
            monkeypatch.setattr(module, "METHOD", METHOD + 1)

    return release


def set_delta(summary):
    summary["comparisons"][0]["ttft_ms"]["delta"] = 2.5


@BUILDS
def test_no_difference_is_confirmed(run, build):
    found = verify(run, build)
    assert (found.standing, found.superseded, found.unconfirmed) == ("confirmed", [], [])
    assert json.loads((run / "summary.json").read_text())["method"] == METHOD


@BUILDS
@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (dict.clear, "summary.points is missing, but the records give 2 entries"),
        (lambda s: s.pop("comparisons"), "summary.comparisons is missing, but the records give 1"),
        (lambda s: s.pop("notes"), "summary.notes is missing"),
        (lambda s: s["comparisons"].clear(), "summary.comparisons is 0 entries, but"),
        (lambda s: s["points"][0]["ttft_ms"].pop("p50"), "points[0].ttft_ms.p50 is missing"),
        (lambda s: s["points"][0]["served_models"].clear(), "served_models.m is missing"),
        (lambda s: s["findings"].clear(), "summary.findings[usage_missing] is 0 entries"),
        (lambda s: s["findings"].append({"code": "x"}), "summary.findings[x] is 1 entry"),
        (lambda s: s.update(award="fastest"), "summary.award is fastest"),
        (lambda s: s.update(publishable=0), "summary.publishable is 0"),
        (lambda s: s.update(method=-1), "summary.json: cannot be read"),
        (set_delta, "comparisons[0].ttft_ms.delta is 2.5, but the records give 20.0"),
    ],
)
def test_a_summary_that_lacks_or_invents_anything_is_not_intact(run, build, change, problem):
    edit(run, "summary.json", change)
    found = verify(run, build)
    assert problem in "\n".join(found.problems)
    assert not found.publishable


def test_a_figure_that_a_later_method_changed_is_superseded(run, later):
    later(changed="comparisons.ttft_ms verdict")
    edit(run, "summary.json", lambda summary: (set_delta(summary), summary.update(verdict="fail")))
    found = verify(run, "another")
    assert (found.standing, found.verdict) == ("superseded", "pass")
    reason = f"method {METHOD + 1}: a better estimator"
    assert [(d.place, d.stored, d.recomputed, d.reason) for d in found.superseded] == [
        ("summary.verdict", "fail", "pass", reason),
        ("summary.comparisons[0].ttft_ms.delta", 2.5, 20, reason),
    ]


@pytest.mark.parametrize(
    ("entry", "change", "standing"),
    [
        ({"changed": "comparisons.tpot_ms"}, set_delta, "not intact"),
        ({"changed": "comparisons.ttft"}, set_delta, "not intact"),
        ({"changed": "comparisons.*.delta"}, set_delta, "superseded"),
        ({"changed": "comparisons", "given": "usage_missing"}, set_delta, "superseded"),
        ({"changed": "comparisons", "given": "refused"}, set_delta, "not intact"),
        ({"added": "comparisons.ttft_ms"}, set_delta, "not intact"),
        ({"changed": "comparisons"}, lambda s: s.pop("comparisons"), "not intact"),
        ({"changed": "comparisons"}, lambda s: s["comparisons"][0].pop("pairs"), "not intact"),
        ({"added": "comparisons.pairs"}, lambda s: s["comparisons"][0].pop("pairs"), "superseded"),
        ({"changed": "findings.usage_missing"}, lambda s: s["findings"].clear(), "superseded"),
        ({"changed": "findings.buffering"}, lambda s: s["findings"].clear(), "not intact"),
        (
            {"changed": "comparisons.ttft_ms"},
            lambda s: (set_delta(s), s.update(method=METHOD + 1)),
            "not intact",
        ),
    ],
)
def test_a_method_explains_only_what_it_names_and_only_to_earlier_ones(
    run, later, entry, change, standing
):
    later(**entry)
    edit(run, "summary.json", change)
    assert verify(run, "another").standing == standing


def test_a_lowered_method_earns_at_best_superseded(run):
    edit(run, "summary.json", lambda summary: summary.pop("method"))
    assert verify(run, "this").problems == [
        f"summary.method is 0, but the build that wrote it has {METHOD}"
    ]
    edit(run, "summary.json", lambda summary: summary.pop("illustrations"))
    found = verify(run, "another")
    assert found.standing == "superseded"
    assert [each.place for each in found.superseded] == ["summary.illustrations"]
    done = command("verify", run)
    assert done.returncode == 0
    assert "Superseded (method 1: early summaries lack" in done.stdout
    assert "- New since: illustrations" in done.stdout
    edit(run, "summary.json", set_delta)
    assert verify(run, "another").standing == "not intact"


def test_a_raised_method_explains_nothing(run):
    edit(run, "summary.json", lambda summary: (set_delta(summary), summary.update(method=99)))
    assert verify(run, "another").problems == [
        "summary.comparisons[0].ttft_ms.delta is 2.5, but the records give 20.0",
        f"the summary has method 99, and this abreast {METHOD}: upgrade it",
    ]


def reword(run, name):
    if name == "summary.json":
        edit(run, name, lambda summary: summary["findings"][0].update(message="All is well."))
    else:
        (run / name).write_text("The proxy adds nothing.")
        reseal(run)


@pytest.mark.parametrize("name", ["summary.json", *REPORTS])
def test_other_words_are_not_intact_in_this_build_and_unconfirmed_in_another(run, name):
    reword(run, name)
    [problem] = verify(run, "this").problems
    assert problem.startswith(name if name in REPORTS else "summary.findings[usage_missing][0].me")
    found = verify(run, "another")
    assert (found.standing, found.unconfirmed) == ("unconfirmed", [name])


def test_the_command_names_what_is_unconfirmed_and_prints_the_true_headline(run):
    reword(run, "report.md")
    assert command("verify", run).returncode == 3
    (run / "README.md").write_text("The proxy adds nothing.")
    verify(run, "another")
    done = command("verify", run)
    said = " ".join(done.stdout.split())
    assert done.returncode == 0
    assert "does not write them so: report.md, README.md." in said
    assert "m: proxy adds 20.0 ms to the first token" in said


def test_this_build_cannot_lose_a_report(run):
    (run / "report.html").unlink()
    reseal(run)
    assert verify(run, "this").problems == ["report.html is not the report that the records give"]


def test_other_libraries_make_another_build(run):
    reword(run, "report.html")
    edit(run, "receipt.json", lambda it: it["versions"]["libraries"].update(jinja2="2.0"))
    assert verify(run, "this").unconfirmed == ["report.html"]


def test_a_new_finding_needs_no_new_method(tmp_path, monkeypatch):
    canonical = {
        "class": "canonical",
        "workload": {"sha256": "5" * 64},
        "load": {"rounds": 8, "duration_s": 900},
        "gates": [{"metric": "requests", "min": 1}],
    }
    assert made_up_run(tmp_path / "run", **canonical).publishable
    new = Finding(code="new", model="m", arm="proxy", concurrency=1, message="", next_step="")
    row = findings.Row(lambda rung: [new, replace(new, arm="direct")], bars_publishing="it is odd")
    monkeypatch.setattr(findings, "FINDERS", [row, *findings.FINDERS])
    assert verify(tmp_path / "run", "this").standing == "not intact"
    found = verify(tmp_path / "run", "another")
    assert (found.standing, found.publishable) == ("superseded", False)
    assert [d.place for d in found.superseded] == ["summary.publishable", "summary.findings[new]"]


def test_the_methods_name_only_fields_that_exist_and_only_sentences_are_wording():
    named = {name for entry in METHODS for name in f"{entry.added} {entry.changed}".split()}
    codes = {f"findings.{code}" for code in method.known_findings(METHOD)}
    assert [name for name in named - codes if not fnmatch.filter(summary_fields(), name)] == []
    assert {name for name, is_wording in summary_fields().items() if is_wording} == {
        *("capacity.failed_gates.message", "capacity.why"),
        *("notes", "not_publishable_because"),
        *("findings.gist", "findings.message", "findings.next_step", "gates.message"),
    }


def conclude_again(folder):
    """Forge as a vendor would: let abreast itself draw the conclusions from the edited files."""
    reseal(folder)
    conclude(folder)
    return abreast.verify(folder)


def test_a_price_that_is_not_the_recipes_is_not_intact(run, tmp_path):
    cheaper = json.loads((run / "receipt.json").read_text())["prices"][1]
    cheaper["price"]["input"] = 0.001
    by_journal = Path(shutil.copytree(run, tmp_path / "journal"))
    edit(run, "receipt.json", lambda it: it["prices"].__setitem__(1, cheaper))
    with (by_journal / "journal.jsonl").open("a") as journal:
        print(
            json.dumps({"event": "quoted", "quote": cheaper | {"source": "a list"}}), file=journal
        )
    for folder in (run, by_journal):
        assert conclude_again(folder).problems == [
            "the price of `m` on `proxy` is not the recipe's"
        ]


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda it: it.update(format=1, recipe=it["recipe"] | {"seed": 1}), "`seed` is not as in"),
        (lambda it: it.update(stamp=None), "stamp is not that of a smoke run"),
        (lambda it: it.update({"class": "canonical"}), "receipt.json: a smoke recipe cannot"),
    ],
)
def test_a_receipt_is_held_to_its_recipe(run, change, problem):
    edit(run, "receipt.json", change)
    assert problem in " ".join(abreast.verify(run).problems)


@BUILDS
def test_a_field_that_stands_twice_is_not_intact(run, build):
    text = (run / "summary.json").read_text()
    (run / "summary.json").write_text('{"verdict": "fail",' + text.removeprefix("{"))
    reseal(run)
    assert verify(run, build).problems == ["summary.json has `verdict` twice"]


def test_what_was_not_checked_is_not_confirmed(run):
    (run / "report.md").unlink()
    (run / "discarded").mkdir()
    (run / "discarded/attempt-1.jsonl.md").write_text("# It adds nothing")
    edit(run, "summary.json", lambda it: it.update(method=METHOD + 1))
    found = verify(run, "another")
    assert {"report.md", "discarded/attempt-1.jsonl.md", "summary.json"} <= set(found.unconfirmed)
