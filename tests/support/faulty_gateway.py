"""A gateway with a switch for each fault. It shares no code with the checks that judge it.

The first part of a request's path names a route: its fault, and its upstream.
"""

import asyncio
import contextlib
import itertools
import json
import re
import threading
import time
import zlib

import aiohttp
from aiohttp import web

import abreast
from support import translated_replies, translated_requests

_HOP_HEADERS = ("host", "content-length", "accept-encoding", "connection", "transfer-encoding")
_ENDINGS = {
    "chat": [{"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}],
    "responses": [{"type": "response.completed", "response": {"status": "completed"}}],
    "messages": [
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
        {"type": "message_stop"},
    ],
}


class Fault:
    """What a route does wrong. With no arguments it is faithful."""

    def __init__(
        self, *switches, request=None, headers=None, reply=None, streamed=None, stream=None, to=None
    ):
        self.switches = switches
        self.request = request or (lambda body: None)  # edits the parsed body in place
        self.headers = headers or (lambda headers: None)
        self.reply = reply  # a pattern and its replacement, in the reply's JSON
        self.streamed = streamed  # which replies `reply` applies to; None is both kinds
        self.stream = stream  # turns the bytes of a whole stream into those to send
        self.to = to  # the API to translate to

    def rewritten(self, text, streamed):
        applies = self.reply and self.streamed in (None, streamed)
        return re.sub(*self.reply, text) if applies else text


class Route:
    def __init__(self, fault):
        self.fault, self.upstream = fault, None
        self.requests, self.cache, self.closed_until = 0, {}, 0.0


class Gateway:
    def __init__(self):
        self.routes, self._numbers = {}, itertools.count()

    def add(self, fault):
        name = f"r{next(self._numbers)}"
        self.routes[name] = Route(fault)
        return f"http://127.0.0.1:{self.port}/{name}/v1", self.routes[name]

    def check(self, fault, **options):
        """Run `abreast.check` on a new route, which learns its upstream as a user would."""
        url, route = self.add(fault)

        def listen(words):
            if found := re.search(r"upstream is at (\S+)", words):
                route.upstream = found[1]

        return abreast.check(url, model="m", upstream_port=0, say=listen, **options)

    async def handle(self, request):
        route, path = self.routes[request.match_info["route"]], request.match_info["path"]
        route.requests += 1
        fault, api, raw = route.fault, path.partition("/")[0], await request.read()
        has = fault.switches.__contains__
        if has("chat only") and api != "chat":
            return web.json_response({"error": "no such route"}, status=404)
        if has("wants a key"):
            words = f"<b>bad key</b> {request.headers.get('authorization')}"
            return web.json_response({"error": words}, status=401)
        if has("tokenizes"):
            (await self._client.post(f"{route.upstream}/tokenize", data=raw)).release()
        if has("own model") or (has("shares the load") and route.requests > 3):
            return web.json_response({"choices": [{"message": {"content": "Paid for."}}]})
        if has("limits bodies") and len(raw) > 100_000:
            return web.Response(status=413)
        if time.monotonic() < route.closed_until:
            return web.json_response({"error": "cooling down"}, status=503)
        if has("caches") and raw in route.cache:
            return web.json_response(text=route.cache[raw])
        if has("slow"):
            await asyncio.sleep(0.8)

        body = json.loads(raw)
        fault.request(body)
        headers = {k.lower(): v for k, v in request.headers.items()}
        headers = {name: text for name, text in headers.items() if name not in _HOP_HEADERS}
        fault.headers(headers)
        target = fault.to or api
        if target != api:
            body, path = translated_requests.to_chat(api, body), "chat/completions"
        retries = has("retries") or has("announces retries") or has("retries a 429")
        for _ in range(3 if retries else 1):
            answer = await self._client.post(f"{route.upstream}/{path}", json=body, headers=headers)
            if answer.status != (429 if has("retries a 429") else 500):
                break
            await answer.read()
        try:
            if answer.status != 200 and not (has("streams before it knows") and "stream" in body):
                return await self._refusal(answer, route)
            if answer.content_type == "text/event-stream" or answer.status != 200:
                return await self._stream(request, answer, fault, api, target)
            reply = await answer.json()
            reply = reply if target == api else translated_replies.reply(api, reply)
            route.cache[raw[:10_000]] = text = fault.rewritten(json.dumps(reply), streamed=False)
            return web.json_response(text=text)
        except (asyncio.CancelledError, ConnectionError):
            if has("ignores disconnects"):
                await asyncio.shield(self._drained(answer))
            raise
        finally:
            if not has("ignores disconnects"):
                answer.release()

    async def _drained(self, answer):
        with contextlib.suppress(aiohttp.ClientError):
            await answer.content.read()

    async def _refusal(self, answer, route):
        has, status = route.fault.switches.__contains__, answer.status
        headers = {}
        if "retry-after" in answer.headers and not has("drops retry-after"):
            name = "x-upstream-retry-after" if has("renames retry-after") else "retry-after"
            headers[name] = "60" if has("own retry-after") else answer.headers["retry-after"]
        if has("announces retries"):
            headers["x-gateway-attempted-retries"] = "2"
        if has("cools down"):
            route.closed_until = time.monotonic() + 1
        if has("falls back"):
            return web.json_response({"choices": [{"message": {"content": "Paid for."}}]})
        status = 200 if has("errors as 200") and status == 500 else status
        status = 500 if has("400 as 500") and status == 400 else status
        error = {"error": "Provider error"} if has("own error words") else await answer.json()
        return web.json_response(error, status=status, headers=headers)

    async def _stream(self, request, answer, fault, api, target):
        has = fault.switches.__contains__
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        packer = None
        if (has("gzip") or has("flushed gzip")) and "gzip" in request.headers["accept-encoding"]:
            packer, response.headers["content-encoding"] = zlib.compressobj(wbits=31), "gzip"
        await response.prepare(request)
        if fault.stream:
            await response.write(fault.stream(await answer.read()))
            return response
        if has("decodes each read"):
            async for data in answer.content.iter_any():
                await response.write(data.decode(errors="replace").encode())
            return response
        await asyncio.sleep(0.3 if has("slow streams") else 0)
        events = _events(answer, fault, api)
        held = b""
        try:
            async for event in events if target == api else translated_replies.stream(api, events):
                text = event if event == "[DONE]" else json.dumps(event)
                data = f"data: {fault.rewritten(text, streamed=True)}\n\n".encode()
                if api == "messages" and event != "[DONE]" and not has("no event names"):
                    data = f"event: {event.get('type', 'error')}\n".encode() + data
                if packer:
                    data = packer.compress(data)
                    data += packer.flush(zlib.Z_SYNC_FLUSH) if has("flushed gzip") else b""
                held += data
                is_argument = re.search(r'"tool_calls": \[|arguments\.delta|partial_json', text)
                if has("whole body") or (has("holds tools") and is_argument):
                    continue
                ready = len(held) - len(held) % (16384 if has("blocks") else 1)
                await response.write(held[:ready])
                held = held[ready:]
        except aiohttp.ClientPayloadError:
            request.transport.close()
            return response
        await response.write(held + (packer.flush() if packer else b""))
        return response


async def _events(answer, fault, api):
    try:
        async for line in answer.content:
            if not line.startswith(b"data: "):
                continue
            event = "[DONE]" if line == b"data: [DONE]\n" else json.loads(line[6:])
            is_error = event != "[DONE]" and ("error" in event or event.get("type") == "error")
            if not (is_error and "swallows errors" in fault.switches):
                yield event
    except aiohttp.ClientPayloadError:
        if "always says done" in fault.switches:
            yield "[DONE]"
            return
        if "hangs on cut streams" in fault.switches:
            await asyncio.Event().wait()
        if "completes cut streams" not in fault.switches:
            raise
        for event in _ENDINGS[api]:
            yield event


@contextlib.contextmanager
def running_gateway():
    gateway, loop = Gateway(), asyncio.new_event_loop()
    application = web.Application(client_max_size=32 << 20)
    application.router.add_post("/{route}/v1/{path:.*}", gateway.handle)

    async def start():
        gateway._client = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        runner = web.AppRunner(application, handler_cancellation=True, shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
        gateway.port = runner.addresses[0][1]
        return runner

    runner = loop.run_until_complete(start())
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield gateway
    finally:
        for ending in (runner.cleanup(), gateway._client.close()):
            asyncio.run_coroutine_threadsafe(ending, loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
