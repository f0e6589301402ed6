from decimal import Decimal
from types import SimpleNamespace

import pytest
from support.command import write_recipe

from abreast.control import Stop
from abreast.engine.budget import BudgetAccount
from abreast.pricing import Price
from abreast.recipe.load import load_recipe
from abreast.recipe.routes import routes_of
from abreast.records import ModelUse

PRICE = Price(input=Decimal(1), cache_write=Decimal(2), output=Decimal(4))
DEAREST = Price(input=Decimal(1), output=Decimal(2))
USE = ModelUse(
    calls=2,
    errors=0,
    input_tokens=1000,
    cached_tokens=0,
    cache_write_tokens=100,
    output_tokens=10,
    latency_ms=None,
)


@pytest.mark.parametrize(
    ("budget", "price", "usd", "stops"),
    [
        ({"usd": 1}, PRICE, "0.00114", False),
        ({"usd": 1}, None, "0.00102", True),
        ({"usd": 1, "tokens": 5000}, None, "0.00102", False),
    ],
)
def test_a_classifier_is_charged_and_an_unpriced_one_is_not_taken_for_free(
    tmp_path, budget, price, usd, stops
):
    arms = {"a": {"url": "http://127.0.0.1:9", "owned": False}}
    recipe = load_recipe(write_recipe(tmp_path, arms, budget=budget)).recipe
    commitments, stop = [], Stop()
    observer = SimpleNamespace(committed=lambda *state: commitments.append(state))
    account = BudgetAccount(recipe.budget, (0, Decimal(0)), lambda *_: price, observer, stop)
    account.foresee(routes := routes_of(recipe), [DEAREST])
    account.charge_classifiers(routes[0], SimpleNamespace(classifiers={"judge": USE}))
    assert commitments == [(1010, Decimal(usd))]
    assert ("`judge` classifies on arm `a`" in (stop.reason or "")) == stops
