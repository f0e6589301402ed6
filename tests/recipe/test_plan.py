import re
from decimal import Decimal

import pytest
from support.command import Run, small_trace, write_recipe
from support.imagined import growing_traces
from support.servers import running_simulator

import abreast
from abreast.analysis.numbers import dollars
from abreast.report.previews import plan_report

NOWHERE = {"direct": "127.0.0.1:9"}
# Two traces of 3 requests: 1,152 and 1,728 input tokens, and 24 output tokens each.
TRACES = [small_trace("a"), small_trace("b", blocks=7)]


def plan(folder, **settings):
    return abreast.plan(write_recipe(folder, NOWHERE, traces=TRACES, **settings))


def test_the_plan_is_what_a_run_really_sends(tmp_path):
    load = {"concurrency": [2], "sessions": 5, "start_ratio": [0.2, 0.8], "warmup_requests": 1}
    with running_simulator() as url:
        recipe = write_recipe(
            tmp_path,
            {"direct": url},
            workload={"traces": "builtin:smoke", "idle_cap_s": 0, "scale": 4},
            load=load,
            models=[{"name": "sim-small"}],
        )
        run = Run(abreast.run(recipe, out=tmp_path / "run").folder)
    sent = [record for record in run.records() if record["stream"] != "probe"]
    [point] = abreast.plan(recipe).points
    assert {record["phase"] for record in sent} == {"warmup", "measure"}
    assert point.requests == (len(sent),) * 2
    assert point.input_tokens == (sum(r["planned_input_tokens"] for r in sent),) * 2
    assert point.output_tokens == (sum(r["planned_output_tokens"] for r in sent),) * 2


@pytest.mark.parametrize(("sessions", "lanes"), [(2, 1), (10, 1), (14, 3), (10**12, 7)])
def test_any_number_of_sessions_is_counted_exactly(tmp_path, sessions, lanes):
    planned = plan(tmp_path, load={"sessions": sessions, "concurrency": lanes})
    assert planned.requests == (2 * 3 * sessions,) * 2
    assert planned.tokens == ((1152 + 1728 + 48) * sessions,) * 2
    assert planned.notes == []


def test_a_long_timed_run_is_planned_without_playing_it(tmp_path):
    planned = plan(tmp_path, load={"sessions": None, "duration_s": 9_600_000})
    # A request takes 2 + 8/20 s on the slow server and 0.05 + 8/300 s on the fast one.
    assert planned.requests == pytest.approx((9_600_000 / 2.4, 9_600_000 / (0.05 + 8 / 300)), abs=3)
    assert planned.seconds == pytest.approx((9_600_000,) * 2)


def test_the_largest_recipe_is_extrapolated_and_says_so(tmp_path):
    load = {"sessions": 10**15, "rounds": 100_000, "concurrency": [100_000]}
    planned = plan(tmp_path, load=load, models=[{"name": "m", "price": {"input": 9, "output": 9}}])
    assert planned.requests == (3 * 10**20,) * 2
    assert "extrapolated" in planned.notes[-1]


def test_cost_runs_from_a_perfect_cache_to_writing_everything(tmp_path):
    price = {"input": 10, "cached_input": 1, "cache_write": 20, "output": 100}
    planned = plan(tmp_path, models=[{"name": "m", "price": price}])
    cached = 64 * (4 + 6 + 7 + 9)
    least, most = (2880 - cached) * 10 + cached + 4800, 2880 * 20 + 4800
    assert planned.cost_usd == (Decimal(least) / 10**6, Decimal(most) / 10**6)
    assert plan(tmp_path).cost_usd is None


@pytest.mark.parametrize(
    ("budget", "warned"),
    [
        ({"tokens": 100}, True),
        ({"tokens": 2929}, True),  # enough to spend, and too little for the last reservation
        ({"tokens": 5000}, False),
        ({"usd": 0.002}, True),
        ({"usd": 0.005}, False),
    ],
)
def test_a_run_that_may_not_fit_its_budget_gets_a_warning(tmp_path, budget, warned):
    models = [{"name": "m", "price": {"input": 1, "output": 1}}]
    warnings = plan(tmp_path, budget=budget, models=models).warnings
    assert ["may not fit its budget" in warning for warning in warnings] == [True] * warned


def test_the_budgets_warning_gives_the_least_cost_too(tmp_path):
    models = [{"name": "m", "price": {"input": 1000, "cached_input": 100, "output": 1000}}]
    planned = plan(tmp_path, budget={"usd": 0.01}, models=models)
    least, most = planned.cost_usd
    assert f"its budget: {dollars(least)} to {dollars(most)}, and $" in planned.warnings[0]


def test_priming_is_shown_and_the_rounds_that_its_warning_suggests_end_the_warning(tmp_path):
    def planned(rounds):
        load = {"sessions": None, "duration_s": 1, "rounds": rounds, "concurrency": 2}
        models = [{"name": "m", "price": {"input": 1, "cached_input": 0.1, "output": 0}}]
        traces, budget = growing_traces(), {"usd": 0.3}
        return abreast.plan(
            write_recipe(tmp_path, NOWHERE, traces=traces, load=load, models=models, budget=budget)
        )

    many = planned(20)
    (requests, _), (tokens, _) = many.priming.requests, many.priming.tokens
    assert many.priming.cost_usd == (Decimal(tokens - requests) / 10**6,) * 2  # none is cached
    assert f"priming takes {requests} requests" in str(plan_report(many))
    [fewer] = re.findall(r"Priming may take 12\d% .* set rounds = (\d+)", many.warnings[-1])
    assert "Priming" not in str(planned(int(fewer)).warnings)
    assert plan(tmp_path).priming is None
