from decimal import Decimal

import msgspec
import numpy as np
import pytest
from scipy.optimize import brentq
from support.graded import graded_run, router, simulate_misses, use
from support.made_up import made_up_run

import abreast
from abreast.analysis.arranged import Analysis
from abreast.analysis.diff import diff_runs
from abreast.analysis.reward_interval import reward_estimate
from abreast.analysis.summarise import summarise
from abreast.analysis.table import Requests
from abreast.evidence.stored import StoredRun
from abreast.records import NO_ANSWER


def big(task, repeat):
    return "big", float(task < 80)


def small(task, repeat):
    return "small", float(task < 40 or task >= 95)


def routed(task, repeat):
    return (big if 40 <= task < 70 else small)(task, repeat)


def codes(summary, arm):
    return {finding.code for finding in summary.findings if finding.arm == arm}


def interval(wins, ties, losses, repeats=1):
    deltas = np.repeat([1.0] * wins + [0.0] * ties + [-1.0] * losses, repeats)
    return reward_estimate(deltas, np.arange(len(deltas)) // repeats)


@pytest.mark.parametrize(("wins", "ties", "losses"), [(0, 100, 0), (2, 6, 0), (12, 70, 18)])
def test_with_one_repeat_the_interval_is_tangos_plus_half_a_task(wins, ties, losses):
    n = wins + ties + losses

    def tango(delta, side):  # Statistics in Medicine 17 (1998), 891-908
        b = -wins - losses + (2 * n - wins + losses) * delta
        loss = (np.sqrt(b * b + 8 * n * losses * delta * (1 - delta)) - b) / (4 * n)
        variance = n * (2 * loss + delta * (1 - delta))
        return wins - losses - n * delta - side * 1.959964 * np.sqrt(variance)

    found, seen = interval(wins, ties, losses), (wins - losses) / n
    assert found.low == pytest.approx(brentq(tango, -0.99, seen - 1e-9, 1) - 0.5 / n, abs=1e-5)
    assert found.high == pytest.approx(brentq(tango, seen + 1e-9, 0.99, -1) + 0.5 / n, abs=1e-5)


def test_repeats_that_agree_add_no_certainty():
    assert interval(2, 6, 0, repeats=50) == interval(2, 6, 0)


@pytest.mark.parametrize("counts", [(1, 0, 0), (4, 0, 0), (4, 400, 0)])
def test_a_few_wins_show_no_advantage(counts):
    assert interval(*counts).low < 0


@pytest.mark.parametrize(("tasks", "losses", "repeats"), [(20, 0.05, 1), (50, 0.25, 3)])
def test_a_true_loss_is_seldom_ruled_out(tasks, losses, repeats):
    above, below = simulate_misses(tasks, 0, losses, repeats=repeats, trials=300)
    assert max(above, below) <= 0.035


@pytest.fixture(scope="module")
def three_arms(tmp_path_factory):
    counts = router(
        answers={"big": use(30), "small": use(70)},
        classifiers={"small": use(100, tokens=90_000)},
        fail_opens={"parse_error": 3},
        unusable_verdicts=2,
    )
    arms = {"strong": big, "router": routed, "cheap": small}
    folder = tmp_path_factory.mktemp("graded") / "run"
    return graded_run(folder, arms, tasks=100, routers={"router": counts}), folder


def test_rewards_are_paired_overall_and_by_subject(three_arms):
    comparison = three_arms[0].comparisons[0]
    reward = comparison.reward
    assert (reward.wins, reward.ties, reward.losses, reward.delta) == (5, 85, 10, -0.05)
    assert (reward.baseline_mean, reward.arm_mean, comparison.pairs) == (0.8, 0.75, 100)
    assert {each.subject: each.reward.delta for each in comparison.by_subject} == {
        "even": -0.06,
        "odd": -0.04,
    }


def test_a_correct_answer_costs_the_classifier_too_and_its_tokens_stand_apart(three_arms):
    strong, point, _ = three_arms[0].points
    assert (point.answer_tokens, point.routing.classifier_tokens) == (100_000, 90_000)
    assert (point.cost_usd, point.routing.classifier_cost_usd) == (Decimal("0.37"), Decimal("0.09"))
    assert point.usd_per_correct == pytest.approx(0.46 / 75)
    assert strong.usd_per_correct == pytest.approx(1 / 80)
    assert point.routing.overhead_ms == 5
    assert [(c.model, c.role, c.calls, c.cost_usd) for c in point.by_model] == [
        ("big", "answer", 30, 0.3),
        ("small", "answer", 70, 0.07),
        ("small", "classifier", 100, 0.09),
    ]


def test_the_router_is_set_against_a_mix_of_equal_cost_and_perfect_routing(three_arms):
    with_router, with_cheap = three_arms[0].comparisons
    mix = with_router.mix
    assert (mix.strong, mix.cheap, with_cheap.mix) == ("strong", "cheap", None)
    assert mix.strong_share == pytest.approx(0.4)  # $0.46 = 0.4 × $1 + 0.6 × $0.10
    assert mix.mix_reward == pytest.approx(0.4 * 0.8 + 0.6 * 0.45)
    assert mix.over_mix.delta == pytest.approx(0.16)
    assert 0 < mix.over_mix.low < 0.16 < mix.over_mix.high
    assert (mix.perfect_reward, mix.below_perfect.delta) == (0.85, 0.1)
    assert mix.perfect_usd_per_rollout == pytest.approx(0.0046)


def test_the_report_answers_first_and_accounts_before_it_scores(three_arms):
    summary, folder = three_arms
    text = (folder / "report.md").read_text()
    assert "router beats a random mix of equal cost" in text
    assert text.index("Cannot tell router") < text.index("## Coverage") < text.index("## Reward")
    assert "3 fail-opens for" in text
    assert "2 unusable verdicts" in text
    assert codes(summary, "router") == {"classifier_failed"}
    assert abreast.verify(folder).intact


def test_the_cheap_model_may_be_the_baseline_and_a_dear_router_meets_the_strong_one(tmp_path):
    counts = router(classifiers={"big": use(100, tokens=100_000)})
    arms = {"cheap": small, "router": routed, "strong": big}
    mix = graded_run(tmp_path, arms, tasks=100, routers={"router": counts}).comparisons[0].mix
    assert (mix.strong, mix.strong_share, mix.over_mix.delta) == ("strong", 1, -0.05)


def test_a_classifier_without_a_price_leaves_the_cost_unknown(tmp_path):
    counts = router(classifiers={"mystery-judge": use(100, tokens=100)})
    arms = {"strong": big, "router": routed, "cheap": small}
    summary = graded_run(tmp_path, arms, tasks=100, routers={"router": counts})
    mix = summary.comparisons[0].mix
    assert (summary.points[1].usd_per_correct, mix.mix_reward, mix.over_mix.delta) == (None,) * 3
    assert mix.perfect_reward == 0.85


def test_an_unseen_classifier_makes_the_cost_a_floor_that_passes_no_ceiling(tmp_path):
    gates = [{"metric": "usd_per_correct", "max": 1}]
    summary = graded_run(tmp_path, {"strong": big, "router": routed}, tasks=100, gates=gates)
    assert [gate.passed for gate in summary.gates if gate.kind == "recipe"] == [True, False]
    assert codes(summary, "router") == {"classifier_unseen"}
    assert "not counting any classifier" in abreast.render(summary)


def patchy(task, repeat):
    return {0: ("small", None), 1: None}.get(task, ("small", 1.0))


@pytest.mark.parametrize(
    ("max_missing", "verdict"), [(0, "invalid"), (0.19, "invalid"), (0.2, "pass")]
)
def test_failed_and_missing_rollouts_are_no_zeros_and_bound_the_result(
    tmp_path, max_missing, verdict
):
    arms = {"a": lambda task, _: ("big", None if task == 9 else float(task < 5)), "b": patchy}
    summary = graded_run(tmp_path, arms, tasks=10, workload={"max_missing": max_missing})
    assert (summary.verdict, summary.reasons) == (verdict, ["incomplete"] * (verdict == "invalid"))
    coverages = [msgspec.structs.astuple(point.coverage) for point in summary.points]
    assert coverages == [(10, 9, 1, 0, 0, 0, 2), (10, 8, 1, 0, 0, 1, 1)]
    reward = summary.comparisons[0].reward
    assert (summary.points[1].mean_reward, reward.pairs, reward.wins) == (1, 7, 4)
    assert (reward.worst_case, reward.best_case) == (0.2, 0.5)
    assert "3 of 10 pairs are missing" in abreast.render(summary)


@pytest.mark.parametrize(("tasks", "passed"), [(20, False), (100, True)])
def test_ties_show_non_inferiority_only_on_enough_tasks(tmp_path, tasks, passed):
    gates = [{"metric": "reward.delta", "min": -0.05, "interval": True}]
    summary = graded_run(tmp_path, {"a": big, "b": big}, tasks=tasks, gates=gates)
    assert summary.verdict == ("pass" if passed else "fail")
    assert codes(summary, "b") == {"routes_never_differed"}


def test_a_gate_on_the_worst_case_holds_the_missing_rollouts_against_the_arm(tmp_path):
    arms = {"a": big, "b": lambda task, _: ("small", None if task < 30 else float(task < 80))}
    gates = [{"metric": "reward.delta", "min": -0.1, "interval": True}]
    gates += [{"metric": "reward.worst_case", "min": -0.1}]
    summary = graded_run(tmp_path, arms, tasks=100, gates=gates, workload={"max_missing": 0.5})
    judged = [(gate.passed, gate.value) for gate in summary.gates if gate.kind == "recipe"]
    assert judged == [(True, 0), (False, -0.3)]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({}, "duplicate_records"),
        ({"session": "q99"}, "stray_records"),
        ({"turn": 1}, "stray_records"),
    ],
)
def test_a_rollout_that_was_not_asked_for_makes_the_run_invalid(tmp_path, change, reason):
    def one_more(records):
        return [*records, msgspec.structs.replace(records[0], **change)]

    summary = graded_run(tmp_path, {"a": big, "b": small}, tasks=4, change=one_more)
    assert (summary.verdict, reason in summary.reasons) == ("invalid", True)


