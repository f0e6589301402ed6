"""Searches over real sockets. Their limits are counts, so a busy machine does not move them."""

import threading
import time

import pytest
from support.command import Run, small_trace, write_recipe
from support.command import abreast as command
from support.league import gateway_file
from support.lifecycle import events, started, wait_until
from support.scripted import GOOD, refusal, scripted

import abreast

pytestmark = pytest.mark.slow

PATIENT = [{"metric": "ttft_ms.p50", "max": 60_000}]


def recipe_for(folder, arms, highest, **settings):
    """Every lane sends its requests one after another, and all lanes overlap."""
    load = {"concurrency": [1, highest], "rounds": 1, "sessions": None, "duration_s": 0.4}
    load |= {"start_ratio": [0, 0], "max_error_rate": 0}
    traces = [small_trace(turns=30, out=1, blocks=1)]
    return write_recipe(folder, arms, traces=traces, load=load, gates=PATIENT, **settings)


def at_most(slots):
    free = threading.Semaphore(slots)

    def answer(request):
        if not free.acquire(blocking=False):
            return refusal(429, "slow down")
        time.sleep(0.1)
        free.release()
        return GOOD

    return answer


def test_a_search_goes_on_after_a_kill_and_names_a_rate_limit(tmp_path):
    with scripted(at_most(2)) as server:
        recipe = recipe_for(tmp_path, {"direct": server.url()}, 16, capacity={})
        run = Run(tmp_path / "run")
        with started(recipe) as process:
            wait_until(lambda: len(events(run.folder, "look")) >= 2)
            process.kill()
        chosen = events(run.folder, "look")
        assert abreast.summarise(run.folder).reasons == ["incomplete"]
        done = command("capacity", run.folder, "--resume")
        assert done.returncode == 0, done.stdout + done.stderr
        sent = len(server.requests)
        abreast.capacity(recipe, out=run.folder, resume=True)
        assert len(server.requests) == sent
    looks = events(run.folder, "look")
    assert looks[: len(chosen)] == chosen
    assert [look["concurrency"] for look in looks] == [2, 4, 3, 2, 3]
    [found] = run.summary["capacity"]
    assert (found["concurrency"], found["failed_at"], found["gave_way"]) == (2, 3, "rate_limit")
    assert "direct carries 2 sessions at once." in done.stdout
    assert abreast.verify(run.folder).standing == "confirmed"


def test_a_gateway_that_dies_under_load_has_found_its_limit(tmp_path):
    dies = "time.sleep(0.1); os._exit(1) if next(counter) > number + 1 else None"
    with scripted() as server:
        arms = {
            "direct": server.url(),
            "frail": {"gateway": gateway_file(tmp_path, "f", dies).name},
        }
        result = abreast.capacity(recipe_for(tmp_path, arms, 2), out=tmp_path / "run")
    direct, frail = result.summary.capacity
    assert (direct.concurrency, frail.concurrency, frail.failed_at) == (2, 1, 2)
    assert frail.why.startswith("Its service ended")
    assert result.summary.verdict == "pass"


def test_an_in_flight_limit_and_a_budget_are_kept_and_named(tmp_path):
    with scripted(at_most(2)) as server:
        consent = {"max_in_flight": 2, "note": "a test"}
        arms = {"direct": {"url": server.url(), "owned": False, "consent": consent}}
        recipe = recipe_for(tmp_path, arms, 64, budget={"tokens": 10**7}, capacity={})
        assert [point.concurrency for point in abreast.plan(recipe).points] == [1, 2]
        summary = abreast.capacity(recipe, out=tmp_path / "limited").summary
        [found] = summary.capacity
        assert (found.concurrency, found.at_least, found.gave_way) == (2, True, "in_flight_limit")
        assert not any(point.failed for point in summary.points)
        recipe = recipe_for(tmp_path, arms, 64, budget={"tokens": 100})
        result = abreast.capacity(recipe, out=tmp_path / "poor")
    [found] = result.summary.capacity
    assert (result.stopped_by_budget, found.failed_at, found.gave_way) == (True, None, "budget")


@pytest.mark.parametrize(
    ("gate", "words"),
    [
        ({"metric": "output_tokens_per_s", "min": 500}, "a light load fails"),
        ({"metric": "cost_usd", "max": 1}, "is a total"),
        ({"metric": "ttft_ms.count", "min": 50}, "is a total"),
    ],
)
def test_a_gate_that_load_does_not_make_worse_is_refused(tmp_path, gate, words):
    arms, load = {"direct": "http://127.0.0.1:1/v1"}, {"concurrency": [1, 2], "sessions": 2}
    with pytest.raises(abreast.InputError, match=words):
        abreast.plan(write_recipe(tmp_path, arms, load=load, gates=[gate], capacity={}))


@pytest.mark.parametrize(
    ("targets", "options", "words"),
    [
        (["http://127.0.0.1:1"], {}, "--model: this is needed"),
        (["127.0.0.1:1"], {"model": "m"}, "--budget-tokens: a search loads"),
        (["a=127.0.0.1:1"], {"model": "m", "owned": True, "ttft_ms": 0}, "--ttft-ms"),
        (["http://127.0.0.1:1", "nginx"], {}, "no mix"),
        (["ngnix"], {}, "there is no gateway `ngnix`"),
        (["nginx"], {"tap": 1}, "--tap: this does not go with gateways"),
        (["nginx"], {"concurrency": [1]}, "--concurrency: a search needs a range"),
        (["recipe.toml"], {"ttft_ms": 5}, "--ttft-ms: this does not go with a recipe"),
        (["recipe.toml"], {}, "needs a range"),
        (["lost.toml"], {}, "No such file"),
    ],
)
def test_a_mistake_is_named_before_anything_is_sent(tmp_path, monkeypatch, targets, options, words):
    write_recipe(tmp_path, {"direct": "http://127.0.0.1:1/v1"})
    monkeypatch.chdir(tmp_path)
    with pytest.raises(abreast.InputError, match=words):
        abreast.capacity(targets, **options)
