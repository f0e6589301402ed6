"""A router in front of the two models: two fixed routes, and one that asks a judge first.

Its two pages of counts have the shape of Switchyard's `/v1/stats` and `/metrics`.
"""

from collections import Counter, defaultdict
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
_TOKEN_KINDS = ("prompt", "completion", "cached", "cache_creation", "reasoning")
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


class _Calls:
    """The calls to one model, for answers or for verdicts."""

    def __init__(self) -> None:
        self.successes, self.errors, self.seconds, self.tokens = 0, 0, 0.0, Counter[str]()

    def succeeded(self, usage: Json, seconds: float) -> None:
        self.successes += 1
        self.seconds += seconds
        self.tokens.update(
            prompt=usage["prompt_tokens"],
            completion=usage["completion_tokens"],
            cached=usage["prompt_tokens_details"]["cached_tokens"],
        )

    def page(self) -> Json:
        return {
            "calls": self.successes,
            "errors": self.errors,
            **{f"{kind}_tokens": count for kind, count in _with_total(self.tokens).items()},
            "model_call_latency": _times(self.successes, self.seconds),
            "total_latency": _times(self.successes, self.seconds),
        }


class _Router:
    def __init__(self, upstream: ClientSession) -> None:
        self._upstream = upstream
        self._answers = defaultdict[str, _Calls](_Calls)
        self._verdicts = defaultdict[str, _Calls](_Calls)
        self._routed, self._routing_s, self._fail_opens = 0, 0.0, 0

    async def stats(self, _: web.Request) -> web.Response:
        page = _section(self._answers) | {
            "routing_overhead": _times(self._routed, self._routing_s),
            "routing_fallbacks": {"context_window": 0, "unavailable": 0},
            "classifier": _section(self._verdicts),
        }
        return web.json_response(page)

    async def metrics(self, _: web.Request) -> web.Response:
        """Return the series that have risen: until then, Switchyard's are absent."""
        page = 'switchyard_build_info{version="simulated"} 1\n'
        for series in ("requests", "errors", "prompt_tokens", "completion_tokens", "cached_tokens"):
            for model, calls in self._answers.items():
                if count := calls.page()["calls" if series == "requests" else series]:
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
        self._routed += 1
        self._routing_s += monotonic() - arrived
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
        calls.succeeded(said["usage"], monotonic() - sent)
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
                        calls.succeeded(usage, monotonic() - sent)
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
    return {
        "total_requests": sum(calls.successes + calls.errors for calls in models.values()),
        "total_errors": sum(calls.errors for calls in models.values()),
        "total_tokens": _with_total(sum((calls.tokens for calls in models.values()), Counter())),
        "models": {model: calls.page() for model, calls in models.items()},
    }


def _with_total(tokens: Counter[str]) -> dict[str, int]:
    total = tokens["prompt"] + tokens["completion"]
    return {kind: tokens[kind] for kind in _TOKEN_KINDS} | {"total": total}


def _times(count: int, seconds: float) -> Json:
    mean_ms = 1000 * seconds / count if count else 0.0
    return {"count": count, "total_ms": round(1000 * seconds, 2), "avg_ms": round(mean_ms, 2)}
