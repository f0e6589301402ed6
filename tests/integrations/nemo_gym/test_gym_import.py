import gzip
import json
import statistics
from decimal import Decimal

import pytest
from support.command import Run, read_lines
from support.gym_folders import (
    CONDITION,
    FAILURES,
    INPUTS,
    METRICS,
    ROLLOUTS,
    ROUTES,
    STATS,
    edit_json,
    edit_lines,
    key_of,
    question,
    text_under,
    use,
    write_folder,
)
from typer.testing import CliRunner

import abreast
from abreast.cli import importing

ARMS = ("strong-only", "policy-model")


def by_the_command(folders, out, price):
    words = ["gym", *map(str, folders), "--out", str(out), "--price", price]
    done = CliRunner().invoke(importing.importers, words, catch_exceptions=False)
    return Run(out, done.exit_code, done.stdout, done.stderr), folders


@pytest.fixture(scope="module")
def real(shared, tmp_path_factory):
    folders = [shared / "stack/gym-run" / arm for arm in ARMS]
    return by_the_command(folders, tmp_path_factory.mktemp("run"), "smollm2-360m=1,10")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Nine questions, twice each. The last is too long for any model."""
    root, words = tmp_path_factory.mktemp("made"), "it exceeds the available context size"
    fixed = write_folder(root / "fixed", [*["00"] * 7, "10", "FF"], words=words)
    rewards = ["11", "10", *["00"] * 5, "01", "FF"]
    routed = write_folder(root / "routed", rewards, ("small",) * 3 + ("big",), True, words)
    edit_json(fixed / STATS, models={"big": use(16, errors=2)})
    edit_json(
        routed / STATS,
        classifier={"models": {"judge": use(16, 200, 20, errors=2)}, "total_errors": 2},
        routing_overhead={"count": 16, "total_ms": 4000.0},
    )
    decision = 'INFO route: Model selected algorithm="llm_task_classifier" target=big confidence='
    (routed / "switchyard.log").write_text(f"{decision}0.9\n" * 13 + f"{decision}0.0\n" * 3)
    return by_the_command([fixed, routed], tmp_path_factory.mktemp("run"), "big=1,10")


@pytest.fixture(params=["made", pytest.param("real", marks=pytest.mark.real_data)])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def pair(tmp_path):
    return [
        write_folder(tmp_path / "fixed", ["11", "10", "00"]),
        write_folder(tmp_path / "routed", ["10", "11", "01"], ("small", "big"), judged=True),
    ]


def imported(folders, **options):
    return Run(abreast.import_gym(folders, out=folders[0].parent / "run", **options).folder)


def test_a_run_gives_the_figures_of_its_folders(made):
    run, _ = made
    reward, fixed, routed = run.comparison("routed")["reward"], *map(run.point, ("fixed", "routed"))
    assert [reward[name] for name in ("pairs", "wins", "ties", "losses")] == [16, 4, 11, 1]
    for point in (fixed, routed):
        coverage = [point["coverage"][name] for name in ("expected", "completed", "failed")]
        assert (coverage, point["answer_tokens"]) == ([18, 16, 2], 16 * 110)
    assert (fixed["mean_reward"], routed["mean_reward"]) == (1 / 16, 4 / 16)
    assert routed["served_models"] == {"small": 12, "big": 4}
    assert [use["errors"] for use in fixed["by_model"]] == [2]
    wanted = {
        "classifier_tokens": 16 * 220,
        "overhead_ms": 250,
        "classifier_errors": 2,
        "fail_opens": {},
        "unusable_verdicts": 3,
    }
    assert {name: routed["routing"][name] for name in wanted} == wanted
    assert {record["e2e_ms"] for record in run.records(ok=True)} == {500}
    assert (fixed["cost_usd"], routed["cost_usd"]) == (16 * (100 + 10 * 10) / 1e6, None)
    report = (run.folder / "report.md").read_text()
    assert "4/11/1" in report and "3,520" in report


@pytest.mark.real_data
def test_a_real_run_gives_its_published_figures(real):
    run, _ = real
    reward = run.comparison("policy-model")["reward"]
    assert [reward[name] for name in ("pairs", "wins", "ties", "losses")] == [16, 4, 12, 0]

    def table(arm):
        point, answered = run.point(arm), run.records(arm=arm, ok=True)
        by_repeat = ([r["e2e_ms"] for r in answered if r["turn"] == turn] for turn in (0, 1))
        return {
            "coverage": [point["coverage"][name] for name in ("expected", "completed", "failed")],
            "reward": point["mean_reward"],
            "answered by": point["served_models"],
            "tokens": (point["answer_tokens"], point["routing"]["classifier_tokens"]),
            "latency": [round(statistics.mean(each)) for each in by_repeat],
            "overhead": round(point["routing"]["overhead_ms"], 2),
            "errors": sum(use["errors"] for use in point["by_model"] if use["role"] == "answer"),
            "classifier errors": point["routing"]["classifier_errors"],
            "fail-opens": (point["routing"]["fail_opens"], point["routing"]["unusable_verdicts"]),
        }

    assert table("strong-only") == {
        "coverage": [18, 16, 2],
        "reward": 0,
        "answered by": {"smollm2-360m": 16},
        "tokens": (1932, 0),
        "latency": [2239, 492],
        "overhead": 0.27,
        "errors": 2,
        "classifier errors": 0,
        "fail-opens": ({}, 0),
    }
    assert table("policy-model") == {
        "coverage": [18, 16, 2],
        "reward": 0.25,
        "answered by": {"smollm2-135m": 12, "smollm2-360m": 4},
        "tokens": (1932, 3786),
        "latency": [2890, 1478],
        "overhead": 1529.33,
        "errors": 0,
        "classifier errors": 2,
        "fail-opens": ({}, 2),
    }
    assert run.point("strong-only")["cost_usd"] == (1820 * 1 + 112 * 10) / 1e6
    assert run.point("policy-model")["cost_usd"] is None
    report = (run.folder / "report.md").read_text()
    assert "4/12/0" in report and "3,786" in report


def test_missing_rollouts_make_it_invalid_unless_they_are_allowed(either, tmp_path):
    run, folders = either
    assert (run.status, run.summary["verdict"]) == (3, "invalid")
    assert run.summary["reasons"] == ["incomplete"]
    assert "in reward: on 8 tasks it loses at most" in " ".join(run.stdout.split())
    assert abreast.verify(run.folder).intact
    allowed = abreast.import_gym(folders, out=tmp_path / "allowed", max_missing=0.12)
    assert allowed.summary.verdict == "pass"


def test_a_failure_has_its_true_status_and_no_reward(either):
    run, _ = either
    failed = run.records(ok=False)
    assert {(r["session"], r["status"], r["reward"], r["input_tokens"]) for r in failed} == {
        ("8", 400, None, None)
    }
    assert len(failed) == 4
    assert all("exceeds the available context size" in record["error"] for record in failed)
    assert {record["ttft_ms"] for record in run.records()} == {None}


def test_no_question_reply_or_path_is_kept(either):
    run, folders = either
    kept = text_under(run.folder)
    questions = {row["question"][:25] for row in read_lines(folders[0] / INPUTS)}
    private = (*questions, "boxed{A", str(folders[0].parent), str(run.folder.parent))
    assert [text for text in private if text in kept] == []


def test_cost_per_correct_answer_includes_the_classifier_and_a_third_arm_is_the_cheap_one(pair):
    cheap = write_folder(pair[0].parent / "cheap", ["10", "00", "00"], ("small",))
    rates = {"big": (10, 100), "small": (1, 10), "judge": (1, 10)}
    prices = {name: {"input": i, "output": Decimal(o)} for name, (i, o) in rates.items()}
    run = imported([*pair, cheap], prices=prices)
    big, small, judge = 2000e-6, 200e-6, 400e-6
    expected = (2 * big + 4 * small + 6 * judge) / 4
    assert run.point("routed")["usd_per_correct"] == pytest.approx(expected)
    assert run.point("routed")["reward_by_subject"] == {"ships": 0.5, "weather": 1.0}
    assert run.comparison("routed")["mix"]["cheap"] == "cheap"


def test_absent_failed_and_masked_rollouts_are_never_zeros(tmp_path):
    folders = [
        write_folder(tmp_path / "fixed", ["11", "11"]),
        write_folder(tmp_path / "routed", ["1-", "F0"]),
    ]
    edit_lines(folders[1] / ROLLOUTS, lambda rows: rows[1].update(mask_sample=True))
    point = imported(folders).point("routed")
    assert point["coverage"] == {
        "cut": 0,
        "ungraded": 0,
        "expected": 4,
        "completed": 1,
        "failed": 2,
        "missing": 1,
        "unpaired": 0,
    }
    assert (point["mean_reward"], point["errors"]) == (1, {"http_400": 1, "gym": 1})


def test_the_zeros_that_stand_for_absent_usage_are_unknown(pair):
    zeros = {"tokens_in": 0, "tokens_out": 0}
    edit_lines(
        pair[1] / ROLLOUTS, lambda rows: rows[0]["ng_model_call_capture"]["metrics"].update(zeros)
    )
    [record] = imported(pair).records(arm="routed", session="0", turn=0)
    assert (record["input_tokens"], record["output_tokens"], record["reward"]) == (None, None, 1)


def test_hidden_retries_are_counted_from_switchyards_log_or_else_are_unknown(pair):
    for folder in pair:
        edit_json(folder / STATS, models={"any": use(6, errors=2)})
    tries = [("failed", "0-1"), ("failed", "0-1"), ("handled", "0-1"), ("handled", "1-0")]
    lines = (f'LLM request {how} status=0 session_id="{rollout}"\n' for how, rollout in tries)
    (pair[1] / "switchyard.log").write_text("".join(lines))
    run = imported(pair)
    [finished] = [line for line in read_lines(run.folder / "journal.jsonl") if "arms" in line]
    assert [arm["retries"] for arm in finished["arms"]] == [None, 2]


def test_a_failure_that_a_resumed_gym_made_good_is_completed(pair):
    edit_lines(pair[1] / FAILURES, lambda rows: rows.append(key_of(0, 0)))
    edit_lines(pair[1] / ROLLOUTS, lambda rows: rows[0].update(_ng_attempt_index=1))
    run = imported(pair)
    assert run.point("routed")["coverage"]["completed"] == 6
    assert any("Gym was resumed and made 1 failed" in note for note in run.summary["notes"])


def test_files_load_alike_compressed_reordered_or_saved_on_windows(pair):
    (pair[0] / f"{ROLLOUTS}.gz").write_bytes(gzip.compress((pair[0] / ROLLOUTS).read_bytes()))
    (pair[0] / ROLLOUTS).unlink()
    for name in (INPUTS, ROLLOUTS, CONDITION, STATS, METRICS):
        lines = (pair[1] / name).read_text().splitlines()[::-1]
        (pair[1] / name).write_text("\ufeff" + "\r\n\r\n".join(lines))
    reward = imported(pair).comparison("routed")["reward"]
    assert (reward["wins"], reward["ties"], reward["losses"]) == (2, 3, 1)


def test_keys_in_the_routes_and_questions_in_errors_are_left_out(tmp_path):
    echo = f"cannot serve {json.dumps(json.dumps(question(1)))}"
    folders = [write_folder(tmp_path / name, ["1", "F"], words=echo) for name in ("a", "b")]
    secrets = (
        'extra_headers = { x-team = "opensesame" }\n'
        'api_key = "hunter2hunter2"  # was rosebud1941\n'
        '[llm_clients.other]\nbase_url = "https://me:swordfish@127.0.0.1:9/v1"\n'
    )
    for folder in folders:
        (folder / "routes.toml").write_text(ROUTES + secrets)
    run = imported(folders)
    kept = text_under(run.folder)
    assert "llm_clients.other" in kept
    private = ("opensesame", "hunter2", "rosebud", "swordfish", "steered", "lighthouse")
    assert [word for word in private if word in kept] == []
    assert run.point("b")["errors"] == {"http_400": 1}


@pytest.mark.parametrize(
    ("choose", "options", "words"),
    [
        (lambda a, b: [a], {}, "at least two folders"),
        (lambda a, b: [a, a], {}, "named twice"),
        (lambda a, b: [a, b.parent], {}, "not a NeMo Gym result folder"),
        (lambda a, b: [a, b], {"max_missing": 5}, "from 0 to 1"),
        (lambda a, b: [a, b], {"prices": {"smal": {"input": 1, "output": 1}}}, "mean `small`"),
    ],
)
def test_a_mistaken_argument_writes_nothing(pair, tmp_path, choose, options, words):
    with pytest.raises(abreast.InputError, match=words):
        imported(choose(*pair), **options)
    assert not (tmp_path / "run").exists()