def test_a_remembered_question_and_a_hidden_fallback_are_found(tmp_path):
    def warm(records):
        for record in records:
            record.cached_tokens = 899 if record.arm == "b" and record.turn else 24
        return records

    routers = {"b": router(answers={"small": use(8), "big": use(0, errors=3)})}
    summary = graded_run(
        tmp_path, {"a": big, "b": small}, tasks=4, repeats=2, change=warm, routers=routers
    )
    assert codes(summary, "a") == set()
    assert codes(summary, "b") == {"cache_favours_later", "router_fell_back"}
    assert [(c.model, c.calls, c.errors) for c in summary.points[1].by_model] == [
        ("big", 0, 3),
        ("small", 8, 0),
    ]


@pytest.mark.parametrize(
    ("judge", "passed"), [({"big": use(10, tokens=100_000)}, False), (None, False), ({}, True)]
)
def test_a_figure_that_leaves_out_a_classifier_passes_no_gate_by_that(tmp_path, judge, passed):
    costs = ("cost_usd", "cost_usd.delta", "usd_per_million_tokens")
    gates = [{"metric": metric, "arm": "router", "max": 100} for metric in costs]
    routers = {} if judge is None else {"router": router(classifiers=judge)}
    arms = {"strong": big, "router": routed}
    summary = graded_run(tmp_path, arms, tasks=50, routers=routers, gates=gates)
    assert [gate.passed for gate in summary.gates if gate.kind == "recipe"] == [passed] * 3


