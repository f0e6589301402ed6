import asyncio
import signal
from decimal import Decimal
from types import SimpleNamespace

import pytest
from support.command import run_recipe, small_trace, write_recipe
from support.lifecycle import PRICED, events, run_here, started, wait_until
from support.provider import Answer, providing
from support.scripted import DONE, delta, scripted, stream, usage

import abreast
from abreast.control import Stop
from abreast.engine.budget import BudgetAccount
from abreast.engine.watch import Allowance, StreamWatch
from abreast.engine.worst_case import Size
from abreast.recipe.load import load_recipe
from abreast.recipe.routes import routes_of
from abreast.wire.http import Response
from abreast.wire.readers import READERS

BUDGET = 20_000


def endless(folder, url, budget, lanes=4, models=PRICED, **settings):
    """Write a recipe that wants far more than its budget."""
    load = {"concurrency": [lanes], "sessions": 8, "rounds": 50, "grace_s": 600}
    arms = {"a": {"url": url, "owned": False}}
    return write_recipe(folder, arms, load=load, budget=budget, models=models, **settings)


def size(request):
    return sum(len(message["content"]) for message in request.body["messages"])


def tokens_served(yardstick):
    return sum(row["prompt_tokens"] + row["tokens"] for row in yardstick.log())


def test_a_spent_budget_is_exit_3_and_incomplete_after_a_warning(tmp_path, yardstick):
    run = run_recipe(endless(tmp_path, yardstick.url(), {"tokens": BUDGET}))
    assert (run.status, run.summary["reasons"]) == (3, ["incomplete"])
    assert run.stderr.startswith("Warning: The run may not fit its budget")
    assert BUDGET - 1200 < tokens_served(yardstick) <= BUDGET
    assert f"the budget is spent: {tokens_served(yardstick):,} of 20,000" in run.summary["notes"][0]
    assert events(run.folder, "committed")[-1]["usd"] is None


@pytest.mark.parametrize(
    "habit",
    [
        "out=1500/group=500",
        "prompt=3000",
        "nousage",
        "nousage/out=900",
        "fail=3/how=cut",
        "fail=3/how=event",
        "fail=3/how=cut/prompt=3000",
    ],
)
def test_the_server_never_sees_more_tokens_than_the_budget(tmp_path, yardstick, habit):
    run = run_here(endless(tmp_path, yardstick.url("tpot=0", habit), {"tokens": BUDGET}, lanes=8))
    assert BUDGET / 2 < tokens_served(yardstick) <= BUDGET
    assert "the budget is spent" in run.summary["notes"][0]


def test_a_tokenizer_that_counts_every_byte_is_allowed_for(tmp_path):
    with providing(lambda request: Answer(prompt=size(request))) as provider:
        run_here(
            endless(tmp_path, provider.url(), {"tokens": 6000}, traces=[small_trace(blocks=9)])
        )
    assert 3000 < sum(size(request) + 4 for request in provider.requests) <= 6000


def test_a_filtered_reply_takes_what_it_was_billed_and_not_its_worst_case(tmp_path):
    reply = (
        delta(content="So"),
        delta("content_filter"),
        usage(prompt_tokens=300, completion_tokens=1),
    )
    with scripted(lambda _: stream(*reply, DONE)) as server:
        recipe = write_recipe(tmp_path, {"a": server.url()}, budget={"tokens": BUDGET})
        run = run_here(recipe)
    assert run.point("a")["errors"] == {"refused": 6}
    assert events(run.folder, "committed")[-1]["tokens"] == 301 * len(server.requests)


def test_the_budget_holds_across_a_kill_and_resume(tmp_path, yardstick):
    recipe = endless(tmp_path, yardstick.url("ttft=30"), {"tokens": BUDGET})
    with started(recipe) as process:
        wait_until(lambda: yardstick.log_path.read_bytes().count(b"\n") >= 10)
    assert process.returncode == -signal.SIGKILL
    run = run_here(recipe, resume=True)
    assert BUDGET / 2 < tokens_served(yardstick) <= events(run.folder, "committed")[-1]["tokens"]
    assert max(event["tokens"] for event in events(run.folder, "committed")) <= BUDGET


@pytest.mark.parametrize("habit", ["out=3000/group=3000", "prompt=3000"])
def test_resuming_does_not_pay_to_learn_the_worst_case_again(tmp_path, yardstick, habit):
    recipe = endless(tmp_path, yardstick.url(habit), {"tokens": 8000}, lanes=1)
    first = run_here(recipe).records()
    # There is only one if its fat chunk was read before its ending, since no more such would fit.
    assert first
    for _ in range(2):
        run_here(recipe, resume=True)
    assert len(yardstick.log()) == len(first) <= 2
    assert tokens_served(yardstick) <= 8000


