import json
import signal
import socket

import psutil
import pytest
from support.command import Run, run_recipe, write_recipe
from support.lifecycle import PRICED, events, run_here, started, wait_until
from support.provider import providing, service

import abreast

pytestmark = pytest.mark.slow

OWN, SHARED = "http://127.0.0.1:{port}", "http://127.0.0.1:{engine.port}"
STATS = f"{OWN}/stats"


def with_engine(folder, *habits, load=None, **settings):
    engine = service(*habits, name="engine", **settings)
    return write_recipe(folder, {"a": SHARED}, models=PRICED, services=[engine], load=load or {})


def noted_pids(folder):
    return [int(pid) for pid in (folder / "pids").read_text().split()]


def survivors(folder):
    """Return what a service started and is still running, its supervisor included."""
    alive = []
    for process in psutil.process_iter(["cwd", "status"]):
        if process.info["cwd"] == str(folder) and process.info["status"] != psutil.STATUS_ZOMBIE:
            alive.append(process)
    return alive


@pytest.fixture(autouse=True)
def _no_process_outlives_the_run(tmp_path):
    yield
    left = survivors(tmp_path)
    for process in left:
        process.kill()
    assert left == []


def stats(run, round_name, name):
    return json.loads((run.folder / "logs" / round_name / f"{name}.txt").read_text())


def test_a_shared_service_lasts_and_an_arms_own_is_fresh_and_warm_for_each_point(tmp_path):
    gateway = service(stats_url=STATS, metrics_url=f"{OWN}/metrics", ready_url=f"{OWN}/ready")
    recipe = write_recipe(
        tmp_path,
        {"direct": SHARED, "proxy": {"url": OWN, "service": gateway}},
        models=PRICED,
        services=[service("family", name="engine", stats_url=STATS)],
        load={"concurrency": [1, 2], "sessions": 2},
    )
    run = run_here(recipe)
    rounds = [(f"m.c{lanes}.round{n}", f"m.proxy.c{lanes}") for lanes in (1, 2) for n in (0, 1)]
    shared = [stats(run, folder, "engine.stats") for folder, _ in rounds]
    own = [stats(run, folder, f"{name}.stats") for folder, name in rounds]
    assert [page["requests"] for page in shared] == [8, 14, 22, 28]
    assert [page["requests"] for page in own] == [8, 14, 8, 14]
    assert own == [stats(run, folder, f"{name}.metrics") for folder, name in rounds]
    assert len({page["pid"] for page in shared}) == 1
    assert own[0]["pid"] == own[1]["pid"] != own[2]["pid"] == own[3]["pid"]
    assert run.point("proxy", concurrency=1)["requests"] == 12
    log = (run.folder / "logs/m.proxy.c2.log").read_text()
    assert log == f"serving as {own[2]['pid']}\nleaving in good order\n"


def test_failing_to_get_stats_or_metrics_is_logged_and_loses_no_run(tmp_path):
    urls = {"stats_url": f"{OWN}/broken", "metrics_url": f"{OWN}/endless"}
    run = run_here(with_engine(tmp_path, load={"rounds": 1}, **urls))
    log = (run.folder / "logs/engine.log").read_text()
    assert run.summary["verdict"] == "pass"
    assert "could not save stats_url" in log
    assert "could not save metrics_url" in log


def test_stats_are_saved_after_a_failed_warm_up(tmp_path):
    with pytest.raises(abreast.InputError, match="http_401"):
        run_here(with_engine(tmp_path, "refuse=1", stats_url=STATS))
    assert stats(Run(tmp_path / "run"), "m.c1.round0", "engine.stats")["requests"] == 1


def test_stats_are_saved_after_a_round_that_was_broken_off(tmp_path):
    arm = {"url": OWN, "owned": False, "service": service("refuse=6", stats_url=STATS)}
    load = {"sessions": 3}
    recipe = write_recipe(tmp_path, {"a": arm}, models=PRICED, load=load, budget={"tokens": 10**6})
    run = run_here(recipe)
    assert run.summary["reasons"] == ["incomplete"]
    assert stats(run, "m.c1.round1", "m.a.c1.stats")["requests"] == 13


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"command": ["no-such-program", "{port}"]}, "status 127: cannot run no-such-program"),
        ({"command": ["sh", "-c", "echo bad flag; exit 4", "{port}"]}, "status 4: bad flag"),
        ({"command": ["sh", "{port}" + "x" * 200_000]}, "cannot be run .Argument list too long"),
        ({"ready_url": f"{OWN}/broken", "ready_timeout_s": 0.3}, "not ready after 0.3 s"),
    ],
)
def test_a_service_that_does_not_come_up_is_named_with_its_last_words(tmp_path, settings, words):
    with pytest.raises(abreast.InputError, match=f"service `engine`: .*{words}"):
        run_here(with_engine(tmp_path, **settings))
    assert Run(tmp_path / "run").records() == []
    assert abreast.verify(tmp_path / "run").verdict == "invalid"


