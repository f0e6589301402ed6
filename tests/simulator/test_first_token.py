from abreast.simulator.model import SPEEDS


def test_the_leagues_model_outlasts_a_delayed_acknowledgement_even_on_a_cached_prompt():
    """Else a gateway without TCP_NODELAY is charged the rest of those 40 ms, and a 4 ms tick."""
    assert SPEEDS["sim-agent"].prefill_s(uncached_tokens=0, prefills=1) > 0.044