def test_a_declared_output_limit_guards_even_the_first_request(tmp_path, yardstick):
    models = [PRICED[0] | {"max_output_tokens": 5000}]
    run_here(endless(tmp_path, yardstick.url("out=5000"), {"tokens": 4000}, models=models))
    assert yardstick.log() == []


def test_an_overrun_on_the_very_last_request_does_not_pass_in_silence(tmp_path):
    with providing(lambda r: Answer(output=9000) if r.number == 5 else None) as provider:
        arms, load = {"a": {"url": provider.url(), "owned": False}}, {"rounds": 1}
        run = run_here(
            write_recipe(tmp_path, arms, load=load, models=PRICED, budget={"tokens": 5000})
        )
    assert run.summary["verdict"] == "invalid"
    assert "the budget is overspent" in run.summary["notes"][0]
    assert "9,113 of 5,000 tokens" in run.summary["notes"][0]


def test_a_budget_in_dollars_is_held_exactly(tmp_path, yardstick):
    run = run_here(endless(tmp_path, yardstick.url(), {"usd": 0.02}))
    micro_usd = sum(row["prompt_tokens"] + 2 * row["tokens"] for row in yardstick.log())
    assert 18_500 < micro_usd <= 20_000
    assert f"${Decimal(micro_usd) / 10**6:.6f} of $0.02 is used" in run.summary["notes"][0]


def test_dollars_are_reserved_for_the_dearest_model_that_has_answered(tmp_path):
    prices = {"dear": {"input": 100, "output": 100}}
    with providing(lambda r: Answer(model="dear", prompt=size(r) // 4)) as provider:
        run_here(endless(tmp_path, provider.url(), {"usd": 0.5}, prices=prices))
    assert 0.35 < sum(size(request) // 4 + 4 for request in provider.requests) / 10_000 <= 0.5


@pytest.mark.parametrize(
    ("model", "answer", "words"),
    [
        (PRICED[0], Answer(model="stranger"), "`stranger` answered on arm `a` and has no price,"),
        (
            {"name": "gpt-4.1", "arms": {"a": {"vendor": "openai"}}},
            Answer(service_tier="gold"),
            "no price in service tier `gold`",
        ),
    ],
)
def test_a_reply_without_a_price_stops_a_budget_in_dollars(tmp_path, model, answer, words):
    with providing(lambda _: answer) as provider:
        run = run_here(endless(tmp_path, provider.url(), {"usd": 5}, models=[model]))
    assert len(provider.requests) == 1
    assert words in run.summary["notes"][0]


def test_a_run_that_fits_gets_no_warning(tmp_path):
    with providing() as provider:
        arms = {"a": {"url": provider.url(), "owned": False}}
        run = run_here(write_recipe(tmp_path, arms, models=PRICED, budget={"tokens": BUDGET}))
    assert (run.summary["verdict"], run.stderr) == ("pass", "")


def test_a_request_that_comes_after_a_stop_neither_reserves_nor_waits(tmp_path):
    with providing() as provider:
        recipe = load_recipe(endless(tmp_path, provider.url(), {"tokens": BUDGET})).recipe
    commitments, stop = [], Stop()
    observer = SimpleNamespace(committed=lambda *state: commitments.append(state))
    account = BudgetAccount(recipe.budget, (0, Decimal(0)), lambda *_: None, observer, stop)
    stop.request("interrupted")
    assert account.try_reserve(routes_of(recipe)[0], Size(300, 10)) is None
    assert commitments == []
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(asyncio.wait_for(account.wait_for_settlement(), 5))


def test_a_hosted_arm_needs_a_budget(tmp_path):
    with providing() as provider, pytest.raises(abreast.InputError, match=r"Add a \[budget\]"):
        run_here(write_recipe(tmp_path, {"a": {"url": provider.url(), "owned": False}}))


def test_a_long_reply_that_has_ended_is_not_taken_for_one_that_runs_on():
    async def arrive_whole():
        response, asked = Response(), []
        StreamWatch(response, READERS["chat"], 16, Allowance(16, 0.25), asked.append)
        response.pieces.body += b'data: {"choices":[{"delta":{"content":"%s"}}]}\n\n' % (
            b"a " * 3000
        )
        response.on_arrival()
        response.ended = 1.0
        await asyncio.sleep(0)
        return asked

    assert asyncio.run(arrive_whole()) == []
