import gzip
import json
import random
import resource
import signal
import threading
from collections import Counter
from time import sleep

import pytest
from support.command import Run, run_recipe, small_trace, write_recipe
from support.command import abreast as command
from support.lifecycle import (
    PRICED,
    contents,
    discarded,
    events,
    run_here,
    started,
    wait_until,
    whole_lines,
)
from support.provider import providing

import abreast

pytestmark = pytest.mark.slow

ARMS, ROUNDS, TURNS = ("direct", "proxy"), 3, 3
PROBES = 2 * len(ARMS)
PER_ROUND = TURNS * len(ARMS)
RESULTS = {"summary.json", "report.md", "report.html", "junit.xml", "SHA256SUMS"}


def recipe_for(folder, provider, **settings):
    arms = {name: provider.url(name) for name in ARMS}
    usual = {"load": {"rounds": ROUNDS}, "models": PRICED, "traces": [small_trace()]}
    return write_recipe(folder, arms, **usual | settings)


def assert_whole(run):
    """Every request is there once, and the evidence holds."""
    played = Counter((r["arm"], r["round"], r["turn"]) for r in run.records(phase="measure"))
    assert played == {(a, r, t): 1 for a in ARMS for r in range(ROUNDS) for t in range(TURNS)}
    assert run.summary["verdict"] == "pass"
    assert [point["requests"] for point in run.summary["points"]] == [ROUNDS * TURNS] * len(ARMS)
    assert abreast.verify(run.folder).problems == []
    assert not list(run.folder.rglob("*.partial"))


def kept_records(folder):
    size = max((event["records_bytes"] for event in events(folder, "round_finished")), default=0)
    return (folder / "records.jsonl").read_bytes()[:size] if size else b""


class Holdup:
    """Keeps one request of the second round's second arm waiting."""

    number = PROBES + PER_ROUND + TURNS + 2

    def __init__(self):
        self.reached, self.released = threading.Event(), threading.Event()

    def __call__(self, request):
        if request.number == self.number:
            self.reached.set()
            self.released.wait(60)

    def interrupt(self, process):
        assert self.reached.wait(60)
        process.send_signal(signal.SIGINT)
        assert any(line.startswith("Interrupted: finishing") for line in process.stderr)


def test_the_first_interrupt_drains_and_saves_and_the_run_can_go_on(tmp_path):
    with providing(holdup := Holdup()) as provider:
        recipe, run = recipe_for(tmp_path, provider), Run(tmp_path / "run")
        with started(recipe) as process:
            holdup.interrupt(process)
            holdup.released.set()
            assert "--resume" in process.stderr.read()
            assert process.wait(60) == 130
        assert (run.summary["verdict"], run.summary["reasons"]) == ("invalid", ["incomplete"])
        assert len(provider.requests) == len(run.records(ok=True)) == holdup.number
        assert abreast.verify(run.folder).intact
        run_here(recipe, resume=True)

    assert_whole(run)
    assert [(r["arm"], r["round"]) for r in discarded(run.folder)] == [
        *[("proxy", 1)] * TURNS,
        *[("direct", 1)] * 2,
    ]
    spend = run.summary["discarded"]
    assert (spend["requests"], spend["input_tokens"], spend["cost_usd"]) == (5, 100, 0.00014)
    salts = [request.body["messages"][0]["content"] for request in provider.requests]
    assert len(salts) == holdup.number + PROBES + 2 * PER_ROUND
    assert set(salts[: holdup.number]).isdisjoint(salts[holdup.number :])


def test_the_second_interrupt_exits_without_waiting_and_report_still_works(tmp_path):
    with providing(holdup := Holdup()) as provider:
        recipe = recipe_for(tmp_path, provider, load={"rounds": ROUNDS, "grace_s": 600})
        with started(recipe) as process:
            holdup.interrupt(process)
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 130
            assert "Traceback" not in process.stderr.read()
        holdup.released.set()
        assert RESULTS.isdisjoint(contents(tmp_path / "run"))
        report = command("report", tmp_path / "run", "--json")
        assert (report.returncode, json.loads(report.stdout)["reasons"]) == (3, ["incomplete"])
        assert [point["rounds"] for point in json.loads(report.stdout)["points"]] == [1, 1]
        assert_whole(run_here(recipe, resume=True))


