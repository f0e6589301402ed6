"""Read a reply's token counts, wherever its server puts them. Gateways mix the APIs' names."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from abreast.pricing import in_the_us
from abreast.wire.reply import Reply
from abreast.wire.values import as_amount, count_in, text_in

# What each key counts. The details stand at any depth: `cached_tokens` is met in four places.
_COUNTS = {
    "prompt_tokens": "input",
    "input_tokens": "input",
    "completion_tokens": "output",
    "output_tokens": "output",
    "total_tokens": "total",
}
_DETAILS = {
    "cached_tokens": "read",
    "cache_read_input_tokens": "read",
    "prompt_cache_hit_tokens": "read",  # DeepSeek
    "num_cached_tokens": "read",  # Mistral
    "cache_write_tokens": "written",
    "cache_creation_input_tokens": "written",
    "ephemeral_1h_input_tokens": "written_long",
    "ttl_12h_tokens": "written_long",
    "reasoning_tokens": "reasoning",
    "thinking_tokens": "reasoning",
}
_ALL = _COUNTS | _DETAILS
_TICKS_PER_USD = 10**10  # xAI


def read_usage(news: dict[str, Any], reply: Reply, *, cache_apart: bool = False) -> None:
    """Take in an event's usage. It is cumulative, so its fields replace earlier ones.

    `cache_apart` says that the API leaves cache reads and writes out of the input. A server that
    departs from its API in that shows it only over many replies: see `analysis/usage.py`.
    """
    if not (present := {key: value for key, value in news.items() if value is not None}):
        return
    usage = reply.raw_usage = (reply.raw_usage or {}) | present
    reply.claimed_cost_usd = _claimed_usd(usage)
    counts: dict[str, int] = {}
    for name, count in _counts_in(usage, _ALL):
        counts[name] = max(count, counts.get(name, 0))  # a gateway fills its own fields with 0

    prompt, output = counts.get("input"), counts.get("output")
    cached, reasoning = counts.get("read", 0) + counts.get("written", 0), counts.get("reasoning")
    if cache_apart and prompt is not None:
        prompt += cached
    if prompt is not None and output is not None:
        surplus = counts["total"] - prompt - output if "total" in counts else None
        if surplus is None:
            output += reasoning if reasoning and reasoning > output else 0
        elif surplus == cached != reasoning and not cache_apart:
            prompt += cached
        elif surplus > 0 and prompt and reasoning in (None, 0, surplus):  # Gemini, xAI
            output, reasoning = output + surplus, surplus

    if prompt == 0:  # a translating gateway's way of not knowing
        reply.output_tokens = output or reply.output_tokens
        return
    reply.input_tokens, reply.output_tokens, reply.reasoning_tokens = prompt, output, reasoning
    reply.cached_tokens, reply.cache_write_tokens = counts.get("read"), counts.get("written")
    reply.long_cache_write_tokens = counts.get("written_long")


def billed_tier(reply: Reply) -> str | None:
    """Return the service tier. Anthropic names what else has prices of its own in the usage."""
    usage = reply.raw_usage or {}
    tier = text_in(usage, "service_tier") or reply.service_tier
    tier = "fast" if usage.get("speed") == "fast" else tier
    return in_the_us(tier) if usage.get("inference_geo") == "us" else tier


def _counts_in(table: dict[str, Any], names: dict[str, str]) -> Iterator[tuple[str, int]]:
    for key, value in table.items():
        if type(value) is dict:
            yield from _counts_in(value, _DETAILS)
        elif key in names and (count := count_in(table, key)) is not None:
            yield names[key], count


def _claimed_usd(usage: dict[str, Any]) -> Decimal | None:
    if type(ticks := usage.get("cost_in_usd_ticks")) is int:
        return as_amount(Decimal(ticks) / _TICKS_PER_USD)
    return as_amount(usage["cost"]) if "cost" in usage else None
