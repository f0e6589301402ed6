"""OpenAI chat completions: what each event of the reply means."""

import re
from typing import Any

from abreast.endings import failure_of
from abreast.wire.reply import Reply
from abreast.wire.usage import read_usage
from abreast.wire.values import error_words, quantity_in, table_in, text_in, text_of, text_under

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
        read_usage(usage, reply)


def _worked_ms(chunk: dict[str, Any]) -> float | None:
    """Read llama-server's `timings`, which count from when it took the request up."""
    timings = table_in(chunk, "timings")
    prefill_ms, decode_ms = quantity_in(timings, "prompt_ms"), quantity_in(timings, "predicted_ms")
    return None if prefill_ms is None or decode_ms is None else prefill_ms + decode_ms


def _read_choice(choice: dict[str, Any], arrived: float, reply: Reply) -> None:
    delta = table_in(choice, "delta") or table_in(choice, "message")
    if len(delta) == 1 and isinstance(content := delta.get("content"), str):  # most chunks
        reply.add_tokens(arrived, answer=content)
    else:
        _read_delta(delta, arrived, reply)
    if choice.get("error"):
        reply.fail(error_words(choice))
    if reason := text_in(choice, "finish_reason"):
        reply.finish(_native_failure(choice) or reason)
    if "usage" in choice:  # Moonshot
        read_usage(table_in(choice, "usage"), reply)


def _native_failure(choice: dict[str, Any]) -> str | None:
    """Return a bad reason that OpenRouter or LiteLLM has put a word of its own in the place of."""
    holders = choice, table_in(choice, "provider_specific_fields")
    natives = (text_in(holder, "native_finish_reason") for holder in holders)
    return next((native for native in natives if native and failure_of(native)), None)


def _read_delta(delta: dict[str, Any], arrived: float, reply: Reply) -> None:
    content, details = delta.get("content"), delta.get("reasoning_details")
    if refusal := text_of(delta.get("refusal")):
        reply.refuse()
    # OpenRouter repeats a summary under `reasoning`.
    summary = text_of(details, "summary")
    reasoning = (
        ""
        if summary
        else (
            text_of(delta.get("reasoning_content"))
            or text_of(delta.get("reasoning"))
            or text_of(details, "text")
            or _thinking(content)
        )
    )
    answer = text_of(content, "text") or refusal or _calls(delta)
    reply.add_tokens(arrived, answer=answer, reasoning=reasoning, summary=summary)


def _thinking(content: Any) -> str:
    """Return the thinking among a list of parts. Mistral's is a list of parts again."""
    parts = content if isinstance(content, list) else ()
    return "".join(text_of(part.get("thinking"), "text") for part in parts if type(part) is dict)


def _calls(delta: dict[str, Any]) -> str:
    calls = delta.get("tool_calls")
    if not isinstance(calls, list):
        return ""
    tables = [call.get("function") or call.get("custom") for call in calls if type(call) is dict]
    return text_of(tables, "name", "arguments", "input")