def test_a_hangup_is_ignored_under_nohup(tmp_path):
    def nohup():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)

    with (
        providing(holdup := Holdup()) as provider,
        started(recipe_for(tmp_path, provider), preexec_fn=nohup) as process,
    ):
        assert holdup.reached.wait(60)
        process.send_signal(signal.SIGHUP)
        holdup.released.set()
        assert process.wait(60) == 0


def moment(seed, folder):
    """Return a sign on disk of some stage of a run, and how long after it to strike."""
    chance = random.Random(seed)
    if seed < 2:
        return lambda: True, chance.uniform(0, 1)
    if seed < 5:
        return (folder / ["", "recipe.toml", "receipt.json"][seed - 2]).exists, 0
    if seed < 16:
        count = chance.randrange(1, PROBES + ROUNDS * PER_ROUND)
        return lambda: len(whole_lines(folder / "records.jsonl")) >= count, chance.uniform(0, 0.005)
    if seed < 18:
        return lambda: len(events(folder, "round_finished")) == ROUNDS, chance.uniform(0, 0.01)
    return (folder / ["report.md", "summary.json"][seed - 18]).exists, 0


@pytest.mark.parametrize("seed", range(20))
def test_a_killed_run_resumes_with_nothing_lost_and_nothing_counted_twice(tmp_path, seed):
    folder = tmp_path / "run"
    sign, delay_s = moment(seed, folder)
    # A cold start is paid for where the kill lands in it, and for one more.
    cold = seed in (0, 1, 12)
    with providing(lambda _: sleep(0.003)) as provider:
        recipe = recipe_for(tmp_path, provider)
        with started(recipe, cold=cold) as process:
            wait_until(sign)
            sleep(delay_s)
        assert process.returncode in (-signal.SIGKILL, 0)
        finished, kept = len(events(folder, "round_finished")), kept_records(folder)
        broken = whole_lines(folder / "records.jsonl")[kept.count(b"\n") :]
        if (folder / "summary.json").exists():
            assert Run(folder).summary["verdict"] == "pass"
        if (folder / "receipt.json").exists():
            assert abreast.summarise(folder).verdict == ("invalid", "pass")[finished == ROUNDS]
        assert run_recipe(recipe, "--resume", cold=seed == 12).status == 0

    assert_whole(run := Run(folder))
    assert (folder / "records.jsonl").read_bytes().startswith(kept)
    assert [event["round"] for event in events(folder, "round_finished")] == [*range(ROUNDS)]
    assert discarded(folder) == broken
    assert run.summary["discarded"]["input_tokens"] == 20 * len(broken)
    # Only the one request that was in flight can have gone unrecorded, and none was sent twice.
    assert len(provider.requests) - len(run.records()) - len(broken) in (0, 1)
    assert len({str(request.body) for request in provider.requests}) == len(provider.requests)


@pytest.fixture
def finished(tmp_path):
    with providing() as provider:
        recipe = recipe_for(tmp_path, provider)
        run = run_here(recipe)
        provider.requests.clear()
        yield recipe, run, provider.requests


def unseal(folder):
    for name in RESULTS:
        (folder / name).unlink()


@pytest.mark.parametrize("name", ["records.jsonl", "journal.jsonl"])
def test_a_torn_last_line_costs_only_the_last_round(finished, name):
    recipe, run, sent = finished
    unseal(run.folder)
    (run.folder / name).write_bytes((run.folder / name).read_bytes()[:-20])
    before = run.folder.joinpath("records.jsonl").read_bytes().splitlines()[:-PER_ROUND]
    assert abreast.summarise(run.folder).reasons == ["incomplete"]
    assert_whole(run_here(recipe, resume=True))
    assert run.folder.joinpath("records.jsonl").read_bytes().splitlines()[: len(before)] == before
    assert len(sent) == PROBES + PER_ROUND


@pytest.mark.parametrize("sealed", [True, False])
def test_resuming_a_run_with_no_round_left_sends_nothing(finished, sealed):
    recipe, run, sent = finished
    before = contents(run.folder)
    if not sealed:
        unseal(run.folder)
        (run.folder / ".ledgers.json.partial").touch()
    again = run_here(recipe, resume=True)
    assert_whole(again)
    assert sent == []
    assert ("complete already" in again.stderr) == (contents(run.folder) == before) == sealed


