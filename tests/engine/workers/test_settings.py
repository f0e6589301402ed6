import pytest
from support.command import write_recipe
from support.lifecycle import PRICED, run_here

import abreast
from abreast import host
from abreast.engine.workers import pool
from abreast.runner import engines

NOWHERE = {"a": "http://127.0.0.1:9/v1"}
TWO_LANES = {"concurrency": 2, "sessions": 2}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"workers": 0}, "from 1 to 1,024"),
        ({"workers": 2, "engine": "agentx"}, "workers: the engine `agentx` sends its requests"),
        ({"ray": "head:6379", "engine": "agentx"}, "ray: the engine `agentx` sends its requests"),
        ({"load": {"workers": 3}}, "Move it to the top"),
        (
            {"workers": 2, "load": TWO_LANES, "workload": {"run_idle_cap_s": 1}},
            "Use `idle_cap_s`, or one worker",
        ),
        *(
            ({"ray": address}, "not the HOST:PORT of a running cluster")
            for address in ("auto", "local", "head", "head:99999", "ray://head:10001")
        ),
    ],
)
def test_what_workers_cannot_do_is_refused(tmp_path, settings, words):
    with pytest.raises(abreast.InputError, match=words):
        abreast.plan(write_recipe(tmp_path, NOWHERE, **settings))


@pytest.mark.parametrize(
    ("address", "words"), [("head:6379", r"not installed.*abreast\[ray\]"), ("local", "HOST:PORT")]
)
def test_ray_and_its_address_are_checked_before_a_run_begins(tmp_path, monkeypatch, address, words):
    monkeypatch.setattr(engines, "find_spec", lambda _: None)
    monkeypatch.setenv("HEAD_NODE", address)
    with pytest.raises(abreast.InputError, match=words):
        run_here(write_recipe(tmp_path, NOWHERE, models=PRICED, ray="${HEAD_NODE}"))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("module", "name", "words"),
    [
        (pool, "version", r"worker \d: it runs abreast \d.*, and this is other"),
        (host, "identity", "arm `a`: its URL is a loopback one, and worker 0 is on another host"),
    ],
)
def test_a_worker_that_differs_is_refused_before_anything_is_sent(
    tmp_path, monkeypatch, yardstick, module, name, words
):
    monkeypatch.setattr(module, name, lambda *_: "other")
    monkeypatch.setattr(pool, "worker_count", lambda _: 1)  # one is enough, and quicker
    recipe = write_recipe(
        tmp_path, {"a": yardstick.url()}, load=TWO_LANES, models=PRICED, workers=2
    )
    with pytest.raises(abreast.InputError, match=words):
        run_here(recipe)
    assert yardstick.log() == []
