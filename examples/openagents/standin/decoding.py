"""What the proxy keeps of an upstream's events."""

import json

from .upstream import ProviderError
from .values import Json

_DELTA_BYTES = 65_536


class Answer:
    """An upstream reply so far, from either the chat-completions or the Responses API."""

    def __init__(self) -> None:
        self.model: str | None = None
        self.counts: dict[str, int] | None = None
        self.tool_calls: dict[int, Json] = {}
        self.has_output = False
        self.ended = False
        self.swallowed_error = False

    def feed(self, raw: bytes) -> list[Json]:
        """Take one event in, and return the deltas to pass on. Tool calls are held."""
        lines = [line[5:].strip() for line in raw.splitlines() if line.startswith(b"data:")]
        if lines == [b"[DONE]"]:
            self.ended = True
        elif lines and not self.swallowed_error:
            try:
                event = json.loads(b"\n".join(lines))
                deltas = self._responses(event) if "type" in event else self._chat(event)
                deltas = {kind: _bounded(text) for kind, text in deltas.items() if text}
            except (ValueError, TypeError, KeyError, AttributeError) as error:
                raise ProviderError("invalid_provider_event") from error
            self.has_output |= bool(deltas)
            return [{kind: text} for kind, text in deltas.items()]
        return []

    def _chat(self, event: Json) -> Json:
        if event.get("error"):
            self.ended = self.swallowed_error = True
            return {}
        self.model = self.model or event.get("model")
        if usage := event.get("usage"):
            # The cache hits that the upstream reports are discarded here.
            self._count(usage["prompt_tokens"], usage["completion_tokens"])
        choice = (event.get("choices") or [{}])[0]
        self.ended |= bool(choice.get("finish_reason"))
        delta = choice.get("delta") or {}
        for piece in delta.get("tool_calls") or []:
            self._extend_call(piece.get("index", 0), piece.get("id"), piece.get("function") or {})
        reasoning = delta.get("reasoning") or delta.get("reasoning_content")
        return {"reasoning": reasoning, "content": delta.get("content")}

    def _responses(self, event: Json) -> Json:
        response = event.get("response") or {}
        self.model = self.model or response.get("model")
        match event["type"]:
            case "response.output_text.delta":
                return {"content": event["delta"]}
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                return {"reasoning": event["delta"]}
            case "response.output_item.done" if event["item"]["type"] == "function_call":
                self._extend_call(len(self.tool_calls), event["item"]["call_id"], event["item"])
            case "response.completed":
                self.ended = True
                if usage := response.get("usage"):
                    cached = (usage.get("input_tokens_details") or {}).get("cached_tokens")
                    self._count(usage["input_tokens"], usage["output_tokens"], cached)
            case "error" | "response.failed" | "response.incomplete":
                self.ended = self.swallowed_error = True
        return {}

    def _count(self, prompt: int, output: int, cached: int | None = None) -> None:
        self.counts = {
            "input_tokens": prompt,
            "output_tokens": output,
            "total_tokens": prompt + output,
            **({} if cached is None else {"cache_read_input_tokens": cached}),
        }

    def _extend_call(self, index: int, call_id: str | None, piece: Json) -> None:
        blank = {"id": None, "type": "function", "function": {"name": "", "arguments": ""}}
        call = self.tool_calls.setdefault(index, blank)
        call["id"] = call["id"] or call_id
        for key, so_far in call["function"].items():
            call["function"][key] = _bounded(so_far + (piece.get(key) or ""))


def _bounded(text: str) -> str:
    if len(text.encode()) > _DELTA_BYTES:
        raise ProviderError("invalid_provider_event")
    return text
