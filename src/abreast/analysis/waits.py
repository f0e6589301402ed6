"""Where the time went that load has added to an arm's requests."""

from typing import Literal, NamedTuple

import numpy as np

from abreast.analysis.statistics import Floats, known, mean, ratio
from abreast.analysis.view import ArmView

BUSY_CORES = 0.85  # a gateway of one process can use no more than one


class Waits(NamedTuple):
    """Mean milliseconds for each request. Means add up, and hold the tail that gates watch."""

    abreast: float
    tap: float
    simulator: float  # behind its own plan
    gateway: float  # 0 without a tap
    rest: float  # with a tap, the upstream's

    @property
    def ours(self) -> float:
        """The part that is the instrument's doing."""
        return self.abreast + self.tap + self.simulator


def is_tapped(arm: ArmView) -> bool:
    """Tell whether the tap has split the times of an arm's requests."""
    return bool(arm.data.tap and arm.data.tap.gives_hop)


def cores_of(arm: ArmView) -> float | None:
    """Return how many cores an arm's own service kept busy, on average."""
    cpu_ms = arm.point.cpu_ms_per_request
    return cpu_ms and ratio(cpu_ms * arm.point.requests / 1000, arm.point.measured_s)


def added_waits(arm: ArmView, light: ArmView | None, until: Literal["ttft_ms", "e2e_ms"]) -> Waits:
    """Return how much longer each wait is than on the same arm under a `light` load, if any."""
    added = _waits(arm, until)
    if light and light.point.ttft_ms.count and is_tapped(light) == is_tapped(arm):
        first = _waits(light, "ttft_ms")
        ours, theirs = (mean(a.requests.succeeded().visible_tokens) for a in (arm, light))
        # Replies that happen to be longer are not the load's doing.
        added -= first + (_waits(light, until) - first) * (ratio(ours, theirs) or 1)
    return Waits(*added.clip(min=0).tolist())


def _waits(arm: ArmView, until: str) -> Floats:
    good = arm.requests.succeeded()
    whole, client, tap = (_mean(getattr(good, c)) for c in (until, "clock_lag_ms", "tap_ms"))
    counts = [each.simulator for each in arm.data.finished.values() if each.simulator]
    late = ratio(sum(each.late_ms for each in counts), sum(each.replies for each in counts)) or 0
    hop = max(0, _mean(getattr(good, f"hop_{until}")) - client) if is_tapped(arm) else 0
    return np.array([client, tap, late, hop, whole - client - tap - late - hop])


def _mean(values: Floats) -> float:
    return mean(known(values)) or 0.0
