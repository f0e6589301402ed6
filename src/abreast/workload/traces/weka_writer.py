"""Write a scaled copy of one trace, in the strict form that the official harness accepts."""

import math
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Raw

from abreast.workload.traces.containers import Document
from abreast.workload.traces.distill_clock import Clock
from abreast.workload.traces.scaling import (
    scale_block_size,
    scale_output,
    scale_prefix,
    scale_recorded,
)
from abreast.workload.traces.trace import TOLERANCE_S, Call, Subagent, Trace
from abreast.workload.traces.weka_schema import Seconds

_Fields = dict[str, Raw]

# What `Trace` already holds. `totals` would be wrong in a scaled copy, and nothing reads it.
_TRACE_KEYS = {"id", "block_size", "hash_id_scope", "totals"}
_MARKER_KEYS = {"type", "t", "agent_id"}
_CALL_KEYS = {"t", "model", "in", "out"}

_OBJECT = msgspec.json.Decoder(_Fields)
_OBJECTS = msgspec.json.Decoder(list[_Fields])


class TraceWriter:
    """Makes one line of JSONL. Subagent times are absolute, which no reader can take for relative.

    Without a `clock`, times stay as recorded. `inputs` and `outputs` override the `in` and `out`
    of some calls.
    """

    def __init__(
        self,
        trace: Trace,
        scale: int,
        clock: Clock | None,
        inputs: Mapping[Call, int],
        outputs: Mapping[Call, int],
    ) -> None:
        self.dropped_keys: set[str] = set()  # unknown, or with a value that the format forbids
        self._trace, self._scale, self._clock = trace, scale, clock
        self._inputs, self._outputs = inputs, outputs

    def line(self, document: Document) -> bytes:
        """Return the copy, given the text that the trace was read from."""
        trace, fields = self._trace, _OBJECT.decode(document.text)
        calls = {call.outer_index: call for call in trace.calls}
        subagents = {subagent.outer_index: subagent for subagent in trace.subagents}
        written = {
            "id": trace.id,
            "models": self._models(fields, trace.calls),
            "block_size": scale_block_size(trace.block_size, self._scale),
            "hash_id_scope": "local",
            **self._prefix(fields),
            "requests": [
                self._call(entry, calls[i]) if i in calls else self._marker(entry, subagents[i])
                for i, entry in enumerate(_OBJECTS.decode(fields.pop("requests")))
            ],
        }
        self.dropped_keys |= fields.keys() - _TRACE_KEYS
        return msgspec.json.encode(written) + b"\n"

    def _marker(self, fields: _Fields, subagent: Subagent) -> dict[str, Any]:
        duration_ms = self._take(fields, "duration_ms", float)
        if self._clock:
            t, whole_ms = self._clock.marker(subagent)
        else:
            t, whole_ms = subagent.start_s, self._whole_ms(subagent, duration_ms or 0)
        total_tokens = self._take(fields, "total_tokens", int)
        entries = _OBJECTS.decode(fields.pop("requests"))
        written = {
            "t": t,
            "type": "subagent",
            "agent_id": subagent.agent_id,
            "subagent_type": self._take(fields, "subagent_type", str) or "unknown",
            "status": self._take(fields, "status", str) or "unknown",
            "duration_ms": None if duration_ms is None else whole_ms,
            "total_tokens": total_tokens and scale_output(total_tokens, self._scale),
            "tool_use_count": self._take(fields, "tool_use_count", int),
            "models": self._models(fields, subagent.calls),
            **self._prefix(fields),
            "requests": [self._call(*pair) for pair in zip(entries, subagent.calls, strict=True)],
        }
        self.dropped_keys |= fields.keys() - _MARKER_KEYS
        return written

    def _call(self, fields: _Fields, call: Call) -> dict[str, Any]:
        kind = self._take(fields, "type", str)
        input_tokens, output_tokens = scale_recorded(call, self._trace.block_size, self._scale)
        t, api_time = call.start_s, self._take(fields, "api_time", float)
        think_time = self._take(fields, "think_time", Seconds)
        ttft = self._take(fields, "ttft", Seconds) if kind == "s" else None
        if clock := self._clock:
            t, duration_s = clock.call(call)
            api_time = api_time and duration_s
            think_time = think_time and clock.between(call.start_s - think_time, call.start_s)
            ttft = ttft and clock.between(call.start_s, call.start_s + ttft)
        written = {
            "t": t,
            "type": kind,
            "model": call.model,
            "in": self._inputs.get(call, input_tokens),
            "out": self._outputs.get(call, output_tokens),
            "hash_ids": _plain_ids(bytes(fields.pop("hash_ids", b"[]"))),
            "input_types": self._take(fields, "input_types", list[str]),
            "output_types": self._take(fields, "output_types", list[str]),
            "stop": self._take(fields, "stop", str),
            "api_time": api_time,
            "think_time": think_time,
            "ttft": ttft,
        }
        self.dropped_keys |= fields.keys() - _CALL_KEYS
        return {key: value for key, value in written.items() if value is not None}

    def _models(self, fields: _Fields, calls: list[Call]) -> list[str]:
        listed: list[str] | None = self._take(fields, "models", list[str])
        return listed or list(dict.fromkeys(call.model for call in calls))

    def _prefix(self, fields: _Fields) -> dict[str, int]:
        keys = ("tool_tokens", "system_tokens")
        tools, system = (self._take(fields, key, int) or 0 for key in keys)
        scaled = scale_prefix(tools, system, self._scale)
        return dict(zip(keys, scaled, strict=True)) if tools or system else {}

    def _whole_ms(self, subagent: Subagent, duration_ms: float) -> int:
        """Round down, unless a call that began in the last fraction would then wait for it."""
        whole_ms = math.floor(duration_ms)
        early_s = subagent.start_s + whole_ms / 1000
        starts = (call.start_s + TOLERANCE_S for call in self._trace.calls)
        return whole_ms + any(early_s <= start < subagent.end_s for start in starts)

    def _take(self, fields: _Fields, key: str, kind: Any) -> Any:
        """Remove a field, and return its value if it is of the kind that the format allows."""
        if (text := fields.pop(key, None)) is None:
            return None
        try:
            return msgspec.json.decode(text, type=kind | None, strict=False)
        except msgspec.DecodeError:
            self.dropped_keys.add(key)
            return None


def _plain_ids(text: bytes) -> Raw | list[int]:
    """Hash ids are nearly all of a trace, so they are parsed only if they are oddly written."""
    text = text.translate(None, b" \t\r\n")
    if not text.translate(None, b"[],-0123456789"):
        return Raw(text)
    ids: list[int] | None = msgspec.json.decode(text, type=list[int] | None, strict=False)
    return ids or []