def test_a_router_with_an_unseen_classifier_cannot_pass_for_beating_the_mix(tmp_path):
    gates = [{"metric": "mix.over_mix.delta", "arm": "router", "min": 0, "interval": True}]
    arms = {"strong": big, "router": routed, "cheap": small}
    summary = graded_run(tmp_path, arms, tasks=100, gates=gates)
    assert summary.comparisons[0].mix.over_mix.low > 0
    assert summary.reasons == ["gate_failed"]
    assert "≥\\$0.00370" in abreast.render(summary, "markdown")


def test_a_mix_that_the_cheap_model_alone_outdoes_is_no_rival(tmp_path):
    arms = {"dear": lambda *_: ("big", 0.0), "router": routed, "cheap": lambda *_: ("small", 1.0)}
    report = abreast.render(graded_run(tmp_path, arms, tasks=50), "markdown")
    assert "But cheap alone costs less than that, and scores more: 1.000." in report


def test_a_router_that_always_chose_the_cheap_model_never_routed(tmp_path):
    routers = {"router": router(classifiers={"small": use(6, tokens=6)})}
    arms = {"strong": big, "router": small, "cheap": small}
    summary = graded_run(tmp_path, arms, tasks=6, routers=routers)
    assert (codes(summary, "router"), codes(summary, "cheap")) == ({"routes_never_differed"}, set())


