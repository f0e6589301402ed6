"""The models' answers to arithmetic questions, and the router in front of them."""

import asyncio
import json

import httpx
import pytest

from abreast.simulator import answers
from abreast.simulator.server import listening

CHAT, ROUTER = "/v1/chat/completions", "/router/v1/chat/completions"
EASY = [f"{n} + {n % 7}" for n in range(10, 210)]
HARD = [f"{n} * 3 + 500 - 4 * 5 + {n % 7}" for n in range(10, 210)]


def asked(expression):
    """The right option is always C."""
    right = eval(expression)
    options = "\n".join(f"{letter}) {right + n}" for n, letter in enumerate("ABCD", -2))
    return f"Box the letter.\n\nWhat is {expression}?\n\n{options}"


def chat(model, text, **fields):
    return {"model": model, "messages": [{"role": "user", "content": text}], **fields}


def exchange(path, bodies):
    """Send each body to a fresh simulator. Return the replies, the stats and both metrics pages."""

    async def scenario():
        async with (
            listening(slots=64) as url,
            httpx.AsyncClient(base_url=url, trust_env=False, verify=False) as client,
        ):
            replies = [await client.post(path, json=body) for body in bodies]
            pages = [
                await client.get(p) for p in ("/router/v1/stats", "/router/metrics", "/metrics")
            ]
            return replies, pages[0].json(), pages[1].text, pages[2].text

    return asyncio.run(scenario())


def text_of(reply):
    return reply.json()["choices"][0]["message"]["content"]


@pytest.mark.parametrize(
    ("expression", "result"),
    [("7", 7), ("9 - 2 - 3", 4), ("2 + 3 * 4", 14), ("50 - 2 * 3 * 4 + 1", 27)],
)
def test_products_bind_before_sums_and_differences(expression, result):
    assert answers.find_question(asked(expression)).result == result


@pytest.mark.parametrize(
    "text",
    ["What is love?\nA) 1", "What is 1 + 1?", "What is 1 + 1?\nA) 3", "A) 2\nWhat is 1 + 1?"],
)
def test_text_without_a_sum_and_its_answer_is_no_question(text):
    assert answers.find_question(text) is None


@pytest.mark.parametrize(
    ("model", "expressions", "least", "most"),
    [
        ("sim-large", EASY, 1, 1),
        ("sim-large", HARD, 0.82, 0.97),
        ("sim-small", EASY, 0.9, 0.995),
        ("sim-small", HARD, 0.2, 0.4),
    ],
)
def test_only_the_small_model_is_often_wrong_and_only_on_hard_questions(
    model, expressions, least, most
):
    replies = [answers.answer(answers.find_question(asked(e)), model) for e in expressions]
    assert least <= sum(reply.endswith(r"\boxed{C}") for reply in replies) / len(replies) <= most


def test_an_answer_is_as_long_as_it_needs_and_a_lower_limit_cuts_it():
    bodies = [chat("sim-large", asked("17 + 25"), max_tokens=limit) for limit in (100, 3)]
    replies, *_ = exchange(CHAT, bodies)
    assert [text_of(r) for r in replies] == [
        r"I work out that 17 + 25 = 42. \boxed{C}",
        "I work out ",
    ]
    assert [r.json()["choices"][0]["finish_reason"] for r in replies] == ["stop", "length"]
    assert [r.json()["usage"]["completion_tokens"] for r in replies] == [10, 3]


def test_cache_prompt_false_turns_reuse_off():
    body = chat("sim-small", "word " * 100, max_tokens=1)
    replies, *_ = exchange(CHAT, [body, body | {"cache_prompt": False}, body])
    cached = [r.json()["usage"]["prompt_tokens_details"]["cached_tokens"] for r in replies]
    assert cached == [0, 0, 96]


def test_fixed_routes_ask_no_judge():
    routes = ("strong-only", "weak-only", "weak-only")
    replies, stats, metrics, _ = exchange(ROUTER, [chat(route, asked("1 + 2")) for route in routes])
    assert [reply.json()["model"] for reply in replies] == ["sim-large", "sim-small", "sim-small"]
    assert {name: m["calls"] for name, m in stats["models"].items()} == {
        "sim-large": 1,
        "sim-small": 2,
    }
    assert stats["classifier"]["models"] == {}
    assert "fail_open" not in metrics


def first_with(verdict, expressions):
    return next(
        e for e in expressions if answers.verdict(answers.find_question(asked(e))).endswith(verdict)
    )


def test_the_judged_route_follows_the_verdict_fails_open_and_counts_the_judge_apart():
    cut = next(
        e for e in EASY if not answers.verdict(answers.find_question(asked(e))).endswith("}")
    )
    expressions = [first_with("0.9}", EASY), first_with("0.2}", HARD), cut]
    bodies = [chat("policy-model", asked(e), stream=True) for e in expressions]
    replies, stats, metrics, upstream = exchange(ROUTER, bodies)
    chosen = [reply.headers["x-model-router-selected-model"] for reply in replies]
    assert chosen == ["sim-small", "sim-large", "sim-large"]
    assert 'fail_open_total{judge_model="sim-small",reason="parse_error"} 1\n' in metrics

    usages = [json.loads(r.text.split("data: ")[-2])["usage"] for r in replies]
    assert stats["total_tokens"]["total"] == sum(usage["total_tokens"] for usage in usages)
    judge = stats["classifier"]["models"]["sim-small"]
    assert (judge["calls"], stats["routing_overhead"]["count"]) == (3, 3)
    read_by_small = judge["prompt_tokens"] + usages[0]["prompt_tokens"]
    assert f'simulator_prompt_tokens_total{{model="sim-small"}} {read_by_small}\n' in upstream


def test_refusals_reach_the_client_and_count_against_whoever_refused():
    no_role = {"messages": [{"content": "hello"}]}
    bodies = [no_role | {"model": route} for route in ("weak-only", "policy-model", "sim-small")]
    replies, stats, *_ = exchange(ROUTER, [*bodies, ["not an object"]])
    assert [reply.status_code for reply in replies] == [400, 400, 404, 400]
    assert (stats["total_errors"], stats["classifier"]["total_errors"]) == (1, 1)
    assert stats["models"]["sim-small"]["calls"] == 0
