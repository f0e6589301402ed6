"""One run with two workers: it meets the cap, then a Retry-After, and at last its budget."""

import pytest
from support.command import with_subagents, write_recipe
from support.lifecycle import PRICED, events, run_here
from support.servers import running_yardstick

BUDGET = 25_000


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    with running_yardstick(folder / "log.jsonl") as yardstick:
        url = yardstick.url("ttft=200", "fail=40", "how=429")
        recipe = write_recipe(
            folder,
            {"hosted": {"url": url, "owned": False}},
            traces=[with_subagents(7, out=2)],
            workload={"idle_cap_s": 0},
            load={"concurrency": 2, "sessions": 2, "rounds": 20},
            models=PRICED,
            budget={"tokens": BUDGET},
            workers=2,
        )
        return run_here(recipe), yardstick.log()


def test_the_cap_holds_across_workers_though_neither_would_reach_it_alone(played):
    run, log = played
    assert max(row["open"] for row in log) == 8
    assert max(record["in_flight"] for record in run.records()) == 8
    assert run.point("hosted")["throttled_s"] > 0.1
    assert max(record["throttled_ms"] for record in run.records()) > 100
    assert {record["throttled_ms"] for record in run.records(round=0, turn=1)} == {0}


def test_one_workers_retry_after_pauses_the_other_too(played):
    _, log = played
    refused = min(row["began"] for row in log if row["fault"])
    # Up to a cap's worth may have been let through before the refusal was read.
    assert len([row for row in log if refused < row["began"] < refused + 1]) < 8
    assert max(row["began"] for row in log) > refused + 1


def test_the_budget_holds_across_workers_and_every_request_has_its_record(played):
    run, log = played
    served = sum(row["prompt_tokens"] + row["max_tokens"] for row in log)
    assert 0.9 * BUDGET < served <= BUDGET
    assert max(event["tokens"] for event in events(run.folder, "committed")) <= BUDGET
    assert "the budget is spent" in events(run.folder, "stopped")[0]["reason"]
    assert len(run.records()) == len(log)
