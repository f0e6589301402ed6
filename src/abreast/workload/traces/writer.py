"""Turn logged calls into anonymous Weka traces.

A trace is built from numbers alone, but for the names that `ModelNames` lets through. Sessions,
subagents and blocks are numbered afresh, and each trace's clock starts at 0.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from operator import attrgetter

import msgspec

from abreast.workload.traces import blocks
from abreast.workload.traces.blocks import Blocks
from abreast.workload.traces.calls import BLOCK_SIZE, LoggedCall
from abreast.workload.traces.model_names import ModelNames
from abreast.workload.traces.reuse import infer_blocks
from abreast.workload.traces.weka import MAX_CALLS

_MOST_TOKENS = 20_000_000 * BLOCK_SIZE  # of input in one trace, whose ids then fit its size limit


class TraceWriter:
    """Writes the sessions of one corpus."""

    def __init__(self, model_names: Mapping[str, str] | None = None) -> None:
        self.models = ModelNames(model_names)
        self.traces = self.subagents = 0

    def session(self, calls: Iterable[LoggedCall], span_s: float | None) -> Iterator[bytes]:
        """Yield a session as a line of JSON, or as several if one trace cannot hold it.

        `span_s` is the length of the period in which it and the others were logged, if known.
        """
        part: list[LoggedCall] = []
        tokens = 0
        for call in sorted(calls, key=attrgetter("start_s")):
            tokens += call.input_tokens
            if len(part) == MAX_CALLS or tokens > _MOST_TOKENS:
                yield self._trace(part, span_s)
                part, tokens = [], call.input_tokens
            part.append(call)
        if part:
            yield self._trace(part, span_s)

    def _trace(self, calls: list[LoggedCall], span_s: float | None) -> bytes:
        is_inferred = any(call.blocks is None for call in calls)
        prompts = infer_blocks(calls) if is_inferred else _renumbered(calls)
        ids, origin_s = _IdText(prompts), calls[0].start_s
        # A marker must follow a main call. If the log has none, the first subagent stands in.
        first = next((call for call in calls if not call.agent), calls[0])
        listed = sorted(zip(calls, prompts, strict=True), key=lambda pair: pair[0] is not first)
        requests: list[dict[str, object]] = []
        inner: dict[str, list[dict[str, object]]] = {}
        for call, prompt in listed:
            entry = self._call(call, origin_s)
            entry["hash_ids"] = ids.of(prompt)
            if call.agent == first.agent:
                requests.append(entry)
            elif call.agent in inner:
                inner[call.agent].append(entry)
            else:
                inner[call.agent] = [entry]
                marker = {"type": "subagent", "t": entry["t"], "agent_id": f"agent-{len(inner)}"}
                requests.append(marker | {"requests": inner[call.agent]})
        self.traces += 1
        self.subagents += len(inner)
        trace = {
            "id": f"session-{self.traces}",
            "block_size": BLOCK_SIZE,
            "hash_id_scope": "local",
            "reuse": "inferred" if is_inferred else "observed",
            "span_s": span_s,
            "requests": requests,
        }
        return msgspec.json.encode(trace)

    def _call(self, call: LoggedCall, origin_s: float) -> dict[str, object]:
        # Both ends are rounded alike, so that calls which followed each other still do.
        start_s = round(call.start_s - origin_s, 3)
        entry: dict[str, object] = {
            "type": "s",
            "t": start_s,
            "model": self.models(call.model),
            "in": call.input_tokens,
            "out": call.output_tokens,
        }
        if call.end_s is not None:
            entry["api_time"] = max(0.0, round(round(call.end_s - origin_s, 3) - start_s, 3))
        if call.cache:
            entry["cache"] = call.cache
        return entry


def _renumbered(calls: list[LoggedCall]) -> list[Blocks]:
    numbers: dict[int, int] = defaultdict(itertools.count().__next__)
    ids = (itertools.chain(*itertools.starmap(range, call.blocks or ())) for call in calls)
    return [blocks.extend((), map(numbers.__getitem__, each)) for each in ids]


class _IdText:
    """The ids of a trace written out once, so that each prompt's list is a few slices of them."""

    def __init__(self, prompts: list[Blocks]) -> None:
        count = max((stop for prompt in prompts for _, stop in prompt), default=0)
        self._text = memoryview(msgspec.json.encode(list(range(count + 1))))[1:]

    def of(self, prompt: Blocks) -> msgspec.Raw:
        runs = [self._text[_offset(first) : _offset(stop)] for first, stop in prompt]
        last = runs.pop()[:-1] if runs else b""
        return msgspec.Raw(b"".join([b"[", *runs, last, b"]"]))


def _offset(number: int) -> int:
    """Return the length of "0,1,2," and so on, up to `number`."""
    digits = len(str(number))
    shorter: int = 10**digits // 9 - 1  # the digits that the smaller numbers lack
    return number * (digits + 1) - shorter
