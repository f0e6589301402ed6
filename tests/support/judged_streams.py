"""The scripted upstream's streams, and what the reply checks say of any bytes in their place."""

import asyncio
from itertools import chain

from abreast.conformance.checks.replies import CHECKS
from abreast.conformance.outgoing import Endpoint, Outgoing
from abreast.conformance.probe import Exchange, Probe, Traffic
from abreast.conformance.results import ConcludedError
from abreast.conformance.upstream import SCRIPTS
from abreast.serving.dialects import DIALECTS
from abreast.serving.neutral import Request
from abreast.wire.http import Response

STREAMED = [name for name in CHECKS if not name.endswith(".whole")]


def scripted(api, script="agent-turn"):
    request, dialect = (
        Request("m", True, streams_usage=True, reply_id="1", created=1),
        DIALECTS[api],
    )
    events = chain(dialect.opening(request), dialect.events(request, SCRIPTS[script].reply))
    return b"".join(event.data for event in events)


def response_of(data):
    response = Response()
    response.status, response.headers = 200, {"content-type": "text/event-stream"}
    response.pieces = [(0.0, data)]
    return response


_FAITHFUL = {}


class _Probe(Probe):
    """Gets these bytes for one script, and the upstream's own for the others, without a socket."""

    def __init__(self, api, script, data):
        super().__init__(Endpoint(api, "m", "", {}, "http://127.0.0.1:9/", {}), Traffic(0))
        self._script, self._data, self._changed = script, data, {}

    async def send_shared(self, request):
        is_changed, key = request.script == self._script, (self.api, request.script)
        kept = self._changed if is_changed else _FAITHFUL
        if key not in kept:
            response = response_of(self._data if is_changed else scripted(*key))
            kept[key] = Exchange(Outgoing(self.endpoint, request), response, arrivals=[None])
        return kept[key]


def failures(api, data, script="agent-turn"):
    """Return the finding of each check that fails."""

    async def findings():
        probe = _Probe(api, script, data)
        for name in STREAMED:
            try:
                yield name, await CHECKS[name](probe)
            except ConcludedError as concluded:
                yield name, concluded.finding

    async def failed():
        return {name: found async for name, found in findings() if found.outcome == "fail"}

    return asyncio.run(failed())
