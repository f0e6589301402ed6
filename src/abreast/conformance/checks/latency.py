"""What does the gateway add to a request of each size, against asking the upstream directly?"""

import contextlib
import functools
from dataclasses import replace
from time import monotonic

import numpy as np

from abreast.analysis.statistics import difference
from abreast.analysis.summary import Difference
from abreast.conformance.outgoing import SHOW_TIME, Outgoing, Request
from abreast.conformance.paths import walk
from abreast.conformance.probe import Probe
from abreast.conformance.results import ConcludedError, Finding, ObstructedError

KB, MB = 1 << 10, 1 << 20
SIZES = {"1kb": KB, "16kb": 16 * KB, "256kb": 256 * KB, "1mb": MB, "4mb": 4 * MB}

# A round is two pairs, one in each order. A slow gateway gets fewer, so that every size has a turn.
_MOST_ROUNDS, _FEWEST_ROUNDS, _SHARE_S = 8, 3, 0.4
_LEFT_FOR_FAULTS_S = 21.0
_BEST_FIRST = ("pass", "not tested", "fail")
_NO_TIME = "the time ran out: run this check alone, with --only"


async def _latency(size: int, probe: Probe) -> Finding:
    if _is_late(probe):
        raise ObstructedError(_NO_TIME)
    request = Request(padded_to=size)
    first = await probe.send(request)  # which also warms the connections up
    evidence = first.reply_evidence(f"a body of {size:,} bytes", SHOW_TIME)
    first.need_success(evidence)
    evidence = evidence._replace(arrived=f"a body of {first.arrivals[-1].size:,} bytes")
    filler = first.outgoing.filler
    if not any(
        isinstance(text, str) and filler in text for _, text in walk(first.arrivals[-1].body)
    ):
        return evidence.failed("the prompt was cut or changed")

    limit = probe.traffic.max_added_ms * max(1, size / MB)
    whole, streamed = await _paired_differences(probe, request, evidence), None
    # A stream's own delay, such as a socket without TCP_NODELAY, does not grow with the body.
    if size == KB:
        with contextlib.suppress(ConcludedError):  # a broken stream fails the reply checks
            streamed = await _paired_differences(probe, replace(request, stream=True), evidence)
    evidence = evidence._replace(added_ms=_summarised(whole))
    finding = _judged(whole, "", limit, evidence)
    if streamed is None:
        return finding
    curl = Outgoing(probe.endpoint, replace(request, stream=True)).curl(SHOW_TIME)
    other = _judged(streamed, " to a stream's first text", limit, evidence._replace(curl=curl))
    worse = max(finding, other, key=lambda one: _BEST_FIRST.index(one.outcome))
    reason = f"{finding.reason}; it {other.reason}"
    return worse._replace(reason=reason, streamed_added_ms=_summarised(streamed))


def _summarised(added_ms: list[float]) -> Difference:
    return difference(np.array(added_ms), np.arange(len(added_ms), dtype=float) // 2)


def _judged(added_ms: list[float], to_what: str, limit: float, evidence: Finding) -> Finding:
    added = _summarised(added_ms)
    if added.delta is None or added.low is None:
        raise ObstructedError(_NO_TIME)
    words = f"adds {added.delta:,.1f} ms{to_what or f', where the limit is {limit:,g}'}"
    if added.delta <= limit:
        return evidence.passed(words)
    # One stall widens the interval, but cannot explain why every pair is over the limit.
    if added.low > limit or min(added_ms) > limit:
        return evidence.failed(words)
    return evidence.untested(f"{words}, but the interval reaches below the limit: cannot tell")


async def _paired_differences(probe: Probe, request: Request, evidence: Finding) -> list[float]:
    async def took_ms(route: Probe) -> float:
        exchange = await route.send(request)
        exchange.need_success(evidence)
        # A whole reply has all its text at its end.
        arrivals = (at for at, size in exchange.reading.growth if size)
        return (next(arrivals, exchange.response.ended) - exchange.response.started) * 1000

    added_ms: list[float] = []
    with contextlib.closing(probe.direct()) as direct:
        await took_ms(direct)
        began = monotonic()
        for rounds in range(_MOST_ROUNDS):
            if _is_late(probe) or (rounds >= _FEWEST_ROUNDS and monotonic() - began > _SHARE_S):
                break
            before, one, other, after = [await took_ms(r) for r in (direct, probe, probe, direct)]
            added_ms += [one - before, other - after]
    return added_ms


def _is_late(probe: Probe) -> bool:
    return monotonic() > probe.traffic.deadline - _LEFT_FOR_FAULTS_S


CHECKS = {f"latency.{name}": functools.partial(_latency, size) for name, size in SIZES.items()}
