"""A router in front of the two models: two fixed routes, and one that asks a judge first.

Its two pages of counts hold what abreast reads of Switchyard's `/v1/stats` and `/metrics`.
"""

from collections import defaultdict
from contextlib import suppress
from time import monotonic

import msgspec
from aiohttp import ClientResponse, ClientSession, web

from abreast.serving.dialects import chat, refusal
from abreast.serving.neutral import Json
from abreast.simulator.answers import VERDICT_SCHEMA

BASE_PATH = "/router"
STRONG, WEAK, JUDGE = "sim-large", "sim-small", "sim-small"
FIXED_ROUTES = {"strong-only": STRONG, "weak-only": WEAK}
JUDGED_ROUTE = "policy-model"
LEAST_CHANCE_FOR_WEAK = 0.5

_CHAT = f"/v1{chat.PATH}"
_JUDGE_PROMPT = "Say how likely the small model is to get this right. Reply in JSON."
_VERDICT_FORMAT = {"type": "json_schema", "json_schema": {"name": VERDICT_SCHEMA}}


class _Request(msgspec.Struct):
    model: str
    messages: list[Json]


class _Verdict(msgspec.Struct):
    p_solve: float


def routes(upstream: ClientSession) -> list[web.RouteDef]:
    """Return the router's routes: chat completions, and its two pages of counts."""
    router = _Router(upstream)
    return [
        web.post(BASE_PATH + _CHAT, router.complete),
        web.get(f"{BASE_PATH}/v1/stats", router.stats),
        web.get(f"{BASE_PATH}/metrics", router.metrics),
    ]


class _Times(msgspec.Struct):
    count: int = 0
    total_ms: float = 0.0

    def add(self, began: float) -> None:
        self.count += 1
        self.total_ms += 1000 * (monotonic() - began)


class _Calls(msgspec.Struct):
    """The calls to one model, for answers or for verdicts."""

    calls: int = 0  # that succeeded
    errors: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    cache_creation_tokens: int = 0
    model_call_latency: _Times = msgspec.field(default_factory=_Times)

    def succeeded(self, usage: Json, sent: float) -> None:
        self.calls += 1
        self.prompt_tokens += usage["prompt_tokens"]
        self.completion_tokens += usage["completion_tokens"]
        self.cached_tokens += usage["prompt_tokens_details"]["cached_tokens"]
        self.model_call_latency.add(sent)


class _Router:
    def __init__(self, upstream: ClientSession) -> None:
        self._upstream = upstream
        self._answers = defaultdict[str, _Calls](_Calls)
        self._verdicts = defaultdict[str, _Calls](_Calls)
        self._routing, self._fail_opens = _Times(), 0

    async def stats(self, _: web.Request) -> web.Response:
        page = _section(self._answers) | {
            "routing_overhead": self._routing,
            "routing_fallbacks": {"context_window": 0, "unavailable": 0},
            "classifier": _section(self._verdicts),
        }
        return web.json_response(msgspec.to_builtins(page))

    async def metrics(self, _: web.Request) -> web.Response:
        """Return the series that have risen: until then, Switchyard's are absent."""
        page = 'switchyard_build_info{version="simulated"} 1\n'
        for series in ("requests", "errors", "prompt_tokens", "completion_tokens", "cached_tokens"):
            for model, calls in self._answers.items():
                if count := getattr(calls, "calls" if series == "requests" else series):
                    page += f'switchyard_{series}_total{{model="{model}"}} {count}\n'
        if self._fail_opens:
            labels = f'judge_model="{JUDGE}",reason="parse_error"'
            page += f"switchyard_classifier_fail_open_total{{{labels}}} {self._fail_opens}\n"
        return web.Response(text=page)

    async def complete(self, http: web.Request) -> web.StreamResponse:
        arrived = monotonic()
        try:
            body = msgspec.json.decode(await http.read())
            request = msgspec.convert(body, _Request)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            return refusal(chat, 400, f"Invalid request body: {error}.", "invalid_request")
        if request.model not in (known := [*FIXED_ROUTES, JUDGED_ROUTE]):
            problem = f"The model `{request.model}` does not exist. Use {' or '.join(known)}."
            return refusal(chat, 404, problem, "model_not_found")
        choice = FIXED_ROUTES.get(request.model) or await self._ask_judge(request)
        if isinstance(choice, web.Response):
            return choice
        self._routing.add(arrived)
        return await self._relay(http, body, choice)

    async def _ask_judge(self, request: _Request) -> str | web.Response:
        """Return the model to use, or the judge's refusal, which then is the client's too."""
        calls, sent = self._verdicts[JUDGE], monotonic()
        question = {
            "model": JUDGE,
            "messages": [{"role": "system", "content": _JUDGE_PROMPT}, *request.messages[-1:]],
            "response_format": _VERDICT_FORMAT,
            "cache_prompt": False,
        }
        async with self._upstream.post(_CHAT, json=question) as reply:
            said = await reply.json()
        if not reply.ok:
            calls.errors += 1
            return web.json_response(said, status=reply.status)
        calls.succeeded(said["usage"], sent)
        try:
            verdict = msgspec.json.decode(said["choices"][0]["message"]["content"], type=_Verdict)
        except msgspec.DecodeError:
            self._fail_opens += 1
            return STRONG
        return WEAK if verdict.p_solve >= LEAST_CHANCE_FOR_WEAK else STRONG

    async def _relay(self, http: web.Request, body: Json, model: str) -> web.StreamResponse:
        calls, sent = self._answers[model], monotonic()
        body = body | {"model": model, "stream_options": {"include_usage": True}}
        async with self._upstream.post(_CHAT, json=body) as reply:
            response = web.StreamResponse(status=reply.status)
            response.content_type = reply.content_type
            response.headers["x-model-router-selected-model"] = model
            calls.errors += not reply.ok
            with suppress(ConnectionError):  # The client left.
                await response.prepare(http)
                while piece := await _next_piece(reply):
                    # Counted first, so that a client that has its reply finds it on the pages.
                    if usage := _usage_in(piece):
                        calls.succeeded(usage, sent)
                    await response.write(piece)
        return response


async def _next_piece(reply: ClientResponse) -> bytes:
    """Return one event of a stream, or all of any other reply."""
    is_stream = reply.content_type == "text/event-stream"
    return await (reply.content.readuntil(b"\n\n") if is_stream else reply.content.read())


def _usage_in(piece: bytes) -> Json | None:
    text = piece.removeprefix(b"data: ")
    return msgspec.json.decode(text).get("usage") if text.startswith(b"{") else None


def _section(models: dict[str, _Calls]) -> Json:
    tokens = sum(calls.prompt_tokens + calls.completion_tokens for calls in models.values())
    errors = sum(calls.errors for calls in models.values())
    return {"total_errors": errors, "total_tokens": {"total": tokens}, "models": dict(models)}
