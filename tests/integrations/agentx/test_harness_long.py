"""More runs of the real harness than CI has time for."""

import re
import shutil
import signal
import ssl
import subprocess
import threading
from time import sleep

import psutil
import pytest
import trustme
import yaml
from support.command import ABREAST, Run, run_recipe, small_trace, write_recipe
from support.harness import good_reply, keeping_requests
from support.hub import running_hub
from support.lifecycle import PRICED, discarded, run_here, started, wait_until
from support.scripted import refusal

import abreast
from abreast.files.hub import download_tokenizer
from abreast.integrations.agentx import inputs
from abreast.integrations.agentx.driver import DEFAULT_TOKENIZER, AgentXEngine
from abreast.recipe.load import load_recipe

pytestmark = pytest.mark.long

PATIENCE_S = 600


def recipe_for(folder, arm, **settings):
    settings["load"] = {"rounds": 1} | settings.get("load", {})
    return write_recipe(folder, {"direct": arm}, engine="agentx", models=PRICED, **settings)


def test_the_stock_loader_sends_a_quarter_to_a_third(shared, tmp_path, monkeypatch):
    write_overlay = inputs.write_overlay

    def without_our_loader(folder, corpus):
        write_overlay(folder, corpus)
        [path] = folder.glob("*/plugins.yaml")
        plugins = yaml.safe_load(path.read_text())
        del plugins["custom_dataset_loader"]
        path.write_text(yaml.safe_dump(plugins))

    monkeypatch.setattr(inputs, "write_overlay", without_our_loader)
    abreast.distill(shared / "data/weka/oracle", out=tmp_path / "mini")
    with keeping_requests() as (url, arrived):
        workload = {"traces": "mini", "idle_cap_s": 0}
        run = run_here(recipe_for(tmp_path, url, workload=workload, load={"sessions": 6}))
    records = run.records(phase="measure")
    tokens = sum(arrived[record["request_id"]].tokens for record in records)
    intended = sum(record["planned_input_tokens"] for record in records)
    print(f"stock: {tokens:,} of {intended:,} tokens arrived")
    assert 0.2 < tokens / intended < 0.35


