"""OpenAI Responses: what each event of the reply means."""

import re
from typing import Any

from abreast.endings import ABORTED
from abreast.wire.reply import Reply
from abreast.wire.usage import read_usage
from abreast.wire.values import error_words, table_in, text_in, text_of, text_under

REPLY_NAME = "a Responses object"
LAST_EVENT = re.compile(rb'"type": *"response\.(?:completed|incomplete|failed)"[^\r\n]*[\r\n]')
ENDS_WITH_DONE = False  # gateways add it, after a stream that broke off too
TOKEN_TEXT = text_under(b"delta")

_ANSWER_DELTAS = frozenset(
    f"response.{channel}.delta"
    for channel in ("output_text", "refusal", "function_call_arguments", "custom_tool_call_input")
)
_REASONING_DELTAS = ("response.reasoning_text.delta", "response.reasoning.delta")
_ENDINGS = {f"response.{status}": status for status in ("completed", "incomplete", "failed")}
_CALLS = ("function_call", "custom_tool_call")


def read_chunk(chunk: dict[str, Any], arrived: float, reply: Reply) -> None:
    """Add the object of one event to the reply."""
    kind = text_in(chunk, "type")
    if kind in _ANSWER_DELTAS:
        reply.add_tokens(arrived, answer=text_in(chunk, "delta") or "")
        if kind == "response.refusal.delta":
            reply.refuse()
    elif kind in _REASONING_DELTAS:
        reply.add_tokens(arrived, reasoning=text_in(chunk, "delta") or "")
    elif kind == "response.reasoning_summary_text.delta":
        reply.add_tokens(arrived, summary=text_in(chunk, "delta") or "")
    elif kind == "error" or chunk.get("error"):
        reply.fail(error_words(chunk))
    elif kind == "response.output_item.added":
        if (item := table_in(chunk, "item")).get("type") in _CALLS:
            reply.add_tokens(arrived, answer=text_in(item, "name") or "")
    elif kind in _ENDINGS:
        response = table_in(chunk, "response")
        # The event's name is believed unless the object inside admits to worse.
        if response.get("status") not in ("failed", "cancelled", "incomplete"):
            response["status"] = _ENDINGS[kind]
        _read_ending(response, arrived, reply)
    else:  # any usage in the opening events is a placeholder
        reply.identify(table_in(chunk, "response"))


def read_whole(whole: dict[str, Any], arrived: float, reply: Reply) -> None:
    """Add an unstreamed reply."""
    if whole.get("error") or isinstance(whole.get("output"), list):
        _read_ending(whole, arrived, reply)


def _read_ending(response: dict[str, Any], arrived: float, reply: Reply) -> None:
    reply.identify(response)
    reply.closed = True
    output, status = response.get("output"), text_in(response, "status") or "completed"
    items = [item for item in output if type(item) is dict] if type(output) is list else []
    if reply.first_answer is None:  # it was not streamed, or its deltas were lost on the way
        _read_output(items, arrived, reply)
    read_usage(table_in(response, "usage"), reply)
    if any(text_of(parts, "refusal") for i in items if type(parts := i.get("content")) is list):
        reply.refuse()
    if response.get("error"):
        reply.fail(error_words(response))
    elif status == "incomplete":
        reply.finish(text_in(table_in(response, "incomplete_details"), "reason") or status)
        # Without a reason, it may be a gateway's way of saying that the limit was reached.
        if reply.finish_reason not in ("length", status):
            reply.fail(f'it is incomplete, for "{reply.finish_reason}"', ABORTED)
    elif status == "completed":
        called = any(item.get("type") in _CALLS for item in items)
        reply.finish("tool_calls" if called else "stop")
    else:
        reply.fail(f'the status is "{status}"')


def _read_output(items: list[dict[str, Any]], arrived: float, reply: Reply) -> None:
    answer = reasoning = summary = ""
    for item in items:
        if item.get("type") == "reasoning":
            reasoning += text_of(item.get("content"), "text")
            summary += text_of(item.get("summary"), "text")
        elif item.get("type") in _CALLS:
            answer += text_of([item], "name", "arguments", "input")
        else:
            answer += text_of(item.get("content"), "text", "refusal")
    if reply.token_times:  # the reasoning has been streamed
        reasoning = summary = ""
    reply.add_tokens(arrived, answer=answer, reasoning=reasoning, summary=summary)