def test_tasks_that_failed_and_a_gate_that_cannot_fail_do_not_make_a_run_publishable(tmp_path):
    summary = graded_run(
        tmp_path,
        {"strong": big, "router": lambda task, _: ("small", 1.0 if task < 7 else None)},
        tasks=100,
        workload={"max_missing": 1},
        gates=[{"metric": "reward.wins", "min": 0}],
    )
    assert {
        "a point completed the rollouts of 7 tasks, under 100",
        "no gate sets a floor above zero",
    } <= set(summary.not_publishable_because)


def test_a_replay_through_a_router_says_that_its_costs_leave_the_classifier_out(three_arms):
    replay = msgspec.structs.replace(three_arms[0], workload="traces")
    told = ["in no other figure" in abreast.render(s, "markdown") for s in (replay, three_arms[0])]
    assert told == [True, False]


def test_references_that_lack_one_of_the_routers_models_say_so(tmp_path, three_arms):
    arms = {"strong": big, "router": routed, "cheap": lambda *_: ("tiny", 0.0)}
    summaries = graded_run(tmp_path, arms, tasks=50), three_arms[0]
    told = ["also answered with small:" in abreast.render(s, "markdown") for s in summaries]
    assert told == [True, False]


def test_a_diff_sees_eight_points_of_reward_and_a_dearer_classifier(tmp_path):
    def run(name, right, judged):
        counts = router(classifiers={"big": use(25, tokens=judged)})
        arms = {"router": lambda task, _: ("small", float(task < right))}
        graded_run(tmp_path / name, arms, tasks=25, routers={"router": counts})
        analysis = Analysis(StoredRun(tmp_path / name))
        # A second round just like the first, since an import has but one.
        [data] = analysis.points.values()
        summary = summarise(analysis)
        twice = {name: np.tile(column, 2) for name, column in data.measured.columns.items()}
        data.measured = Requests(twice | {"round": np.repeat([0.0, 1.0], 25)}, np.arange(50))
        data.finished[1] = data.finished[0]
        return analysis, summary

    found = diff_runs(run("before", 25, 2500), run("after", 23, 6700))
    worse = {figure.metric: figure.change for figure in found.figures if figure.worse}
    assert worse == pytest.approx({"mean_reward": -0.08, "usd_per_correct": 0.004 - 0.002})


def test_a_routers_counts_add_up_over_rounds_unless_one_is_unfinished(tmp_path):
    counts = router(classifiers={"m": use(8, tokens=100)}, fail_opens={"late": 1, "odd": 0})
    routing = made_up_run(tmp_path / "whole", report={"router": counts}).points[0].routing
    assert (routing.decisions, routing.classifier_tokens) == (40, 400)
    assert (routing.overhead_ms, routing.fail_opens) == (5, {"late": 4})
    broken_off = made_up_run(tmp_path / "short", report={"router": counts}, unfinished=[3])
    assert broken_off.points[0].routing is None


def test_replies_that_name_no_model_are_not_taken_for_the_same_route(tmp_path):
    summary = graded_run(tmp_path, dict.fromkeys("ab", lambda *_: (None, 1.0)), tasks=4)
    assert summary.findings == []


@pytest.mark.parametrize(("unanswered", "found"), [(1, set()), (2, {"answers_not_found"})])
def test_over_a_tenth_of_replies_without_an_answer_is_a_finding(tmp_path, unanswered, found):
    def change(records):
        for record in records[:unanswered]:
            record.notes = (NO_ANSWER,)
        return records

    assert codes(graded_run(tmp_path, {"a": big}, tasks=10, change=change), "a") == found
