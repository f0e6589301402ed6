import signal

import pytest
from support.catalog_runs import (
    PROXY,
    catalog_recipe,
    kinds,
    live_grants,
    own_events,
    transcripts,
)
from support.command import Run
from support.command import abreast as command
from support.lifecycle import run_here, started, wait_until

import abreast

pytestmark = pytest.mark.slow

WHOLE = ["started", "point", "point", "gates", "verdict"]


def test_the_thread_gets_each_point_as_it_finishes_and_the_true_status(tmp_path, service, upstream):
    gates = [{"metric": "ttft_ms.p50", "max": 0.001}]
    recipe = catalog_recipe(tmp_path, service, upstream, names=(), gates=gates, load={"rounds": 1})
    run = run_here(recipe)
    [thread] = transcripts(service)
    payloads = [event["payload"] for event in own_events(thread)]
    assert (thread["id"], thread["lane"], thread["grants"]) == (
        run.receipt["thread_id"],
        "local",
        [],
    )
    assert kinds(thread) == ["started", *["point"] * 4, "gates", "verdict"]
    assert payloads[0]["recipe_digest"] == run.receipt["recipe_digest"]
    assert payloads[0]["command"] == run.receipt["command"]
    assert payloads[2]["comparison"] == run.comparison("proxy", model="small")
    assert payloads[-2]["gates"] == run.summary["gates"]
    assert (thread["status"], thread["error_code"]) == ("failed", "gate_failed")
    paths = [r["path"] for r in service.state()["requests"] if r["method"] == "POST"]
    posts = [index for index, path in enumerate(paths) if path.endswith("/events")]
    assert PROXY in paths[posts[1] :], "the first model's points came only after the last call"


@pytest.mark.parametrize("path", ["/events$", "/threads$", "/report$"])
def test_lost_answers_duplicate_nothing(tmp_path, service, upstream, path):
    skip = 3 if path == "/report$" else 0  # the grants' threads close first
    service.set(
        faults=[{"method": "POST", "path": path, "do": "lose_response", "times": 1, "skip": skip}]
    )
    run_here(catalog_recipe(tmp_path, service, upstream))
    [thread] = transcripts(service)
    assert (kinds(thread), thread["status"]) == (WHOLE, "succeeded")


def test_events_wait_out_an_outage_and_are_sent_once(tmp_path, service, upstream):
    service.set(faults=[{"path": "/events", "do": 503}])
    run = run_here(catalog_recipe(tmp_path, service, upstream))
    assert run.summary["verdict"] == "pass"
    assert f"abreast sync {run.folder}" in run.stderr
    assert [(kinds(t), t["status"]) for t in transcripts(service)] == [([], "open")]
    with pytest.raises(abreast.EvidenceError, match="503"):
        abreast.sync(run.folder)
    service.set(faults=[])
    assert command("sync", run.folder).returncode == 0
    abreast.sync(run.folder)
    assert [(kinds(t), t["status"]) for t in transcripts(service)] == [(WHOLE, "succeeded")]
    assert abreast.verify(run.folder).intact


def test_a_transcript_longer_than_a_page_is_not_sent_again(tmp_path, service, upstream):
    gates = [{"metric": "requests", "max": 100 + n} for n in range(600)]
    service.set(faults=[{"path": "/report$", "do": 503, "skip": 2}])
    run = run_here(catalog_recipe(tmp_path, service, upstream, gates=gates, load={"rounds": 1}))
    service.set(faults=[])
    abreast.sync(run.folder)
    [thread] = transcripts(service)
    assert (kinds(thread).count("gates"), thread["status"]) == (61, "succeeded")


def stalled_in_second_round(service):
    return sum(r["path"] == PROXY for r in service.state()["requests"]) >= 6


@pytest.mark.parametrize(("signals", "code"), [(1, "interrupted"), (2, "abandoned")])
def test_an_interrupt_leaves_no_grant_live(tmp_path, service, upstream, signals, code):
    service.set(faults=[{"path": PROXY, "do": "hang", "skip": 5}])
    load = {"grace_s": 0.2 if signals == 1 else 600}
    recipe = catalog_recipe(tmp_path, service, upstream, load=load)
    with started(recipe) as process:
        wait_until(lambda: stalled_in_second_round(service))
        assert len(live_grants(service)) == 1
        process.send_signal(signal.SIGINT)
        if signals == 2:
            next(line for line in process.stderr if "Ctrl-C again" in line)
            process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    [thread] = transcripts(service)
    assert (thread["status"], thread["error_code"], live_grants(service)) == ("cancelled", code, [])

    service.set(faults=[])
    abreast.sync(tmp_path / "run")
    assert len(transcripts(service)) == 1
    assert run_here(recipe, resume=True).summary["ledgers"][0]["matches"]
    assert (kinds(transcripts(service)[1]), transcripts(service)[1]["status"]) == (
        WHOLE,
        "succeeded",
    )


@pytest.mark.parametrize("then", ["resume", "sync"])
def test_what_a_kill_leaves_open_is_closed_next_time(tmp_path, service, upstream, then):
    service.set(faults=[{"path": PROXY, "do": "hang", "skip": 5}])
    recipe = catalog_recipe(tmp_path, service, upstream)
    with started(recipe) as process:
        wait_until(lambda: stalled_in_second_round(service))
        with pytest.raises(abreast.InputError, match="another abreast is writing"):
            abreast.sync(tmp_path / "run")
        process.kill()
    service.set(faults=[])
    if then == "resume":
        run_here(recipe, resume=True)
    else:
        abreast.sync(tmp_path / "run")
    [thread] = transcripts(service)
    assert thread["id"] == Run(tmp_path / "run").receipt["thread_id"]
    assert (thread["status"], live_grants(service)) == (
        "succeeded" if then == "resume" else "failed",
        [],
    )


def test_a_transcripts_own_grant_does_not_wait_for_its_events(tmp_path, start_service, upstream):
    service = start_service("--revision", "earlier")
    service.set(faults=[{"path": "/events", "do": 503}])
    run = run_here(catalog_recipe(tmp_path, service, upstream, load={"rounds": 1}))
    assert (live_grants(service), "abreast sync" in run.stderr) == ([], True)
    service.set(faults=[])
    abreast.sync(run.folder)
    assert (kinds(transcripts(service)[-1]), live_grants(service)) == (WHOLE, [])


def test_a_run_goes_on_only_at_its_own_origin_and_deployment(
    tmp_path, start_service, upstream, monkeypatch
):
    service, other = start_service(), start_service("--deployment", "buffered")
    service.set(limits={"max_calls": 2})
    monkeypatch.setenv("WHERE", service.base)
    run = run_here(catalog_recipe(tmp_path, service, upstream, provider={"origin": "${WHERE}"}))
    monkeypatch.setenv("WHERE", other.base)
    with pytest.raises(abreast.InputError, match=f"made at {service.base}"):
        abreast.sync(run.folder)
    assert other.state()["requests"] == []

    monkeypatch.setenv("WHERE", service.base)
    journal = run.folder / "journal.jsonl"
    journal.write_text(journal.read_text().replace("its streamed", "its buffered"))
    assert (
        "output caps differ" in run_here(tmp_path / "recipe.toml", resume=True).summary["notes"][0]
    )
