import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.catalog_runs import PROXY, catalog_recipe, grants, live_grants
from support.command import Run
from support.lifecycle import contents, run_here

from abreast.engine import probe_requests
from abreast.evidence.redaction import Redactor
from abreast.integrations.openagents import client
from abreast.integrations.openagents import grants as grants_module

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[3] / "examples/openagents/try"


def test_the_example_gives_the_two_model_table_with_the_grants_cost(tmp_path):
    with ThreadPoolExecutor() as pool:  # side by side, since each mostly waits for its tokens
        list(pool.map(lambda name: check_example(tmp_path / name, name), ["buffered", "streamed"]))


def check_example(folder, deployment):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = [EXAMPLE, deployment, "--out", folder]
    done = subprocess.run(command, env=os.environ | {"PATH": path}, capture_output=True, text=True)
    run = Run(folder)
    assert done.returncode == 0, done.stderr
    assert "by its ledger" in (folder / "report.md").read_text()
    for check, rate in zip(run.summary["ledgers"], (0.15, 0.75), strict=True):
        direct, proxy = (run.point(arm, model=check["model"]) for arm in ("direct", "proxy"))
        lost = run.finding("cache_discount_lost", "proxy", model=check["model"])["figures"]
        assert check["matches"]
        assert rate < check["usd_per_million_tokens"] < 1.05 * rate
        assert proxy["output_tokens"] == direct["output_tokens"]
        assert lost["extra_cost_usd"] == pytest.approx(proxy["cost_usd"] - direct["cost_usd"])
        assert not proxy["cost_is_upper_bound"]
    explained = [f["message"] for f in run.summary["findings"] if f["code"] == "buffering"]
    assert len(explained) == (2 if deployment == "buffered" else 0)
    assert all("ms TTFT overhead" in message for message in explained)


@pytest.mark.parametrize(("deployment", "cap"), [("buffered", 12), ("streamed", 24), ("relay", 24)])
def test_both_arms_reach_the_upstream_alike_and_warm_up_is_on_other_grants(
    tmp_path, start_service, yardstick, deployment, cap
):
    service = start_service("--upstream", yardstick.base, "--deployment", deployment)
    load = {"start_ratio": [0.5, 0.5]}
    run = run_here(catalog_recipe(tmp_path, service, yardstick.base, load=load))
    played = [row["body"] for row in yardstick.log()[4:]]  # after two probes on each arm
    measured = [body for number, body in enumerate(played) if number % 3]  # after its priming
    shapes = [
        body | {"messages": [(m["role"], len(m["content"])) for m in body["messages"]]}
        for body in measured
    ]
    direct, proxied = shapes[0:2] + shapes[6:8], shapes[2:6]  # AB, then BA
    assert direct == proxied
    assert (direct[0]["max_tokens"], "providerOptions" in direct[0]) == (cap, True)
    assert {call["model"] for call in service.state()["proxy_calls"]} == {"small"}

    # Two probes, then a priming call and two measured calls in each round.
    assert [grant["call_count"] for grant in grants(service)] == [2, 1, 2, 1, 2]
    microusd = sum(grant["usage"]["estimated_cost_microusd"] for grant in grants(service)[2::2])
    [check] = run.summary["ledgers"]
    assert (check["matches"], check["figures"]["cost_usd"]["metered"]) == (True, microusd / 1e6)
    assert "output_length_ignored" not in run.codes("proxy") | run.codes("direct")
    assert live_grants(service) == []
    everything = b"".join(contents(run.folder).values()).decode() + run.stderr
    assert not any(t in everything for t in [service.token, *(g["token"] for g in grants(service))])


def test_a_grant_token_that_comes_back_in_a_reply_is_hidden():
    redactor, token = Redactor([]), "sig_" + hashlib.sha256(b"grant").hexdigest()[:43]
    redactor.hide(token)
    assert redactor.clean(f"bad grant {token}") == "bad grant [redacted]"


def with_fault(tmp_path, service, upstream, do, **settings):
    service.set(faults=[{"path": PROXY, "do": do, "skip": 3, "times": 1}])
    return run_here(catalog_recipe(tmp_path, service, upstream, **settings))


def test_a_swallowed_error_is_a_failure_and_no_free_success(tmp_path, service, upstream):
    run = with_fault(tmp_path, service, upstream, "swallow_error")
    assert run.point("proxy")["errors"] == {"unmetered": 1}
    assert run.summary["ledgers"][0]["figures"]["requests"] == {"seen": 5, "metered": 5}


def test_the_upstreams_throttling_pauses_the_arm(tmp_path, service, upstream):
    point = with_fault(tmp_path, service, upstream, "throttled").point("proxy")
    assert (point["errors"], point["throttled_s"] > 0.5) == ({"http_502": 1}, True)


@pytest.mark.parametrize("deployment", ["buffered", "streamed", "relay"])
def test_another_model_answering_is_found_and_unprices_the_grant(
    tmp_path, start_service, upstream, deployment
):
    run = with_fault(tmp_path, start_service("--deployment", deployment), upstream, "substitute")
    [check] = run.summary["ledgers"]
    assert {"model_substituted", "ledger_unpriced"} <= run.codes("proxy")
    assert check["figures"]["cost_usd"]["metered"] is check["usd_per_million_tokens"] is None
    assert "mixed" in check["models"]


