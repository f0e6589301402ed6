"""OpenAI chat completions: what each event of the reply means."""

import re
from typing import Any

from abreast.wire.reply import (
    Reply,
    as_amount,
    count_in,
    error_words,
    quantity_in,
    table_in,
    text_in,
    text_of,
    text_under,
)

REPLY_NAME = "a chat completion"
LAST_EVENT = re.compile(rb"[\r\n]data: *\[DONE\]")
ENDS_WITH_DONE = True
TOKEN_TEXT = text_under(b"content|text|refusal|reasoning|reasoning_content|arguments|input")


def read_whole(whole: dict[str, Any], arrived: float, reply: Reply) -> None:
    """Add an unstreamed reply."""
    read_chunk(whole, arrived, reply)
    reply.closed = bool(whole.get("choices"))


def read_chunk(chunk: dict[str, Any], arrived: float, reply: Reply) -> None:
    """Add the object of one event to the reply."""
    if chunk.get("error") or chunk.get("object") == "error":
        reply.fail(error_words(chunk))
    reply.identify(chunk)
    choices = chunk.get("choices")
    if choices and isinstance(choices, list) and isinstance(choices[0], dict):
        earlier_events = len(reply.token_times)
        _read_choice(choices[0], arrived, reply)
        if len(reply.token_times) > earlier_events:
            reply.note_upstream_time(_worked_ms(chunk) if "timings" in chunk else None)
    if usage := table_in(chunk, "usage"):
        _read_usage(usage, reply)


def _worked_ms(chunk: dict[str, Any]) -> float | None:
    """Read llama-server's `timings`, which count from when it took the request up."""
    timings = table_in(chunk, "timings")
    prefill_ms, decode_ms = quantity_in(timings, "prompt_ms"), quantity_in(timings, "predicted_ms")
    return None if prefill_ms is None or decode_ms is None else prefill_ms + decode_ms


def _read_choice(choice: dict[str, Any], arrived: float, reply: Reply) -> None:
    reply.finish_reason = text_in(choice, "finish_reason") or reply.finish_reason
    if choice.get("error") or reply.finish_reason == "error":
        reply.fail(error_words(choice) if choice.get("error") else 'the finish reason is "error"')
    answer, reasoning = _tokens_in(table_in(choice, "delta") or table_in(choice, "message"))
    reply.add_tokens(arrived, answer=answer, reasoning=reasoning)


def _tokens_in(delta: dict[str, Any]) -> tuple[str, str]:
    """Return the answer's text and the reasoning's."""
    if len(delta) == 1 and isinstance(content := delta.get("content"), str):  # most chunks
        return content, ""
    answer = text_of(delta.get("content"), "text") or text_in(delta, "refusal") or _calls(delta)
    reasoning = (
        text_in(delta, "reasoning_content")
        or text_in(delta, "reasoning")
        or text_of(delta.get("reasoning_details"), "text", "summary")
    )
    return answer, reasoning


def _calls(delta: dict[str, Any]) -> str:
    calls = delta.get("tool_calls")
    if not isinstance(calls, list):
        return ""
    tables = [call.get("function") or call.get("custom") for call in calls if type(call) is dict]
    return text_of(tables, "name", "arguments", "input")


def _read_usage(usage: dict[str, Any], reply: Reply) -> None:
    usage = reply.update_usage(usage)
    reply.claimed_cost_usd = as_amount(usage.get("cost"))
    if count_in(usage, "prompt_tokens") == 0:  # a gateway's way of not knowing
        reply.output_tokens = count_in(usage, "completion_tokens") or reply.output_tokens
        return
    details = table_in(usage, "prompt_tokens_details")
    reply.input_tokens = count_in(usage, "prompt_tokens")
    reply.output_tokens = count_in(usage, "completion_tokens")
    reply.cached_tokens = _first_known(
        count_in(details, "cached_tokens"),
        count_in(usage, "prompt_cache_hit_tokens"),  # DeepSeek
        count_in(usage, "cache_read_input_tokens"),  # gateways in front of Anthropic
    )
    reply.cache_write_tokens = _first_known(
        count_in(details, "cache_write_tokens"), count_in(usage, "cache_creation_input_tokens")
    )
    reply.long_cache_write_tokens = count_in(  # LiteLLM in front of Anthropic
        table_in(details, "cache_creation_token_details"), "ephemeral_1h_input_tokens"
    )
    reply.reasoning_tokens = count_in(
        table_in(usage, "completion_tokens_details"), "reasoning_tokens"
    )


def _first_known(*counts: int | None) -> int | None:
    return next((count for count in counts if count is not None), None)
