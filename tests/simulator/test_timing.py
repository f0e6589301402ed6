import pytest

from abreast.simulator.model import SPEEDS
from abreast.simulator.timing import Speed

SPEED = Speed(prefill_base_ms=10, prefill_ms_per_1k_tokens=2, decode_ms_per_token=3)


def test_a_request_alone_takes_the_stated_times():
    assert SPEED.prefill_s(5000, prefills=1) == pytest.approx(0.020)
    assert SPEED.decode_step_s(batch=1) == pytest.approx(0.003)


@pytest.mark.parametrize("speed", SPEEDS.values(), ids=SPEEDS)
def test_four_requests_at_once_are_slower_but_by_under_a_fifth(speed):
    assert 1 < speed.prefill_s(5000, prefills=4) / speed.prefill_s(5000, prefills=1) < 1.2
    assert 1 < speed.decode_step_s(batch=4) / speed.decode_step_s(batch=1) < 1.2
