"""From Switchyard's pages and log to counts."""

import json

import pytest

from abreast.integrations.switchyard.meter import Log, counts_of, increase
from abreast.records import ModelUse

NO_FAIL_OPENS = "switchyard_total_requests 0\n"
SPAN = 'INFO libsy.run{algorithm="llm_task_classifier"}: '
USED, SET_ASIDE = (
    f'{SPAN}fall_through: Model selected algorithm="llm_task_classifier" target=m confidence={c}'
    for c in ("1.0", "0.0")
)
FAILED_OPEN = f'{SPAN}libsy: judge verdict unavailable; routing without one reason="parse_error"'
FELL_BACK = f'{SPAN}run: model call failed; trying next candidate from=a to=b reason="unavailable"'


def model(calls, errors=0, prompt=10):
    tokens = {"prompt": prompt, "completion": 3, "cached": 2, "cache_creation": 1}
    counted = {f"{kind}_tokens": calls * each for kind, each in tokens.items()}
    return {
        "calls": calls,
        "errors": errors,
        "model_call_latency": {"total_ms": calls * 0.1},
    } | counted


def stats(answers=None, judges=None, **more):
    judges = judges or {}
    errors = sum(judge["errors"] for judge in judges.values())
    classifier = {"models": judges, "total_errors": errors}
    return json.dumps({"models": answers or {}, "classifier": classifier} | more)


def fail_opens(*series):
    name = "switchyard_classifier_fail_open_total"
    return "".join(f'{name}{{judge_model="{j}",reason="{why}"}} {n}\n' for j, why, n in series)


def test_answers_judges_and_decisions_are_counted_apart():
    answers, overhead = {"a": model(3), "b": model(1, errors=1)}, {"count": 5, "total_ms": 750.0}
    page = stats(answers, {"a": model(2, errors=3, prompt=40)}, routing_overhead=overhead)
    counts = counts_of(page, NO_FAIL_OPENS, Log([USED, SET_ASIDE]))
    assert {name: (use.calls, use.input_tokens) for name, use in counts.answers.items()} == {
        "a": (3, 30),
        "b": (1, 10),
    }
    assert (counts.classifiers["a"].input_tokens, counts.classifiers["a"].output_tokens) == (80, 6)
    assert (counts.classifier_errors, counts.fail_opens, counts.unusable_verdicts) == (3, {}, 1)
    assert (counts.decisions, counts.routing_ms) == (5, 750)


def test_a_streams_latency_is_taken_to_its_end():
    """Only the metrics page has that. The stats page stops the clock at the headers."""
    page, name = stats({"a": model(2), "b": model(4)}), "switchyard_model_call_latency_ms"
    metrics = f'{name}_count{{model="a"}} 2\n{name}_sum{{model="a",scope="s"}} 812.5\n'
    answers = counts_of(page, metrics, None).answers
    assert (answers["a"].latency_ms, answers["b"].latency_ms) == (812.5, 0.4)


@pytest.mark.real_data
def test_a_real_run_gives_the_figures_of_its_readme(shared):
    folder = shared / "stack/gym-run/policy-model"
    pages = ("switchyard-stats-raw.json", "switchyard-metrics.prom", "switchyard.log")
    page, metrics, log = ((folder / name).read_text() for name in pages)
    counts = counts_of(page, metrics, Log(log.splitlines()))
    assert {name: use.calls for name, use in counts.answers.items()} == {
        "smollm2-135m": 12,
        "smollm2-360m": 4,
    }
    assert sum(use.input_tokens + use.output_tokens for use in counts.answers.values()) == 1932
    [judge] = counts.classifiers.values()
    assert judge.input_tokens + judge.output_tokens == 3786
    assert (counts.classifier_errors, counts.fail_opens, counts.unusable_verdicts) == (2, {}, 2)
    assert round(counts.routing_ms / counts.decisions) == 1529


@pytest.mark.real_data
def test_a_real_streams_latency_is_taken_to_its_end(shared):
    page, metrics = (
        (shared / f"stack/wire/switchyard.{kind}.response.http").read_text().partition("\n\n")[2]
        for kind in ("stats", "metrics")
    )
    assert counts_of(page, metrics, None).answers["smollm2-360m"].latency_ms == pytest.approx(
        3542.78
    )


