"""Watch abreast's own event loop and CPU, since their delays end up in the figures."""

import asyncio
import time
from collections import Counter

TICK_S = 0.02
_STEP_MS = 0.1


class Monitor:
    """Measures how late a steady timer fires, from its creation until `finish`."""

    def __init__(self) -> None:
        self._lags: Counter[int] = Counter()  # in steps, so that memory does not grow with time
        self._began, self._cpu_began = time.monotonic(), time.thread_time()
        self._arm()

    def _arm(self) -> None:
        due = time.monotonic() + TICK_S
        self._timer = asyncio.get_running_loop().call_later(TICK_S, self._tick, due)

    def _tick(self, due: float) -> None:
        lag_s = max(0.0, time.monotonic() - due)
        # The ticks that a stall swallowed were late too, or a long stall would weigh as little
        # as a short one.
        for swallowed in range(int(lag_s / TICK_S) + 1):
            self._lags[round((lag_s - swallowed * TICK_S) * 1000 / _STEP_MS)] += 1
        self._arm()

    def finish(self) -> tuple[float | None, float | None, float]:
        """Stop, and return the p90 and the worst lag in ms and the share of a core used."""
        self._timer.cancel()
        cpu_share = (time.thread_time() - self._cpu_began) / (time.monotonic() - self._began)
        p90, left = None, 0.9 * self._lags.total()
        for steps in sorted(self._lags):
            left -= self._lags[steps]
            if left <= 0:
                p90 = round(steps * _STEP_MS, 1)
                break
        worst = round(max(self._lags) * _STEP_MS, 1) if self._lags else None
        return p90, worst, round(cpu_share, 4)