def test_version_1_0_7_plays_a_timed_run_over_tls_and_talks_to_nobody_else(tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    over = threading.Event()

    def hang_on_the_last_trace(request):
        if request.limit == 77:
            over.wait()
        return good_reply(request)

    traces = [small_trace("a", turns=9), small_trace("b", turns=9), small_trace("c", out=77)]
    with keeping_requests(hang_on_the_last_trace, tls) as (url, arrived):
        load = {"sessions": None, "duration_s": 5, "grace_s": 0.5}
        recipe = recipe_for(
            tmp_path,
            {"url": url, "ca_file": "ca.pem"},
            traces=traces,
            agentx={"version": "1.0.7"},
            load=load | {"start_ratio": [0.5, 0.5], "warmup_requests": 1},
        )
        AgentXEngine().install(load_recipe(recipe), print)
        tracing = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,sendto,sendmsg,bind"]
        command = [*ABREAST, "run", recipe, "--out", tmp_path / "run"]
        subprocess.run([*tracing, "-o", tmp_path / "calls", *command], timeout=PATIENCE_S)
        over.set()
    run = Run(tmp_path / "run")
    assert run.point("direct")["harness"]["version"] == "1.0.7"
    priming = [r for r in run.records(phase="warmup") if r["stream"] == "a"]
    assert [(r["turn"], arrived[r["request_id"]].limit) for r in priming] == [(3, 1), (4, 1)]
    turns = [(r["stream"], r["turn"]) for r in run.records(phase="measure")]
    assert turns == [*(("a", n) for n in range(5, 9)), *(("b", n) for n in range(9)), ("c", 0)]
    assert run.point("direct")["errors"] == {"cut_off": 1}
    assert run.point("direct")["output_tokens_per_s"] == pytest.approx(13 * 8 / 5)
    addresses = re.findall(
        r"sin6?_port=htons\((\d+)\).*?\"(.*?)\"", (tmp_path / "calls").read_text()
    )
    assert set(addresses) == {(url.rpartition(":")[2], "127.0.0.1")}


def test_an_official_corpus_needs_no_override(tmp_path):
    """This takes the scenario's shortest run: 15 minutes. Hub and traces are stand-ins."""
    tokenizer = shutil.copy(download_tokenizer(DEFAULT_TOKENIZER), tmp_path)
    with running_hub(tmp_path / "hf") as hub, keeping_requests() as (url, arrived):
        recipe = recipe_for(
            tmp_path,
            url,
            traces=[small_trace(name, turns=20, pause_s=2) for name in "abc"],
            agentx={"preset": "fast"},
            workload={"traces": "cc-traces-weka-062126-256k", "tokenizer": tokenizer},
            load={"sessions": None, "duration_s": 900},
        )
        files = {"traces.jsonl": (tmp_path / "traces.jsonl").read_bytes()}
        hub.publish("semianalysisai/cc-traces-weka-062126-256k", files)
        run = run_here(recipe)
    harness = run.point("direct")["harness"]
    assert (harness["submission_valid"], harness["official_corpus"]) == (True, True)
    [config] = run.folder.glob("logs/*/direct/config.yaml")
    assert yaml.safe_load(config.read_text())["benchmark"]["unsafe_override"] is False
    bodies = [arrived[record["request_id"]].body for record in run.records(phase="measure")]
    assert {body["messages"][0]["content"][:5] for body in bodies} == {"[rid:"}


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_the_harness_ends_with_abreast(tmp_path, ending):
    over = threading.Event()

    def hang_on_the_second_turn(request):
        if len(request.roles) > 1:
            over.wait()
        return good_reply(request)

    with keeping_requests(hang_on_the_second_turn) as (url, arrived):
        recipe = recipe_for(tmp_path, url)
        with started(recipe) as process:
            wait_until(lambda: any(len(r.roles) > 1 for r in [*arrived.values()]), PATIENCE_S)
            descendants = psutil.Process(process.pid).children(recursive=True)
            process.send_signal(ending)
            process.communicate(timeout=PATIENCE_S)
        over.set()
        assert len(descendants) > 5
        wait_until(lambda: not any(map(is_alive, descendants)))
        if ending == signal.SIGKILL:
            return
        assert process.returncode == 130
        records = Run(tmp_path / "run").records(phase="measure")
        assert [record["error"] and record["error"][:7] for record in records] == [None, "cut_off"]
        run = run_recipe(recipe, "--resume", timeout=PATIENCE_S)
    assert (run.status, run.point("direct")["requests"]) == (0, 3)
    assert [r["turn"] for r in discarded(run.folder) if r["phase"] == "measure"] == [0, 1]
    openers = [r for r in arrived.values() if r.is_from_harness and len(r.roles) == 1]
    assert len({request.body["messages"][0]["content"][:20] for request in openers}) == 2


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_an_arm_that_fails_every_request_still_gets_its_report(tmp_path):
    def refuse(request):
        sleep(0.01)
        return refusal(500, "out of order") if request.is_from_harness else good_reply(request)

    with keeping_requests(refuse) as (url, _):
        run = run_recipe(recipe_for(tmp_path, url), timeout=PATIENCE_S)
    print(run.stdout, run.stderr)
    assert run.point("direct")["errors"] == {"http_500": 3}
    assert (run.status, run.summary["reasons"]) == (3, ["nothing_completed"])


def test_a_preset_lets_the_harness_give_up_on_a_failing_arm(tmp_path):
    def refuse_once_warm(request):
        measured = request.is_from_harness and request.limit > 1
        return refusal(500, "out of order") if measured else good_reply(request)

    with keeping_requests(refuse_once_warm) as (url, _):
        recipe = recipe_for(tmp_path, url, agentx={"preset": "fast"}, load={"sessions": None})
        run = run_recipe(recipe, timeout=PATIENCE_S)
    print(run.stdout)
    assert (run.status, run.summary["reasons"]) == (3, ["incomplete"])
    assert re.search("the harness gave up.*threshold", " ".join(run.summary["notes"]))
