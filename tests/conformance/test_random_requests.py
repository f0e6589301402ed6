"""Random changes to requests are caught. The code that makes them knows only the manual."""

import copy
import itertools
import json
import random

import pytest
from support.faulty_gateway import Fault
from support.translated_requests import to_chat

from abreast.conformance.agent_requests import agent_request, can_carry, features_of
from abreast.conformance.comparison import request_changes
from abreast.conformance.features import FEATURES, REQUESTS

APIS = ("chat", "responses", "messages")
KINDS = ("drop", "add", "alter", "repeat", "reorder")
# The manual's harmless rewrites, where one random change could be one of them.
DEFAULTS = [("type", "message"), ("detail", "auto"), ("strict", False)]


def places(holder):
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        # Without its marker, the upstream could not tell whose request it is.
        if key not in ("model", "$schema") and (key, value) not in DEFAULTS:
            if "abreast-check:" not in json.dumps(value):
                yield holder, key
            if isinstance(value, dict | list):
                yield from places(value)


def change(body, kind, dice):
    """Make one change in place, and say which."""
    found = list(places(body))
    if kind in ("repeat", "reorder"):
        found = [(h, k) for h, k in found if isinstance(h, list) and len(h) > (kind == "reorder")]
    holder, key = dice.choice(found)
    value, word = holder[key], f"x{dice.randrange(10**6)}"
    if kind == "drop":
        del holder[key]
    elif kind == "repeat":
        holder.insert(key, copy.deepcopy(value))
    elif kind == "reorder":
        other = dice.choice([index for index in range(len(holder)) if index != key])
        holder[key], holder[other] = holder[other], value
    elif kind == "add":
        new = dice.choice([word, 3, True, {word: 1}])
        holder.insert(key, new) if isinstance(holder, list) else holder.update({word: new})
    elif isinstance(value, bool):
        holder[key] = not value
    elif isinstance(value, int | float):
        holder[key] = value + dice.choice([1, 0.01])
    elif isinstance(value, str):
        holder[key] = dice.choice([word, value[:-1], f"{value}."])
    else:
        holder[key] = word
    return f"{kind} {key}: {json.dumps(value)[:60]}"


def rich_requests(api, upstream):
    carried = [name for name in features_of(api, upstream) if can_carry(api, upstream, name)]
    for request in REQUESTS:
        features = frozenset(name for name in carried if request in FEATURES[name].requests)
        fields = agent_request(api, upstream, features)[0].fields
        yield {name: value for name, value in fields.items() if value is not None}


def missed(routes, count):
    bodies = [(*route, body) for route in routes for body in rich_requests(*route)]
    cases, dice = itertools.cycle(itertools.product(bodies, KINDS)), random.Random(20)
    for (api, upstream, sent), kind in itertools.islice(cases, count):
        arrived = json.loads(json.dumps(sent if api == upstream else to_chat(api, sent)))
        words = change(arrived, kind, dice)
        if not request_changes(api, sent, upstream, arrived):
            yield f"{api}: {words}"


def test_every_change_to_a_request_that_is_passed_on_is_caught():
    assert list(missed([(api, api) for api in APIS], 225)) == []


def test_nearly_every_change_to_a_translated_request_is_caught():
    for api in APIS[1:]:
        for sent in rich_requests(api, "chat"):
            assert request_changes(api, sent, "chat", to_chat(api, sent)) == []
    left = list(missed([(api, "chat") for api in APIS[1:]], 210))
    assert len(left) <= 4, left


@pytest.mark.long
def test_a_gateway_that_makes_one_random_change_to_one_request_fails(gateway):
    def verdict(seed):
        dice, rich = random.Random(seed), itertools.count()
        turn, made = dice.randrange(2 * len(REQUESTS)), []

        def edit(body):
            if "tools" in body and next(rich) == turn:
                made.append(change(body, KINDS[seed % 5], dice))

        only = ["request.*", "cache.marker.*", "cache.key", "cache.options"]
        report = gateway.check(Fault(request=edit), only=only, apis=[APIS[seed % 3]])
        assert len(made) == 1
        return report.verdict, *made

    assert [found for found in map(verdict, range(210)) if found[0] != "fail"] == []
