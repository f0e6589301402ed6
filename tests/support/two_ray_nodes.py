"""Runs on a real Ray cluster of two nodes. A script, for a network that has only loopback.

Usage: python -m support.two_ray_nodes SCRATCH
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from time import monotonic

import psutil

import abreast
from support.command import Run, run_recipe, small_trace, write_recipe
from support.lifecycle import PRICED, discarded, events, started, wait_until, whole_lines
from support.servers import running_yardstick
from support.workers import is_alive, workers_under

HEAD = "127.0.0.1:6379"
KEY = "sk-kept-out-of-rays-logs"


def stay_local(scratch):
    """Without the file, Ray asks cloud metadata addresses where it runs."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    (home := scratch / "home").mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    os.environ.pop("RAY_ADDRESS", None)
    os.environ.update(HOME=str(home), RAY_TMPDIR=str(scratch), RAY_USAGE_STATS_ENABLED="0")
    os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")


@contextlib.contextmanager
def two_nodes():
    """Yield each node's raylet. With those settings, `ray start` would make only a head."""
    from ray.cluster_utils import Cluster

    cluster, raylets = Cluster(), []
    try:
        for own in ({"gcs_server_port": 6379, "include_dashboard": False}, {}):
            node = cluster.add_node(num_cpus=2, object_store_memory=80 << 20, **own)
            raylets.append(psutil.Process(node.all_processes["raylet"][0].process.pid))
        yield raylets
    finally:
        for raylet in raylets:
            kill_tree(raylet)
        for node in cluster.list_all_nodes():
            node.kill_all_processes(check_alive=False, allow_graceful=False)


def kill_tree(root):
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def recipe(folder, yardstick, **settings):
    arm = {"url": yardstick.url("ttft=50"), "api_key_env": "ARM_KEY"}
    return write_recipe(
        folder,
        {"direct": arm, "hosted": arm | {"owned": False}},
        traces=[small_trace(name, turns=6) for name in "abc"],
        load={"concurrency": 4, "sessions": 8, "rounds": 3},
        models=PRICED,
        budget={"tokens": 10**7},
        **{"workers": 2, "ray": HEAD} | settings,
    )


def mid_round(folder, process):
    """Wait for the second round, since a worker that is lost between two voids neither."""

    def reached():
        assert process.poll() is None, process.stderr.read()
        return any(record["round"] == 1 for record in whole_lines(folder / "records.jsonl"))

    wait_until(reached, 120)


def mistakes_get_one_message(scratch, yardstick):
    sent = len(yardstick.log())
    too_many = run_recipe(recipe(scratch / "too-many", yardstick, workers=4))
    assert (too_many.status, "each worker takes one" in too_many.stderr) == (2, True), too_many
    nowhere = run_recipe(recipe(scratch / "nowhere", yardstick, ray="127.0.0.1:1"))
    assert (nowhere.status, "cannot be joined" in nowhere.stderr) == (2, True), nowhere
    not_ray = run_recipe(recipe(scratch / "not-ray", yardstick, ray=yardstick.base[7:]))
    assert (not_ray.status, "cannot be joined" in not_ray.stderr) == (2, True), not_ray
    assert len(yardstick.log()) == sent


def no_worker_outlives_abreast(scratch, yardstick, nodes, number):
    path = recipe(scratch / number.name, yardstick)
    with started(path) as process:
        mid_round(path.parent / "run", process)
        workers = [worker for each in nodes for worker in workers_under(each)]
        assert len(workers) == 2
        process.send_signal(number)
        status = process.wait(60)
    wait_until(lambda: not any(map(is_alive, workers)), 30)
    if number != signal.SIGKILL:
        assert status == 130
        assert {record["ok"] for record in Run(path.parent / "run").records()} == {True}


def a_lost_node_costs_one_round(scratch, yardstick, nodes):
    path = recipe(scratch / "lost", yardstick)
    run = Run(path.parent / "run")
    with started(path, "--json") as process:
        mid_round(run.folder, process)
        assert [len(workers_under(each)) for each in nodes] == [1, 1]
        kill_tree(nodes[1])
        printed, errors = process.communicate(timeout=180)
    assert process.returncode == 0, errors
    *firsts, replacement = events(run.folder, "worker_joined")
    node_of = {each["worker"]: each["node"] for each in firsts}
    assert sorted(node_of.values()) == [0, 1]
    assert replacement["node"] != node_of[replacement["worker"]]
    print("send lag, median ms:", [point["send_lag_ms"]["p50"] for point in run.summary["points"]])
    assert [event["round"] for event in events(run.folder, "round_voided")] == [1]
    assert {record["round"] for record in discarded(run.folder)} == {1}
    assert len(run.records(phase="measure", ok=True)) == 2 * 3 * 8 * 6
    assert json.loads(printed)["verdict"] == "pass"
    assert abreast.verify(run.folder).intact


def main(scratch):
    stay_local(scratch)
    with contextlib.ExitStack() as stack:
        enter, began = stack.enter_context, monotonic()
        yardstick = enter(running_yardstick(scratch / "yardstick.jsonl"))
        nodes = enter(two_nodes())
        os.environ["ARM_KEY"] = KEY  # which the nodes do not have
        for step, *arguments in (
            (no_worker_outlives_abreast, nodes, signal.SIGTERM),
            (no_worker_outlives_abreast, nodes, signal.SIGKILL),
            (a_lost_node_costs_one_round, nodes),
            (mistakes_get_one_message,),
        ):
            step(scratch, yardstick, *arguments)
            print(f"{monotonic() - began:.0f} s: {step.__name__}", flush=True)
    assert list(scratch.glob("ray/session_2*/logs/raylet.out"))
    assert subprocess.run(["grep", "-rq", "-D", "skip", KEY, scratch]).returncode == 1


if __name__ == "__main__":
    main(Path(sys.argv[1]))
