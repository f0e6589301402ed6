import asyncio
import time

import pytest

from abreast.serving.neutral import Message
from abreast.simulator.caches import BlockCache, Prompt
from abreast.simulator.model import SPEEDS, Model, Speed

SPEED = Speed(prefill_base_ms=10, prefill_ms_per_1k_tokens=2, decode_ms_per_token=3)
QUICK = Speed(prefill_base_ms=1, prefill_ms_per_1k_tokens=0, decode_ms_per_token=1)
PROMPT = Prompt([Message("user", "word " * 100)])


async def complete(model, output_tokens=2, cache=None):
    async with model.generate(PROMPT, output_tokens, cache) as generation:
        async for _ in generation.steps:
            pass
    return generation


def test_requests_beyond_the_slots_are_served_in_order_of_arrival():
    model = Model(QUICK, slots=1)
    finished = []

    async def request(output_tokens):
        await complete(model, output_tokens)
        finished.append(output_tokens)

    async def scenario():
        requests = asyncio.gather(*map(request, [20, 10, 5, 1]))
        await asyncio.sleep(0)
        assert (model.counts["requests_running"], model.counts["requests_queued"]) == (1, 3)
        await requests

    asyncio.run(scenario())
    assert finished == [20, 10, 5, 1]


def test_a_prefix_is_available_only_once_it_is_prefilled():
    async def scenario():
        model, cache = Model(QUICK, slots=2), BlockCache(32)
        return await asyncio.gather(*(complete(model, cache=cache) for _ in range(3)))

    assert [generation.usage.cached for generation in asyncio.run(scenario())] == [0, 0, 96]


def test_the_speed_is_asked_about_uncached_tokens_and_the_present_load():
    prefills, batches = [], []

    class Watched(Speed):
        def prefill_s(self, *load):
            prefills.append(load)
            return 0

        def decode_step_s(self, batch):
            batches.append(batch)
            return 0

    async def scenario():
        model, cache = Model(Watched(0, 0, 0), slots=2), BlockCache(32)
        await asyncio.gather(complete(model, cache=cache), complete(model, cache=cache))
        await complete(model, cache=cache)

    asyncio.run(scenario())
    assert prefills == [(103, 1), (103, 2), (7, 1)]
    assert (batches[0], batches[-1]) == (2, 1)


def test_a_reply_takes_at_least_its_prefill_and_decode_time():
    speed = Speed(prefill_base_ms=30, prefill_ms_per_1k_tokens=0, decode_ms_per_token=5)
    started = time.monotonic()
    asyncio.run(complete(Model(speed, slots=1), output_tokens=5))
    assert time.monotonic() - started >= 0.030 + 4 * 0.005


def test_a_request_alone_takes_the_stated_times():
    assert SPEED.prefill_s(5000, prefills=1) == pytest.approx(0.020)
    assert SPEED.decode_step_s(batch=1) == pytest.approx(0.003)


@pytest.mark.parametrize("speed", SPEEDS.values(), ids=SPEEDS)
def test_four_requests_at_once_are_slower_but_by_under_a_fifth(speed):
    assert 1 < speed.prefill_s(5000, prefills=4) / speed.prefill_s(5000, prefills=1) < 1.2
    assert 1 < speed.decode_step_s(batch=4) / speed.decode_step_s(batch=1) < 1.2