def test_what_is_not_told_is_unknown_and_a_series_that_never_rose_is_zero():
    page = stats(judges={"j": {"calls": 1, "errors": 0}})
    bare = counts_of(page, None, None)
    assert (bare.fail_opens, bare.unusable_verdicts, bare.decisions, bare.routing_ms) == (None,) * 4
    assert (bare.classifiers["j"].input_tokens, bare.classifiers["j"].latency_ms) == (None, None)
    assert counts_of(page, NO_FAIL_OPENS, None).fail_opens == {}
    assert counts_of(page, None, Log(["WARN only"])).unusable_verdicts is None
    assert counts_of(stats(), None, None).unusable_verdicts == 0
    assert increase(bare, bare).unusable_verdicts == 0


def test_calls_without_tokens_are_not_free():
    silent = counts_of(stats(judges={"j": model(2, prompt=0)}), None, None)
    assert silent.classifiers["j"].usage is None
    before = counts_of(stats(judges={"j": model(2)}), None, None)
    after = counts_of(stats(judges={"j": model(2) | {"calls": 5}}), None, None)
    assert increase(before, after).classifiers["j"].usage is None


def test_the_log_adds_what_the_pages_leave_out_and_counts_nothing_twice():
    coloured = SET_ASIDE.replace("confidence=", "\x1b[3mconfidence\x1b[0m\x1b[2m=\x1b[0m")
    log = Log([USED, FAILED_OPEN, SET_ASIDE, SET_ASIDE, coloured, FELL_BACK, FELL_BACK])
    page = stats(judges={"j": model(4)}, routing_fallbacks={"unavailable": 1, "context_window": 0})
    counts = counts_of(page, fail_opens(("j", "parse_error", 1)), log)
    assert (counts.fail_opens, counts.unusable_verdicts) == ({"parse_error": 1}, 2)
    assert counts.fallbacks == {"unavailable": 2}


def test_the_increase_holds_only_what_happened_in_between():
    before = counts_of(
        stats({"a": model(1), "idle": model(4)}, {"j": model(1, errors=1)}),
        fail_opens(("j", "timeout", 1)),
        Log([USED]),
    )
    after = counts_of(
        stats(
            {"a": model(3), "idle": model(4), "new": model(0, errors=1)}, {"j": model(3, errors=4)}
        ),
        fail_opens(("j", "timeout", 1), ("j", "parse_error", 1), ("k", "parse_error", 2)),
        Log([USED, SET_ASIDE]),
    )
    rise = increase(before, after)
    tokens = {"input_tokens": 20, "cached_tokens": 4, "cache_write_tokens": 2, "output_tokens": 6}
    assert rise.answers["a"] == ModelUse(calls=2, errors=0, latency_ms=0.2, **tokens)
    assert {name: use.errors for name, use in rise.answers.items()} == {"a": 0, "new": 1}
    assert (rise.classifier_errors, rise.unusable_verdicts) == (3, 1)
    assert rise.fail_opens == {"parse_error": 3}


def test_fail_opens_need_the_metrics_of_both_readings():
    after = counts_of(stats(), fail_opens(("j", "timeout", 1)), None)
    assert increase(counts_of(stats(), None, None), after).fail_opens is None


@pytest.mark.parametrize("after", [{}, {"a": model(1)}])
def test_a_reset_is_refused(after):
    with pytest.raises(ValueError, match="reset"):
        increase(counts_of(stats({"a": model(2)}), None, None), counts_of(stats(after), None, None))


@pytest.mark.parametrize(
    ("page", "metrics"),
    [
        ("<html>", None),
        ('{"models": {}}', None),
        (stats({"a": model(-1)}), None),
        (stats(), "litellm_requests_total 1\n"),
        (stats(), fail_opens(("j", "timeout", "NaN"))),
        (stats(), fail_opens(("j", "timeout", "many"))),
    ],
)
def test_another_programs_page_is_refused(page, metrics):
    with pytest.raises(ValueError, match=r"Switchyard's|metrics page"):
        counts_of(page, metrics, None)
