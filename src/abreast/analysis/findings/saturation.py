"""The finding that a gateway, and not its upstream, is short of capacity."""

from collections.abc import Iterator

import numpy as np

from abreast.analysis.chance import beyond_chance
from abreast.analysis.findings.harm import FELT_MS
from abreast.analysis.statistics import known, mean
from abreast.analysis.summary import Finding
from abreast.analysis.view import ArmView, RungView
from abreast.analysis.waits import BUSY_CORES, added_waits, cores_of, is_tapped
from abreast.levels import level_of


def find_gateway_saturation(rung: RungView) -> Iterator[Finding]:
    """Tell where requests wait in a gateway: by the tap or, without one, by the gateway's CPU."""
    for arm, light in zip(rung.arms, rung.lightest.arms, strict=True) if rung.lightest else ():
        if not (arm.point.ttft_ms.count and light.point.ttft_ms.count):
            continue
        waits, cores = added_waits(arm, light, "ttft_ms"), cores_of(arm)
        if is_tapped(arm) and is_tapped(light):
            column, added_ms = "hop_ttft_ms", waits.gateway
            evidence = "The tap shows that this is not the upstream's time."
        elif (cores or 0) >= BUSY_CORES and _runs_gateway(arm) and not rung.queueing:
            column, added_ms = "ttft_ms", waits.rest
            evidence = "Without a tap, that may hold some of the upstream's time."
        else:
            continue
        if added_ms <= max(FELT_MS, 2 * waits.ours) or not _doubles(arm, light, column):
            continue
        used = "" if cores is None else f" while it uses {cores:.0%} of a core"
        few, many = level_of(light.point), level_of(arm.point)
        yield arm.finding(
            "gateway_saturated",
            f"queues requests in its gateway, for {added_ms:,.0f} ms{used}",
            f"At {many.words} a first token waits {added_ms:,.0f} ms longer in the gateway "
            f"of `{arm.name}` than at {few}, on average{used}. {evidence}",
            "Give the gateway more workers, and cores for them."
            if (cores or 0) >= BUSY_CORES
            else "Look at the gateway's CPU, and at its limits on connections and workers.",
            added_ms=added_ms,
            cores=cores,
        )


def _runs_gateway(arm: ArmView) -> bool:
    """Any other service may be the model's server itself."""
    service = arm.data.route.arm.service
    return bool(service and (service.gateway or service.switchyard))


def _doubles(arm: ArmView, light: ArmView, column: str) -> bool:
    """Tell whether the wait is over twice that under a light load, and by more than chance."""
    good, usual_ms = arm.requests.succeeded(), mean(known(getattr(light.requests, column))) or 0
    over = np.clip(getattr(good, column) / max(2 * usual_ms, FELT_MS) - 1, -1, 1)
    return beyond_chance(over, good.round, 0.5, arm.data.run_points)
