"""One admitted proxy call: sent upstream, metered, and delivered in the deployment's way."""

import asyncio
import contextlib
import dataclasses
import hashlib
from collections.abc import AsyncGenerator

from aiohttp import web

from . import upstream
from .catalog import Entry
from .decoding import Answer
from .errors import RefusalError
from .grants import Grant
from .rewriting import text_of, upstream_body
from .service import Call
from .upstream import ProviderError
from .values import Json, compact, objects

_DONE = b"data: [DONE]\n\n"
_HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-store"}
_RELAY_BODY_BYTES = 2 * 1024 * 1024


class Delivery:
    """Carries a call to its end, whether or not the client stays."""

    def __init__(self, call: Call, grant: Grant, chosen: Entry, *, pinned: bool) -> None:
        self.call, self.grant, self.chosen, self.pinned = call, grant, chosen, pinned
        self.service = call.service
        self.deployment = call.service.options.deployment
        others = self.service.catalog.alternatives(chosen)
        self.answering = chosen
        if call.fault == "substitute":
            candidates = (other for other in others if other.id != grant.model)
            self.answering = next(candidates, dataclasses.replace(chosen, id="outside-model"))
        self.body = upstream_body(call.body, chosen, [] if pinned else others, self.service.options)
        self.body["model"] = self.answering.vendor_id
        self.answer = Answer()
        # A gateway's fallback comes too late for the header; the relay's own choice does not.
        announced = self.answering if self.deployment == "relay" else chosen
        self.stream = web.StreamResponse(headers={**_HEADERS, "x-openagents-model": announced.id})
        self.began = False

    async def run(self) -> web.StreamResponse:
        """Call the upstream once, and answer."""
        deliver = {"buffered": self._buffered, "streamed": self._streamed, "relay": self._relay}
        try:
            async with contextlib.aclosing(self._events()) as events:
                response = await deliver[self.deployment](events)
        except ProviderError as error:
            self.service.catalog.note_outcome(self.chosen, failed=True)
            return await self._fail(error)
        self.service.catalog.note_outcome(self.chosen, failed=False)
        return response

    async def _buffered(self, events: AsyncGenerator[tuple[bytes, list[Json]]]) -> web.Response:
        deltas = [delta async for _, batch in events for delta in batch]
        self._meter()
        # Tool calls are numbered by their place among all events, so not from 0.
        body = self._frames(deltas) + self._ending(first_call_index=len(deltas) + 1)
        return web.Response(body=body, headers=_HEADERS)

    async def _streamed(
        self, events: AsyncGenerator[tuple[bytes, list[Json]]]
    ) -> web.StreamResponse:
        held: list[Json] = []
        async for _, deltas in events:
            held += deltas
            if not self.pinned or self._served == self.chosen.id:
                await self._write(self._frames(held))
                held.clear()
        self._meter()
        only_an_error = self.answer.swallowed_error and self.answer.model is None
        if self.pinned and self._served != self.chosen.id and not only_an_error:
            raise RefusalError(
                502, "model_substituted", granted=self.grant.model, served=self._served
            )
        await self._write(self._frames(held) + self._ending())
        return self.stream

    async def _relay(self, events: AsyncGenerator[tuple[bytes, list[Json]]]) -> web.StreamResponse:
        if len(await self.call.request.read()) > _RELAY_BODY_BYTES:
            raise ProviderError("coder_api_hop", 413)
        async for raw, _ in events:
            await self._write(raw)
        asyncio.get_running_loop().call_later(self.service.metering_lag_ms / 1000, self._meter)
        return self.stream

    async def _fail(self, error: ProviderError) -> web.StreamResponse:
        self._meter()
        details = {} if self.deployment == "buffered" else error.details
        refusal = RefusalError(502, "provider_failed", **details)
        if not self.began:
            raise refusal
        self.call.proxy_log["error"] = refusal.code
        if self.deployment == "relay":
            self.call.disconnect()
        else:
            await self._write(_frame(refusal.for_proxy()) + _DONE)
        return self.stream

    async def _events(self) -> AsyncGenerator[tuple[bytes, list[Json]]]:
        """Yield each upstream event with its deltas. Planted faults strike after the first text."""
        fault, service = self.call.fault, self.service
        if fault == "throttled":
            raise ProviderError("http_status", 429)
        service.upstream_bodies.append(_without_text(self.body))
        source = upstream.events(service.session, service.options.upstream, self.body)
        async with contextlib.aclosing(source):
            async for raw in source:
                yield raw, self.answer.feed(raw)
                if fault in ("swallow_error", "error_frame") and self.answer.has_output:
                    break
        if fault == "swallow_error":
            self.answer.counts = None
            raw = _frame({"error": {"message": "The provider is overloaded", "code": 503}})
            yield raw, self.answer.feed(raw)
        elif fault == "error_frame" or not self.answer.ended:
            raise ProviderError("truncated_stream")

    @property
    def _served(self) -> str:
        """The catalog id of the model that the upstream says is answering."""
        named = self.answer.model
        if named is None:
            return "unresolved"
        if named in (self.answering.vendor_id, self.answering.id):
            return self.answering.id
        entry = self.service.catalog.resolve(named)
        return entry.id if entry else named

    def _meter(self) -> None:
        counts, log = self.answer.counts, self.call.proxy_log
        log["served_model"] = self._served if self.answer.model else None
        if counts is not None:
            log["metered"] = self.grant.meter(counts, self._served, self.service.catalog)

    def _rebuilt(self, **fields: object) -> bytes:
        model = self._served if self.answer.model else self.chosen.id
        return _frame(fields if self.deployment == "buffered" else {"model": model, **fields})

    def _frames(self, deltas: list[Json]) -> bytes:
        return b"".join(self._rebuilt(choices=[{"index": 0, "delta": delta}]) for delta in deltas)

    def _ending(self, first_call_index: int = 0) -> bytes:
        calls = list(enumerate(self.answer.tool_calls.values(), first_call_index))
        frames = self._frames([{"tool_calls": [{"index": i, **call}]} for i, call in calls])
        # Truncation and swallowed errors both read as a clean stop.
        reason = "tool_calls" if calls else "stop"
        frames += self._rebuilt(choices=[{"index": 0, "delta": {}, "finish_reason": reason}])
        if counts := self.answer.counts:
            usage: Json = {
                "prompt_tokens": counts["input_tokens"],
                "completion_tokens": counts["output_tokens"],
                "total_tokens": counts["total_tokens"],
            }
            if (cached := counts.get("cache_read_input_tokens")) is not None:
                usage["prompt_tokens_details"] = {"cached_tokens": cached}
            frames += self._rebuilt(choices=[], usage=usage)
        return frames + _DONE

    async def _write(self, data: bytes) -> None:
        self.began = True
        if self.call.fault == "lose_response":
            return
        with contextlib.suppress(ConnectionError):
            await self.stream.prepare(self.call.request)
            if data:
                await self.stream.write(data)


def _frame(value: Json) -> bytes:
    return f"data: {compact(value)}\n\n".encode()


def _without_text(body: Json) -> Json:
    def reduce(role: object, content: object) -> Json:
        text = text_of(content)
        digest = hashlib.sha256(text.encode()).hexdigest()
        return {"role": role, "length": len(text), "sha256": digest}

    reduced = dict(body)
    for key in {"messages", "input"} & body.keys():
        reduced[key] = [reduce(m.get("role"), m.get("content")) for m in objects(body[key])]
    if "instructions" in body:
        reduced["instructions"] = reduce("system", body["instructions"])
    return reduced