def test_an_unpriced_model_is_not_free(tmp_path, service, upstream):
    service.set(catalog=[{"id": "gpt-4o", "vendor_id": "sim-small", "max_output": 8}])
    models = [{"name": "gpt-4o", "arms": {"direct": {"model": "sim-small"}}}]
    run = run_here(catalog_recipe(tmp_path, service, upstream, names=(), models=models))
    assert (
        run.point("proxy")["cost_usd"]
        is run.summary["ledgers"][0]["usd_per_million_tokens"]
        is None
    )
    assert "ledger_unpriced" in run.codes("proxy")


def test_a_ceiling_stops_the_run_at_the_first_429_and_it_can_be_resumed(
    tmp_path, service, upstream
):
    service.set(limits={"max_calls": 2})
    recipe = catalog_recipe(tmp_path, service, upstream)
    run = run_here(recipe)
    assert [call["status"] for call in service.state()["proxy_calls"]] == [200] * 4 + [429]
    assert run.summary["reasons"] == ["incomplete"]
    assert "no retry can fix (the grant's ceilings: max_calls = 2" in run.summary["notes"][0]
    service.set(limits={"max_calls": 3})  # the last call of each round exhausts its grant
    run = run_here(recipe, resume=True)
    assert (run.summary["verdict"], run.summary["ledgers"][0]["matches"]) == ("pass", True)


def test_no_credit_stops_the_run_with_the_services_words(tmp_path, service, upstream):
    service.set(credit_microusd=0)
    run = run_here(catalog_recipe(tmp_path, service, upstream))
    assert "credit_exhausted" in run.summary["notes"][0]
    assert run.summary["reasons"] == ["incomplete"]


def test_a_deployment_other_than_the_stated_one_stops_the_run(tmp_path, service, upstream):
    run = run_here(catalog_recipe(tmp_path, service, upstream, provider={"deployment": "buffered"}))
    assert "output caps differ" in json.dumps(run.summary["notes"])
    assert run.records(phase="measure") == []


def test_a_grant_whose_answer_was_lost_is_not_left_live(tmp_path, service, upstream):
    fault = {"method": "POST", "path": "/threads$", "do": "lose_response", "times": 2, "skip": 1}
    service.set(faults=[fault])
    run = run_here(catalog_recipe(tmp_path, service, upstream))
    assert (run.summary["verdict"], len(grants(service)), live_grants(service)) == ("pass", 5, [])


def test_a_ledger_that_cannot_be_read_costs_no_measurement(tmp_path, service, upstream):
    unreadable = {"method": "GET", "path": "/threads/[^/]+$", "do": 500}
    service.set(
        faults=[unreadable, {"path": "/report$", "do": "lose_response", "skip": 1, "times": 3}]
    )
    run = run_here(catalog_recipe(tmp_path, service, upstream, load={"rounds": 1}))
    assert (run.summary["verdict"], live_grants(service)) == ("pass", [])
    assert "ledger_unavailable" in run.codes("proxy")


def test_a_relay_is_priced_as_its_grant_bills_whatever_its_frames_say(
    tmp_path, start_service, upstream
):
    service = start_service("--deployment", "relay")
    service.set(
        faults=[{"method": "GET", "path": "/threads/[^/]+$", "do": 503, "skip": 1, "times": 3}]
    )
    prices = {"sim-small": {"input": 9, "output": 9}}
    run = run_here(catalog_recipe(tmp_path, service, upstream, prices=prices))
    proxy = run.point("proxy")
    assert proxy["cached_tokens"] > 0
    assert proxy["cost_usd"] == pytest.approx(
        (proxy["input_tokens"] * 0.15 + proxy["output_tokens"] * 0.5) / 1e6
    )
    assert run.codes("proxy") == {"cache_discount_lost"}


def test_a_wrong_cap_shows_as_unlike_work(tmp_path, start_service, upstream):
    service = start_service("--deployment", "buffered")
    run = run_here(
        catalog_recipe(tmp_path, service, upstream, provider={"buffered_output_cap": 48})
    )
    assert "0.25 times as long" in run.finding("output_length_ignored", "proxy")["message"]


def test_a_slow_probe_is_waited_for_and_a_cut_off_call_ends_before_the_next_round(
    tmp_path, start_service, yardstick, monkeypatch
):
    monkeypatch.setattr(probe_requests, "PROBE_TIMEOUT_S", 0.2)
    service = start_service("--upstream", f"{yardstick.base}/ttft=500")
    load = {"sessions": None, "duration_s": 0.4, "grace_s": 0, "start_ratio": [0, 0]}
    run = run_here(catalog_recipe(tmp_path, service, yardstick.base, load=load))
    assert run.point("proxy")["errors"] == {"cut_off": 2}
    assert [grant["call_count"] for grant in grants(service)] == [2, 1, 1]
    assert run.summary["ledgers"][0]["figures"]["requests"] == {"seen": 0, "metered": 2}


def test_an_old_grant_that_would_not_close_is_found_past_a_page_of_newer_ones(
    tmp_path, service, upstream, monkeypatch
):
    monkeypatch.setattr(grants_module, "THREADS_PER_LABEL", 2)
    monkeypatch.setattr(client, "PAGE", 2)
    service.set(faults=[{"path": "/report$", "do": 503, "times": 3}])
    run_here(catalog_recipe(tmp_path, service, upstream, load={"rounds": 4}))
    assert (len(grants(service)), live_grants(service)) == (5, [])