def test_a_stranger_on_the_services_port_is_never_measured(tmp_path):
    with providing() as stranger:
        recipe = with_engine(tmp_path, port=stranger.server_port, ready_url=f"{OWN}/broken")
        with pytest.raises(abreast.InputError, match="something else already answers"):
            run_here(recipe)
    assert stranger.requests == []


def test_a_fixed_port_is_free_again_for_the_next_point(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        arm = {"url": OWN, "service": service(port=listener.getsockname()[1])}
    load = {"concurrency": [1, 2], "sessions": 2, "rounds": 1}
    run = run_here(write_recipe(tmp_path, {"a": arm}, models=PRICED, load=load))
    assert run.summary["verdict"] == "pass"


def test_a_round_is_not_kept_if_its_service_died_on_its_last_request(tmp_path):
    recipe = with_engine(tmp_path, "die=8", "family", "stubborn")
    run = run_recipe(recipe)
    assert (run.status, run.summary["reasons"]) == (3, ["incomplete"])
    assert "status 9" in run.summary["notes"][0]
    assert "out of memory" in run.summary["notes"][0]
    assert [event["round"] for event in events(run.folder, "round_finished")] == [0]
    assert survivors(tmp_path) == []


def test_a_process_that_ignores_sigterm_does_not_outlive_a_normal_end(tmp_path, monkeypatch):
    monkeypatch.setattr("abreast.services.supervisor.PATIENCE_S", 2)
    run = run_here(with_engine(tmp_path, "family", "stubborn"))
    assert run.summary["verdict"] == "pass"
    assert len(noted_pids(tmp_path)) == 6
    assert not any(map(psutil.pid_exists, noted_pids(tmp_path)))


@pytest.mark.parametrize("ending", ["SIGINT", "SIGTERM", "SIGHUP", "SIGINT twice", "SIGKILL"])
def test_no_process_or_scratch_file_outlives_a_signal(tmp_path, monkeypatch, ending):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    at_once = ending in ("SIGINT twice", "SIGKILL")
    habits = ["hang", "family", *(["stubborn"] if at_once else [])]
    load = {"grace_s": 600 if at_once else 0.05}
    with started(with_engine(tmp_path, *habits, load=load, files={"a": "b"})) as process:
        wait_until((tmp_path / "hanging").exists)
        assert len(survivors(tmp_path)) == len(noted_pids(tmp_path)) == 5 + at_once
        process.send_signal(signal.Signals[ending.split()[0]])
        if ending == "SIGINT twice":
            assert any(line.startswith("Interrupted") for line in process.stderr)
            process.send_signal(signal.SIGINT)
        assert process.wait(60) == (-9 if ending == "SIGKILL" else 130)
        assert "Traceback" not in process.stderr.read()
    if ending == "SIGKILL":
        wait_until(lambda: not survivors(tmp_path))
    assert survivors(tmp_path) == list(scratch.iterdir()) == []
    assert (tmp_path / "run/summary.json").exists() != at_once


def test_a_service_does_not_outlive_its_supervisor(tmp_path):
    with started(with_engine(tmp_path, "hang")) as process:
        wait_until((tmp_path / "hanging").exists)
        psutil.Process(noted_pids(tmp_path)[1]).kill()
        assert process.wait(60) == 3


def test_what_a_version_command_leaves_running_is_ended_and_not_waited_for(tmp_path):
    command = ["sh", "-c", "sleep 600 & echo 1.2"]
    run = run_here(with_engine(tmp_path, load={"rounds": 1}, version_command=command))
    assert run.receipt["versions"]["services"] == {"engine": "1.2"}
    assert survivors(tmp_path) == []


def test_a_version_command_that_hangs_is_ended(tmp_path, monkeypatch):
    monkeypatch.setattr("abreast.services.service._VERSION_TIMEOUT_S", 0.5)
    with pytest.raises(abreast.InputError, match=r"did not end within 0\.5 s"):
        run_here(with_engine(tmp_path, version_command=["sh", "-c", "sleep 600 & wait"]))
    assert survivors(tmp_path) == []


def test_a_service_that_starts_but_refuses_its_probes_may_lack_a_variable(tmp_path):
    arms = {"only": {"url": "http://127.0.0.1:{port}/v1", "service": service("refuse=1")}}
    with pytest.raises(abreast.InputError, match=r"http_401.*failed a probe.*env\.NAME"):
        abreast.run(write_recipe(tmp_path, arms), out=tmp_path / "run")
