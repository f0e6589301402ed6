"""Make sure that a gateway leads to the scripted upstream, before anything else is sent to it."""

import asyncio
from collections.abc import Callable
from time import monotonic

from abreast.conformance.checks.base import API_NAMES
from abreast.conformance.conversation import Api, Ask
from abreast.conformance.probe import Exchange, Probe
from abreast.errors import InputError

_POLL_S = 0.25
_STARTING = (502, 503)  # not 504, which may be a slow model at work
_NO_SUCH_ROUTE = (400, 404, 405, 422, 501)


async def make_contact(
    probes: list[Probe], wait_s: float, say: Callable[[str], None], tidy: Callable[[str], str]
) -> dict[Api, tuple[str, bool]]:
    """Send one tiny request on each API in turn, and note the API that it arrives in.

    Return why each API that does not work is not tested, and whether that is an obstruction.
    """
    deadline, unreached = monotonic() + wait_s, []
    for probe in probes:
        exchange = await _first_exchange(probe, deadline, say)
        if exchange.arrivals and (api := exchange.arrivals[-1].api):
            probe.upstream_api, deadline = api, 0
            continue
        # Either may be a model at work, and a second request would double its bill.
        if exchange.answered_elsewhere or exchange.timed_out:
            raise _not_reached(probe, exchange, tidy)
        unreached.append((probe, exchange))
    if len(unreached) == len(probes):
        telling = (pair for pair in unreached if pair[1].response.status not in (404, 405))
        raise _not_reached(*next(telling, unreached[0]), tidy)
    return {probe.api: _why_untested(probe, exchange) for probe, exchange in unreached}


async def _first_exchange(probe: Probe, deadline: float, say: Callable[[str], None]) -> Exchange:
    has_said = False
    while True:
        exchange = await probe.send_once(Exchange(probe.prepare(Ask())))
        response = exchange.response
        is_down = response.failure is not None and response.failure[0] == "connect"
        if exchange.arrivals or not (is_down or response.status in _STARTING):
            return exchange
        if (left_s := deadline - monotonic()) <= 0:
            return exchange
        if not has_said:
            say(f"Waiting up to {left_s:.0f} s for the gateway at {probe.endpoint.shown_url}")
            has_said = True
        await asyncio.sleep(_POLL_S if is_down else 4 * _POLL_S)


def _why_untested(probe: Probe, exchange: Exchange) -> tuple[str, bool]:
    name = API_NAMES[probe.api]
    if not exchange.arrivals and exchange.response.status in _NO_SUCH_ROUTE:
        return f"the gateway does not serve {name} for this model: {exchange.summary}", False
    return f"no {name} request reached the upstream's APIs: {exchange.summary}", True


def _not_reached(probe: Probe, exchange: Exchange, tidy: Callable[[str], str]) -> InputError:
    status, failure = exchange.response.status, exchange.response.failure
    upstream, got = probe.bench.upstream_url, tidy(exchange.summary)
    fix = f"Have the gateway send the model `{probe.endpoint.model}` to {upstream}, and only there."
    if exchange.arrivals:
        path = tidy(exchange.arrivals[-1].path)
        problem = f"the gateway asked the scripted upstream for {path}, which is none of its APIs"
    elif exchange.answered_elsewhere:
        problem = (
            "the gateway answered, but the request never arrived at the scripted upstream. "
            "A real model may be behind it, so nothing more was sent"
        )
    elif failure and failure[0] in ("connect", "tls"):
        problem = got
        fix = "Start the gateway, or correct its URL. --wait gives it longer to start."
        fix = fix if failure[0] == "connect" else "Name its certificate's issuer as `ca_file`."
    else:
        problem = f"no request arrived at the scripted upstream, and the gateway's answer is: {got}"
        if status in (401, 403):
            fix = (
                f"Name the variable that holds its key, with --api-key-env or `api_key_env`. {fix}"
            )
    return InputError(problem, place=probe.endpoint.shown_url, fix=fix)
