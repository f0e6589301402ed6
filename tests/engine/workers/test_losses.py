import os
import signal

import psutil
import pytest
from support.command import Run, small_trace, write_recipe
from support.lifecycle import PRICED, discarded, events, run_here, started, wait_until, whole_lines
from support.servers import running_yardstick
from support.workers import is_alive, workers_under

import abreast
from abreast.engine.workers import protocol
from abreast.runner import rounds
from abreast.runner.progress import PacedRecorder

pytestmark = pytest.mark.slow

REQUESTS_A_ROUND = 2 * 2 * 4


def recipe_for(folder, url, rounds=3, **settings):
    return write_recipe(
        folder,
        {"a": url, "b": url},
        traces=[small_trace(turns=4, out=2)],
        load={"concurrency": 2, "sessions": 2, "rounds": rounds},
        **{"models": PRICED, "budget": {"tokens": 10**7}, "workers": 2} | settings,
    )


def after_records(patch, *steps):
    """Each step is a round, an arm, and what happens after the first record of their share."""
    left, record = list(steps), PacedRecorder.record

    def record_then_act(self, each):
        record(self, each)
        if left and left[0][:2] == (each.round, each.arm) and each.phase == "measure" and each.ok:
            left.pop(0)[2]()

    patch.setattr(PacedRecorder, "record", record_then_act)


def signal_a_worker(number):
    return lambda: max(workers_under(psutil.Process()), key=lambda p: p.pid).send_signal(number)


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    """A worker is killed in round 1. In round 2 one falls silent, and its replacement is killed."""
    folder = tmp_path_factory.mktemp("troubled")
    with (
        running_yardstick(folder / "log") as yardstick,
        pytest.MonkeyPatch.context() as patch,
    ):

        def silence():
            signal_a_worker(signal.SIGSTOP)()
            patch.setattr(protocol, "BEATS_UNTIL_WORKER_IS_LOST", 3)

        kill = signal_a_worker(signal.SIGKILL)
        patch.setattr(rounds, "TRIES_OF_A_ROUND", 2)
        after_records(patch, (1, "a", kill), (2, "b", silence), (2, "a", kill))
        url = yardstick.url("ttft=30")
        run = run_here(recipe_for(folder, url))
        stopped = run.summary, abreast.verify(run.folder), workers_under(psutil.Process())
        run_here(recipe_for(folder, url, workers=1), resume=True)
        return run, stopped, yardstick.log()


def test_a_lost_worker_voids_only_its_round(troubled):
    run, _, _ = troubled
    killed, silent = events(run.folder, "round_voided")
    assert (killed["round"], silent["round"]) == (1, 2)
    assert "has gone" in killed["reason"]
    assert "silent" in silent["reason"]
    assert len(events(run.folder, "worker_joined")) == 4
    assert {record["round"] for record in discarded(run.folder)} == {1, 2}
    for round_ in range(3):
        assert len(run.records(phase="measure", round=round_)) == REQUESTS_A_ROUND
    assert all(record["ok"] for record in run.records())
    assert sum("was set aside" in note for note in run.summary["notes"]) == 2


def test_a_round_that_keeps_losing_workers_stops_a_run_that_verifies_and_resumes(troubled):
    run, (summary, verification, workers), _ = troubled
    assert "that round has now failed 2 times" in summary["notes"][0]
    assert verification.intact
    assert workers == []
    assert sorted(path.name for path in run.folder.glob("discarded/*")) == [
        f"attempt-{number}.jsonl" for number in (1, 2, 3)
    ]
    assert run.summary["verdict"] == "pass"
    assert abreast.verify(run.folder).intact


def test_a_round_that_is_redone_repeats_no_prompt(troubled):
    _, _, log = troubled
    assert len({str(row["body"]) for row in log}) == len(log) > 4 * REQUESTS_A_ROUND


def test_what_a_voided_round_spent_still_counts(troubled):
    run, _, log = troubled
    set_aside = discarded(run.folder)
    assert run.summary["discarded"]["requests"] == len(set_aside)
    assert len(run.records()) + len(set_aside) >= len(log)
    served = sum(row["prompt_tokens"] + row["max_tokens"] for row in log)
    assert events(run.folder, "committed")[-1]["tokens"] >= served


def test_ctrl_c_lets_every_workers_requests_finish(tmp_path, yardstick, monkeypatch):
    after_records(monkeypatch, (0, "a", lambda: os.kill(os.getpid(), signal.SIGINT)))
    result = abreast.run(recipe_for(tmp_path, yardstick.url("ttft=150")), out=tmp_path / "run")
    run = Run(result.folder)
    assert result.interrupted
    assert 2 <= len(run.records(phase="measure")) < REQUESTS_A_ROUND / 2
    assert len(run.records(ok=True)) == len(run.records()) == len(yardstick.log())


def test_no_worker_outlives_a_killed_abreast(tmp_path, yardstick):
    with started(recipe_for(tmp_path, yardstick.url(), rounds=1000)) as process:
        records = tmp_path / "run/records.jsonl"
        wait_until(lambda: any(each["phase"] == "measure" for each in whole_lines(records)))
        workers = workers_under(process)
        process.kill()
    assert len(workers) == 2
    wait_until(lambda: not any(map(is_alive, workers)), protocol.BEATS_UNTIL_WORKER_LEAVES - 5)
