"""A budget holds against what only the tap sees: retries, added calls and usage that is too low."""

import json
from decimal import Decimal
from types import SimpleNamespace

import pytest
from support.command import small_trace, write_recipe
from support.league import gateway_file
from support.lifecycle import PRICED, contents, events
from support.made_up import typical

import abreast
from abreast.control import Stop
from abreast.engine.budget import BudgetAccount
from abreast.engine.worst_case import Size, Streamed
from abreast.pricing import Price
from abreast.recipe.load import load_recipe
from abreast.recipe.routes import routes_of
from abreast.records import TapCall

TOKENS, EACH = 100_000, 1021  # a typical first turn uses so many
DOLLAR_A_MILLION = Price(input=Decimal(1), output=Decimal(1))


def spend(folder, budget, calls_of, lanes=4, **reported):
    """Send until the budget stops the run. The tap reports each batch only after the next left."""
    arms = {"a": {"url": "http://127.0.0.1:1/v1", "owned": False}}
    recipe = load_recipe(write_recipe(folder, arms, budget=budget, models=PRICED)).recipe
    [route], stop, noted, late = routes_of(recipe), Stop(), [], []
    observer = SimpleNamespace(committed=lambda tokens, usd: noted.append(tokens))
    account = BudgetAccount(
        recipe.budget, (0, Decimal(0)), lambda *_: DOLLAR_A_MILLION, observer, stop
    )
    account.foresee([route], [])
    record = typical("m", "a", lanes, 0, 0, 0)
    for name, value in reported.items():
        setattr(record, name, value)
    for width in [1, 1, *[lanes] * 200]:
        held = [*filter(None, (account.try_reserve(route, Size(3000, 21)) for _ in range(width)))]
        while late:
            account.charge_call(late.pop())
        for reserved in held:
            account.settle(reserved, record, Streamed())
            late += calls_of()
    billed = sum(EACH for each in calls_of.made if each.status == 200)
    assert stop.by_budget
    return billed, noted[-1]


def calling(*statuses, counted=True):
    def calls_of():
        usage = {"input_tokens": 1000, "output_tokens": 21} if counted else {}
        fields = {"model": "m", "arm": "a", "api": "chat", "request_bytes": 3000} | usage
        times = {"first_byte_at": 0, "last_byte_at": 0, "ended_at": 1, "ending": "complete"}
        calls = [TapCall(**fields, **times, status=status) for status in statuses]
        calls_of.made += calls
        return calls

    calls_of.made = []
    return calls_of


@pytest.mark.parametrize("budget", [{"tokens": TOKENS}, {"usd": 0.1}], ids=["tokens", "usd"])
@pytest.mark.parametrize("counted", [True, False])
def test_each_billed_call_is_charged_and_foreseen(tmp_path, budget, counted):
    billed, committed = spend(tmp_path, budget, calling(200, 200, 200, counted=counted))
    assert 0.75 * TOKENS < billed == committed <= TOKENS


@pytest.mark.parametrize("statuses", [(200,), (503, 429, 200)])
def test_the_call_that_answered_counts_once_and_a_refused_one_not_at_all(tmp_path, statuses):
    billed, committed = spend(tmp_path, {"tokens": TOKENS}, calling(*statuses))
    assert billed == committed == TOKENS // EACH * EACH


def test_a_gateway_that_reports_no_tokens_is_charged_the_upstreams(tmp_path):
    nothing = {"input_tokens": 0, "output_tokens": 0}
    billed, committed = spend(tmp_path, {"tokens": TOKENS}, calling(200), **nothing)
    assert 0.75 * TOKENS < billed == committed <= TOKENS


@pytest.mark.real_stack  # a run of its own
def test_a_league_keeps_its_budget_and_its_key_through_a_gateway_that_asks_thrice(
    yardstick, tmp_path, monkeypatch
):
    monkeypatch.setenv("UPSTREAM_KEY", key := "sk-made-up-0123456789abcdef")
    (traces := tmp_path / "traces.jsonl").write_text(json.dumps(small_trace(turns=8, out=3)))
    again = (
        "print(self.headers, flush=True); "
        '[(c := http.client.HTTPConnection("{upstream_host}", {upstream_port}), '
        'c.request("POST", self.path, body, self.headers), c.getresponse().read()) for _ in "ab"]'
    )
    hosted = {"upstream": yardstick.url(), "model": "m", "api_key_env": "UPSTREAM_KEY"}

    played = abreast.league(
        [gateway_file(tmp_path, "thrice", again)],
        **hosted,
        budget_tokens=60_000,
        traces=traces,
        out=tmp_path / "run",
    )

    served = sum(row["prompt_tokens"] + row["tokens"] for row in yardstick.log())
    assert played.stopped_by_budget
    assert 30_000 < served == events(played.folder, "committed")[-1]["tokens"] <= 60_000
    assert [name for name, data in contents(played.folder).items() if key.encode() in data] == []
