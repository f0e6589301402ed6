import email.utils
import math
import time

import pytest
from support.command import run_recipe, small_trace, with_subagents, write_recipe
from support.lifecycle import PRICED, run_here
from support.provider import Answer, providing

import abreast

pytestmark = pytest.mark.slow

AMPLE = {"models": PRICED, "budget": {"tokens": 10**8}}


def hosted(url, **settings):
    return {"url": url, "owned": False} | settings


def test_no_more_than_the_cap_is_in_flight_subagents_included(tmp_path, yardstick):
    consent = {"max_in_flight": 11, "note": "their support, in May"}
    urls = {name: yardstick.url(name, "ttft=150") for name in ("capped", "agreed", "owned")}
    arms = urls | {
        "capped": hosted(urls["capped"]),
        "agreed": hosted(urls["agreed"], consent=consent),
    }
    load = {"concurrency": [2], "sessions": 2, "rounds": 1}
    traces = [with_subagents(14)]
    run = run_recipe(
        write_recipe(tmp_path, arms, traces=traces, load=load, workload={"idle_cap_s": 0}, **AMPLE)
    )
    most = {
        name: max(row["open"] for row in yardstick.log() if row["path"].startswith(f"/{name}/"))
        for name in arms
    }
    assert run.status == 0
    assert (most["capped"], most["agreed"]) == (8, 11)
    assert most["owned"] > 11
    assert [point["requests"] for point in run.summary["points"]] == [32] * 3
    assert run.point("capped")["throttled_s"] > 0.15
    assert run.point("owned")["throttled_s"] == 0
    assert "throttled for" in run.stdout


def test_a_rung_above_the_cap_is_refused_before_anything_is_sent(tmp_path):
    with providing() as provider, pytest.raises(abreast.InputError, match="exceed the 8 requests"):
        load = {"concurrency": [9], "sessions": 9}
        run_here(write_recipe(tmp_path, {"a": hosted(provider.url())}, load=load, **AMPLE))
    assert provider.requests == []


@pytest.mark.parametrize("form", ["milliseconds", "seconds", "date"])
def test_retry_after_holds_every_lane_back_and_is_not_counted_as_latency(tmp_path, form):
    pauses_s = []

    def answer(request):
        if request.number != 3:
            return None
        now = time.time()
        until = math.ceil(now + 0.4)
        headers = {
            "milliseconds": {"retry-after-ms": 400, "retry-after": 200},
            "seconds": {"retry-after": 0.4},
            "date": {"retry-after": email.utils.formatdate(until, usegmt=True)},
        }
        pauses_s.append(until - now if form == "date" else 0.4)
        return Answer(status=429, headers=headers[form])

    with providing(answer) as provider:
        arm = hosted(provider.url(), consent={"max_in_flight": 2, "note": "two will do"})
        load = {"rounds": 1, "sessions": 4, "concurrency": [2]}
        run = run_here(write_recipe(tmp_path, {"a": arm}, load=load, **AMPLE))

    refused, *later = provider.requests[2:]
    [failure] = run.records(ok=False)
    heard_s = failure["sent_s"] + failure["total_ms"] / 1000
    # The other lane may have sent some before the refusal arrived.
    held = {r["response_id"] for r in run.records(phase="measure") if r["sent_s"] > heard_s + 0.1}
    waits_s = [request.at - refused.at for request in later if f"r{request.number}" in held]
    assert min(waits_s) >= pauses_s[0] - 0.01
    assert len(waits_s) >= 5
    assert run.point("a")["requests"] == 12  # nothing was retried
    longest = max(run.records(), key=lambda record: record["throttled_ms"])
    assert run.point("a")["throttled_s"] >= longest["throttled_ms"] / 1000 - 0.01 > 0
    assert longest["sent_s"] - longest["due_s"] >= longest["throttled_ms"] / 1000 - 0.001


def test_a_very_long_retry_after_stops_the_run_instead_of_waiting(tmp_path):
    with providing(lambda _: Answer(status=429, headers={"retry-after": 3600})) as provider:
        run = run_here(write_recipe(tmp_path, {"a": hosted(provider.url())}, **AMPLE))
    assert len(provider.requests) == 1
    assert run.summary["notes"][0] == "Stopped early: arm `a` asked for a pause of 3,600 s."


@pytest.mark.parametrize(("owned", "sent"), [(False, 2 + 8), (True, 2 + 12)])
def test_sustained_failure_stops_a_hosted_arm_but_not_an_owned_one(tmp_path, owned, sent):
    with providing(lambda request: None if request.is_probe else Answer(status=503)) as provider:
        arms = {"a": {"url": provider.url(), "owned": owned}}
        traces = [small_trace(turns=12)]
        run = run_here(write_recipe(tmp_path, arms, traces=traces, load={"rounds": 1}, **AMPLE))
    assert len(provider.requests) == sent
    assert run.summary["reasons"] == ["nothing_completed" if owned else "incomplete"]
    assert any("failed 8 times in a row" in note for note in run.summary["notes"]) != owned


def test_failures_between_successes_do_not_add_up_to_a_stop(tmp_path):
    with providing(lambda request: Answer(status=503) if request.number % 7 else None) as provider:
        arms, traces = {"a": hosted(provider.url())}, [small_trace(turns=20)]
        run = run_here(write_recipe(tmp_path, arms, traces=traces, load={"rounds": 1}, **AMPLE))
    assert (run.point("a")["requests"], run.summary["reasons"]) == (20, ["too_many_errors"])


@pytest.mark.parametrize("scarce", ["slots", "budget"])
def test_rounds_end_while_requests_wait_their_turn(tmp_path, scarce):
    def answer(request):
        time.sleep(0 if request.is_probe else 0.08)
        return Answer(prompt=1, output=1)

    with providing(answer) as provider:
        arm = hosted(provider.url(), consent={"max_in_flight": 2, "note": "two will do"})
        recipe = write_recipe(
            tmp_path,
            {"a": arm if scarce == "slots" else hosted(provider.url())},
            traces=[with_subagents(14)],
            load={"concurrency": [2], "sessions": None, "duration_s": 0.9, "rounds": 3},
            models=PRICED,
            budget={"tokens": 10**6 if scarce == "slots" else 1700},
        )
        run = run_here(recipe)
    assert run.summary["verdict"] == "pass"
    assert run.point("a")["throttled_s"] > 0
    assert len(run.records(ok=True)) == len(provider.requests)
