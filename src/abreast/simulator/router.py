"""A router in front of the two models: two fixed routes, and one that asks a judge first."""

from contextlib import suppress
from time import monotonic
from typing import Any

import msgspec
from aiohttp import ClientResponse, ClientSession, web

from abreast.simulator import chat
from abreast.simulator.tally import Tally

BASE_PATH = "/router"
STRONG, WEAK, JUDGE = "sim-large", "sim-small", "sim-small"
FIXED_ROUTES = {"strong-only": STRONG, "weak-only": WEAK}
JUDGED_ROUTE = "policy-model"
LEAST_CHANCE_FOR_WEAK = 0.5

_Json = dict[str, Any]

_JUDGE_PROMPT = "Say how likely the small model is to get this right. Reply in JSON."
_VERDICT_FORMAT = {"type": "json_schema", "json_schema": {"name": chat.VERDICT_SCHEMA}}


class _Request(msgspec.Struct):
    model: str
    messages: list[_Json]


class _Verdict(msgspec.Struct):
    p_solve: float


def routes(upstream: ClientSession) -> list[web.RouteDef]:
    """Return the router's routes: chat completions, and its two pages of counts."""
    router = _Router(upstream)
    return [
        web.post(BASE_PATH + chat.PATH, router.complete),
        web.get(f"{BASE_PATH}/v1/stats", router.stats),
        web.get(f"{BASE_PATH}/metrics", router.metrics),
    ]


class _Router:
    def __init__(self, upstream: ClientSession) -> None:
        self._upstream, self._counts = upstream, Tally()

    async def stats(self, _: web.Request) -> web.Response:
        return web.json_response(self._counts.stats())

    async def metrics(self, _: web.Request) -> web.Response:
        return web.Response(text="".join(self._counts.metrics()))

    async def complete(self, http: web.Request) -> web.StreamResponse:
        arrived = monotonic()
        try:
            body = msgspec.json.decode(await http.read())
            request = msgspec.convert(body, _Request)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            return chat.refusal(400, "invalid_request", f"Invalid request body: {error}.")
        if request.model not in (known := [*FIXED_ROUTES, JUDGED_ROUTE]):
            problem = f"The model `{request.model}` does not exist. Use {' or '.join(known)}."
            return chat.refusal(404, "model_not_found", problem)
        choice = FIXED_ROUTES.get(request.model) or await self._ask_judge(request)
        if isinstance(choice, web.Response):
            return choice
        self._counts.overhead.add(monotonic() - arrived)
        return await self._relay(http, body, choice)

    async def _ask_judge(self, request: _Request) -> str | web.Response:
        """Return the model to use, or the judge's refusal, which then is the client's too."""
        calls, sent = self._counts.verdicts[JUDGE], monotonic()
        question = {
            "model": JUDGE,
            "messages": [{"role": "system", "content": _JUDGE_PROMPT}, *request.messages[-1:]],
            "response_format": _VERDICT_FORMAT,
            "cache_prompt": False,
        }
        async with self._upstream.post(chat.PATH, json=question) as reply:
            said = await reply.json()
        if not reply.ok:
            calls.errors += 1
            return web.json_response(said, status=reply.status)
        calls.succeeded(said["usage"], monotonic() - sent)
        try:
            verdict = msgspec.json.decode(said["choices"][0]["message"]["content"], type=_Verdict)
        except msgspec.DecodeError:
            self._counts.fail_opens[JUDGE, "parse_error"] += 1
            return STRONG
        return WEAK if verdict.p_solve >= LEAST_CHANCE_FOR_WEAK else STRONG

    async def _relay(self, http: web.Request, body: _Json, model: str) -> web.StreamResponse:
        calls, sent = self._counts.answers[model], monotonic()
        body = body | {"model": model, "stream_options": {"include_usage": True}}
        async with self._upstream.post(chat.PATH, json=body) as reply:
            response = web.StreamResponse(status=reply.status)
            response.content_type = reply.content_type
            response.headers["x-model-router-selected-model"] = model
            calls.errors += not reply.ok
            with suppress(ConnectionError):  # The client left.
                await response.prepare(http)
                while piece := await _next_piece(reply):
                    # Counted first, so that a client that has its reply finds it on the pages.
                    if usage := _usage_in(piece):
                        calls.succeeded(usage, monotonic() - sent)
                    await response.write(piece)
        return response


async def _next_piece(reply: ClientResponse) -> bytes:
    """Return one event of a stream, or all of any other reply."""
    is_stream = reply.content_type == "text/event-stream"
    return await (reply.content.readuntil(b"\n\n") if is_stream else reply.content.read())


def _usage_in(piece: bytes) -> _Json | None:
    text = piece.removeprefix(b"data: ")
    return msgspec.json.decode(text).get("usage") if text.startswith(b"{") else None
