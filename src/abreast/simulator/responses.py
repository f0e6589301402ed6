"""The OpenAI Responses API, without stored state."""

import itertools
import time
import uuid
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

import msgspec

from abreast.simulator.chat import Part, text_of
from abreast.simulator.model import Generation
from abreast.simulator.prompt import Message, Prompt
from abreast.simulator.serving import Asked, Json, Outcome, as_text, event

PATH = "/v1/responses"
LEAST_OUTPUT_LIMIT = 16  # as OpenAI has it


class _Item(msgspec.Struct):
    type: Literal["message", "function_call", "function_call_output"] = "message"
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: str | list[Part] | None = None
    call_id: str | None = None
    name: str = ""
    arguments: str = ""
    output: str | list[Part] | None = None


class _Request(msgspec.Struct):
    model: str
    input: str | Annotated[list[_Item], msgspec.Meta(min_length=1)]
    instructions: str | None = None
    tools: list[Json] = []
    stream: bool | None = None
    max_output_tokens: Annotated[int, msgspec.Meta(ge=LEAST_OUTPUT_LIMIT)] | None = None
    cache_prompt: Any = None


class Exchange:
    """One response, whose output is one message with one part."""

    def __init__(self, body: bytes, _: Mapping[str, str]) -> None:
        request = msgspec.json.decode(body, type=_Request)
        self.asked = Asked(
            model=request.model,
            messages=list(_messages(request)),
            limit=request.max_output_tokens,
            stream=bool(request.stream),
            use_cache=request.cache_prompt is not False,
        )
        self._numbers, self._cached_tokens = itertools.count(), 0
        self._place = {"item_id": f"msg_{uuid.uuid4().hex}", "output_index": 0, "content_index": 0}
        self._response = {
            "id": f"resp_{uuid.uuid4().hex}",
            "object": "response",
            "created_at": int(time.time()),
            "model": request.model,
            "status": "in_progress",
            "output": [],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
        }

    def opening(self) -> bytes:
        """Announce the response."""
        kinds = ("created", "in_progress")
        return b"".join(self._event(kind, response=self._response) for kind in kinds)

    def started(self, prompt: Prompt, generation: Generation) -> bytes:
        """Open the message and its part, both empty."""
        self._cached_tokens = generation.cached_tokens
        item = self._event("output_item.added", output_index=0, item=self._item("in_progress"))
        return item + self._event("content_part.added", **self._place, part=_part(""))

    def token(self, text: str) -> bytes:
        """Return a token's delta."""
        return self._event("output_text.delta", **self._place, delta=text, logprobs=[])

    def ending(self, outcome: Outcome) -> bytes:
        """Close the text, the part, the message and the response, each with all that it holds."""
        whole = self.whole(outcome)
        return (
            self._event("output_text.done", **self._place, text=outcome.text, logprobs=[])
            + self._event("content_part.done", **self._place, part=_part(outcome.text))
            + self._event("output_item.done", output_index=0, item=whole["output"][0])
            + self._event(whole["status"], response=whole)
        )

    def whole(self, outcome: Outcome) -> Json:
        """Return the finished response."""
        cut = outcome.reached_limit
        status = "incomplete" if cut else "completed"
        return self._response | {
            "status": status,
            "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
            "output": [self._item(status, _part(outcome.text))],
            "usage": {
                "input_tokens": outcome.prompt_tokens,
                "input_tokens_details": {
                    "cached_tokens": self._cached_tokens,
                    "cache_write_tokens": 0,
                },
                "output_tokens": outcome.output_tokens,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": outcome.prompt_tokens + outcome.output_tokens,
            },
        }

    def _item(self, status: str, *parts: Json) -> Json:
        head = {"id": self._place["item_id"], "type": "message", "role": "assistant"}
        return head | {"status": status, "content": list(parts)}

    def _event(self, kind: str, **fields: object) -> bytes:
        return event({"type": f"response.{kind}", "sequence_number": next(self._numbers), **fields})


def _part(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": []}


def _messages(request: _Request) -> Iterator[Message]:
    yield from (Message("tool", as_text(tool)) for tool in request.tools)
    if request.instructions:
        yield Message("system", request.instructions)
    if isinstance(request.input, str):
        yield Message("user", request.input)
        return
    unanswered = set()
    for item in request.input:
        if item.type == "function_call":
            unanswered.add(item.call_id)
            yield Message("assistant", f" {item.name} {item.arguments}")
        elif item.type == "function_call_output":
            if item.call_id not in unanswered:
                raise ValueError("a `function_call_output` answers no earlier call")
            unanswered.remove(item.call_id)
            yield Message("tool", text_of(item.output))
        elif item.role is None:
            raise ValueError("a message has no `role`")
        else:
            yield Message(item.role, text_of(item.content))
    if unanswered:
        raise ValueError("a `function_call` has no `function_call_output`")
