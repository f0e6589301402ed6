"""The real harness, started by a recipe: two arms on real traces distilled to blocks of 8."""

import json
import os
import re
from types import SimpleNamespace

import pytest
import yaml
from support.command import write_recipe
from support.harness import frame, good_reply, keeping_requests
from support.lifecycle import PRICED, contents, run_here
from support.scripted import event, refusal, stream

import abreast

pytestmark = pytest.mark.real_stack

KEY, TOKEN = "sk-planted-0123456789abcdef", "918273645546372819"
REQUESTS = 115  # in the six traces, as the harness itself counts them


def answer(request):
    """The proxy breaks three replies, each in a way that the harness alone would miss."""
    number = answer.counts[request.path] = (
        answer.counts.get(request.path, 0) + request.is_from_harness
    )
    if "proxy" in request.path and number == 3:
        return stream(frame(content="half"))
    if "proxy" in request.path and number == 4:
        words = f"bad key {KEY} for: {request.body['messages'][-1]['content']}"
        return stream(frame(content="half"), event({"error": {"message": words}}))
    if "proxy" in request.path and number == REQUESTS:
        return refusal(400, f"maximum context length: {request.body['messages']}")
    return good_reply(request)


@pytest.fixture(scope="module")
def played(shared, tmp_path_factory):
    folder, answer.counts = tmp_path_factory.mktemp("harness"), {}
    abreast.distill(shared / "data/weka/oracle", out=folder / "mini")
    with keeping_requests(answer) as (url, arrived), pytest.MonkeyPatch.context() as patch:
        patch.setenv("PROXY_KEY", KEY)
        patch.setenv("PROXY_TOKEN", TOKEN)
        patch.setenv("AIPERF_DATASET_WEKA_SPLIT_FLATTENED_AGENTS", "false")  # must not reach it
        proxy = {
            "url": f"{url}/proxy/chat?version=2",
            "model": "alias",
            "api_key_env": "PROXY_KEY",
            "headers_env": {"X-Custom-Token": "PROXY_TOKEN"},
            "extra_body": {"metadata": {"key": "${PROXY_KEY}"}},
            "output_limit_field": "max_tokens",
        }
        recipe = write_recipe(
            folder,
            {"direct": url, "proxy": proxy},
            engine="agentx",
            models=PRICED,
            workload={"traces": "mini", "idle_cap_s": 0},
            load={"rounds": None, "sessions": 6},
        )
        run = run_here(recipe)
    arms = {
        arm: {
            (r["stream"], r["turn"]): arrived[r["request_id"]]
            for r in run.records(arm=arm, phase="measure")
        }
        for arm in ("direct", "proxy")
    }
    return SimpleNamespace(run=run, arrived=arrived, **arms)


def test_prompts_arrive_within_3_percent_of_their_intended_length(played):
    for arm in ("direct", "proxy"):
        records = played.run.records(arm=arm, phase="measure")
        arrived = sum(played.arrived[record["request_id"]].tokens for record in records)
        intended = sum(record["planned_input_tokens"] for record in records)
        print(f"{arm}: {arrived:,} of {intended:,} tokens arrived")
        assert intended == pytest.approx(5_770_424 / 8, rel=0.001)
        assert arrived == pytest.approx(intended, rel=0.03)


def test_both_arms_get_the_same_work_behind_different_first_words(played):
    assert played.direct.keys() == played.proxy.keys() and len(played.direct) == REQUESTS
    for turn, one in played.direct.items():
        other = played.proxy[turn]
        (first, *rest), (other_first, *other_rest) = one.body["messages"], other.body["messages"]
        marker, text = first["content"].split("\n\n", 1)
        other_marker, other_text = other_first["content"].split("\n\n", 1)
        assert first["role"] == "system" and marker.startswith("[rid:") and marker != other_marker
        assert (text, rest, one.limit) == (other_text, other_rest, other.limit)


def test_each_arm_is_asked_as_the_recipe_says(played):
    direct, proxy = played.direct["trace_0187", 0], played.proxy["trace_0187", 0]
    assert (direct.path, proxy.path) == ("/v1/chat/completions", "/proxy/chat?version=2")
    assert (direct.body["model"], proxy.body["model"]) == ("m", "alias")
    assert "max_completion_tokens" in direct.body and "max_tokens" in proxy.body
    assert proxy.headers["authorization"] == f"Bearer {KEY}"
    assert proxy.headers["x-custom-token"] == TOKEN
    assert proxy.body["metadata"] == {"key": KEY} and proxy.body["ignore_eos"] is True
    assert not {"authorization", "x-custom-token", "x-abreast-phase"} & direct.headers.keys()


def test_failures_that_the_harness_misses_are_recorded(played):
    errors = played.run.point("proxy")["errors"]
    assert errors == {"truncated": 1, "stream_error": 1, "http_400": 1}
    words = played.run.point("proxy")["error_examples"]["stream_error"]
    assert re.fullmatch(r"bad key \[redacted\] for:? ?\[prompt\]", words)
    assert played.run.point("direct")["failed"] == 0
    assert played.run.comparison("proxy")["pairs"] == REQUESTS - 3


def test_throughput_is_from_the_records(played):
    records = played.run.records(arm="direct", phase="measure")
    seconds = max(record["sent_s"] + record["total_ms"] / 1000 for record in records)
    tokens = sum(request.limit for request in played.direct.values())
    assert played.run.point("direct")["output_tokens_per_s"] == pytest.approx(
        tokens / seconds, 1e-4
    )


def test_the_report_claims_neither_a_submission_nor_counterbalance(played):
    harness = played.run.point("direct")["harness"]
    assert (harness["version"], harness["scenario"]) == ("1.0.12", "inferencex-agentx-mvp")
    assert harness["submission_valid"] is False and "unsafe_override" in harness["invalid_reasons"]
    assert played.run.comparison("proxy")["counterbalanced"] is False
    assert "no official submission" in (played.run.folder / "report.md").read_text()
    assert "not timed to at least 900 s" in " ".join(played.run.summary["notes"])
    assert abreast.verify(played.run.folder).intact


def test_evidence_is_kept_without_keys_prompts_replies_or_paths(played):
    files = contents(played.run.folder)
    kept = {name.rpartition("/")[2]: data for name, data in files.items() if "/proxy/" in name}
    assert b"agentx profile --config config.yaml" in kept["command.txt"]
    assert yaml.safe_load(kept["config.yaml"])["benchmark"]["models"] == ["alias"]
    assert json.loads(kept["profile_export_aiperf.json"])["aiperf_version"] == "1.0.12"
    assert len(kept["profile_export.jsonl"].splitlines()) == REQUESTS - 1
    assert "agentx-harness" in json.dumps(played.run.receipt["versions"]["tools"])
    failed = played.run.records(ok=False)
    prompts = [played.arrived[record["request_id"]].body["messages"] for record in failed]
    lines = {line for each in prompts for m in each for line in m["content"].splitlines()}
    forbidden = [KEY, TOKEN, "REPLY-TEXT", "[rid:", "/tmp/", os.environ["HOME"] + "/"]
    forbidden += [line for line in lines if len(line.strip()) > 40]
    assert [(n, t) for n, data in files.items() for t in forbidden if t.encode() in data] == []
