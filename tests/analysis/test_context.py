import pytest
from support.made_up import fail, made_up_rung

from abreast.analysis.findings.context import find_context_overflow, stated_limit


@pytest.mark.parametrize(
    ("words", "limit"),
    [
        ("request (5234 tokens) exceeds the available context size (4096 tokens), try", 4096),
        ("This model's maximum context length is 8192 tokens. However, you requested 9000", 8192),
        ("prompt is too long: 213462 tokens > 200000 maximum", 200000),
        ("input length and `max_tokens` exceed context limit: 188240 + 21333 > 200000", 200000),
        ("token count (1196265) exceeds the maximum number of tokens allowed (1048575)", 1048575),
        ("The prompt (length 9000) is longer than the maximum model length of 8,192.", 8192),
        ("Your input exceeds the context window of this model. Request 123456.", None),
    ],
)
def test_the_limit_is_told_from_the_other_numbers_in_a_refusal(words, limit):
    assert stated_limit(f"http_400: {words}") == limit


@pytest.mark.parametrize(
    ("words", "tokens_per_planned", "peak", "advice"),
    [
        ("maximum context length is 3000 tokens", 1, 18_000, "--scale 8)"),
        ("maximum context length is 3000 tokens", 1.4, 18_000, "--scale 16)"),
        ("over the context window", 1, 18_000, "--scale 16)"),  # 2,021 tokens went through
        ("over the context window", 1, 10**6, "--scale 64 --max-context 2021)"),
    ],
)
def test_an_overflow_names_the_least_scale_at_which_every_trace_fits(
    tmp_path, words, tokens_per_planned, peak, advice
):
    def change(record):
        record.input_tokens = int(record.input_tokens * tokens_per_planned)
        if record.arm == "proxy" and record.turn >= 2:
            fail(record, f"http_400: {words}")
            record.notes = ("context_overflow",)

    rung = made_up_rung(tmp_path, change)
    rung.arms[1].data.dataset.peak_by_scale.update({2**n: peak // 2**n for n in range(7)})
    [finding] = find_context_overflow(rung)
    assert (finding.arm, finding.figures["requests"]) == ("proxy", 16)
    assert advice in finding.next_step