def test_resuming_does_not_put_a_new_seal_on_a_changed_run(finished):
    recipe, run, _ = finished
    records = run.folder / "records.jsonl"
    records.write_text(records.read_text().replace('"output_tokens":4', '"output_tokens":9'))
    with pytest.raises(abreast.EvidenceError, match=r"changed since: records\.jsonl"):
        run_here(recipe, resume=True)
    assert not abreast.verify(run.folder).intact


def test_resuming_does_not_spoil_a_compressed_copy(finished):
    recipe, run, _ = finished
    records = run.folder / "records.jsonl"
    records.with_suffix(".jsonl.gz").write_bytes(gzip.compress(records.read_bytes()))
    records.unlink()
    assert "complete already" in run_here(recipe, resume=True).stderr
    unseal(run.folder)
    before = contents(run.folder)
    with pytest.raises(abreast.InputError, match="Decompress it first"):
        run_here(recipe, resume=True)
    assert contents(run.folder) == before


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        ("recipe.toml", "rounds = 3", "rounds = 4", "another recipe"),
        ("traces.jsonl", '"out": 8', '"out": 9', "other traces"),
    ],
)
def test_resuming_with_another_recipe_is_refused(finished, name, old, new, words):
    recipe, run, sent = finished
    unseal(run.folder)
    before, path = contents(run.folder), recipe.with_name(name)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(abreast.InputError, match=words):
        run_here(recipe, resume=True)
    assert (contents(run.folder), sent) == (before, [])


def test_resuming_without_a_folder_finds_the_latest_run_of_the_recipe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with providing() as provider:
        recipe = recipe_for(tmp_path, provider)
        with pytest.raises(abreast.InputError, match="no run of this recipe is here"):
            abreast.run(recipe, resume=True)
        first = abreast.run(recipe).folder
        unseal(first)
        assert abreast.run(recipe, resume=True).folder == first


def run_with_files_limited(recipe, size, *arguments):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    # Python would cut its own cached bytecode short without noticing.
    run = run_recipe(recipe, *arguments, preexec_fn=limit, env={"PYTHONDONTWRITEBYTECODE": "1"})
    assert (run.status, run.stdout) == (3, "")
    [message] = [line for line in run.stderr.splitlines() if "requests" not in line]
    assert message.endswith("then run the same command with --resume.")
    return run, message


def test_a_disk_that_is_full_from_the_start_is_one_message(tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20))

    with providing() as provider:
        recipe = recipe_for(tmp_path, provider)
        run = run_recipe(recipe, preexec_fn=limit, env={"PYTHONDONTWRITEBYTECODE": "1"})
    assert run.status in (2, 3)
    assert "File too large" in run.stderr


def test_a_disk_that_fills_during_the_run_stops_it_and_resuming_completes(tmp_path):
    with providing() as provider:
        recipe = recipe_for(tmp_path, provider)
        run, message = run_with_files_limited(recipe, 14_000)
        assert "records.jsonl: cannot be written (File too large)" in message
        assert RESULTS.isdisjoint(contents(run.folder))
        assert len(provider.requests) == len(whole_lines(run.folder / "records.jsonl")) + 1
        assert (kept := kept_records(run.folder))
        assert_whole(run_here(recipe, resume=True))
    assert (run.folder / "records.jsonl").read_bytes().startswith(kept)


def test_a_disk_that_fills_under_the_summary_leaves_no_half_written_file(finished):
    recipe, run, sent = finished
    sizes = {name: len(data) for name, data in contents(run.folder).items()}
    unseal(run.folder)
    run, message = run_with_files_limited(recipe, sizes["summary.json"] - 100, "--resume")
    assert "cannot be written (File too large)" in message
    left = {name: len(data) for name, data in contents(run.folder).items()}
    assert set(left) <= set(sizes) - {"summary.json", "SHA256SUMS"}
    assert all(left[name] >= sizes[name] for name in left)
    assert_whole(run_here(recipe, resume=True))
    assert sent == []
