"""A point's requests in InferenceX's definitions and units, which are not all ours."""

from typing import Any

import numpy as np

from abreast.analysis.statistics import Floats, known, ratio, tidy, total
from abreast.analysis.table import Requests

_RANKS = (50, 75, 90, 95)


def request_metrics(
    good: Requests, cache_hit_rate: float | None, gpus: int | None
) -> dict[str, Any]:
    """Return the `request_metrics` of an aggregate, from a point's successful requests."""
    starts, ends = good.sent_s, good.ended_s
    # Other arms play between an arm's rounds, so each round is timed on its own.
    rounds = [good.round == number for number in np.unique(good.round)]
    duration_s = sum(float(ends[rows].max() - starts[rows].min()) for rows in rounds)
    return {
        "qps": _completions([np.sort(ends[rows]) for rows in rounds]),
        "latency": _latency(good),
        "tokens": {
            "input": _statistics(known(good.input_tokens)),
            "output_actual": _statistics(known(good.output_tokens)),
            "output_expected": _statistics(known(good.planned_output_tokens)),
        },
        "throughput": _throughput(good, duration_s, gpus) if duration_s else {},
        "cache": {"theoretical_cache_hit_rate": cache_hit_rate},
    }


def _latency(good: Requests) -> dict[str, dict[str, float]]:
    tokens = np.where(good.output_tokens > 0, good.output_tokens, np.nan)
    later_tokens = np.where(tokens > 1, tokens - 1, np.nan)
    # Unlike our TPOT, this counts hidden reasoning, and replies that arrived in one burst.
    itl = _seconds((good.e2e_ms - good.ttft_ms) / later_tokens)
    full_itl = _seconds((good.total_ms - good.ttft_ms) / later_tokens)
    return {
        "ttft": _statistics(_seconds(good.ttft_ms)),
        "e2el": _statistics(_seconds(good.e2e_ms)),
        "itl": _statistics(itl),
        "tpot": _statistics(itl),
        "intvty": _interactivity(itl),
        "e2e_norm_intvty": _interactivity(_seconds(good.e2e_ms / tokens)),
        "full_response_itl": _statistics(full_itl),
        "full_response_intvty": _interactivity(full_itl),
    }


def _seconds(times_ms: Floats) -> Floats:
    return times_ms[times_ms > 0] / 1e3


def _statistics(values: Floats) -> dict[str, float]:
    if not len(values):
        return {}
    percentiles = {f"p{rank}": tidy(np.percentile(values, rank)) for rank in _RANKS}
    return {"mean": tidy(values.mean()), **percentiles, "std": tidy(values.std())}


def _interactivity(seconds_per_token: Floats) -> dict[str, float]:
    """Invert each statistic and not each request, so that p90 is the slow tail."""
    return {
        name: tidy((1 / seconds_per_token).std() if name == "std" else 1 / value)
        for name, value in _statistics(seconds_per_token).items()
    }


def _completions(rounds: list[Floats]) -> dict[str, float]:
    """Count the replies in each whole second from a round's first reply."""
    elapsed = [ends - ends[0] for ends in rounds]
    if not (span_s := sum(float(since[-1]) for since in elapsed)):
        return {}
    windows = [np.bincount(since.astype(np.int64))[:-1] for since in elapsed]
    counts = np.concatenate(windows).astype(np.float64)
    figures = _statistics(counts) or {"mean": tidy(sum(map(len, rounds)) / span_s)}
    return {"window_seconds": 1, "samples": len(counts), **figures}


def _throughput(good: Requests, duration_s: float, gpus: int | None) -> dict[str, Any]:
    rates = {
        "input": ratio(total(good.input_tokens), duration_s),
        "output": ratio(total(good.output_tokens), duration_s),
        "total": ratio(total(good.input_tokens + good.output_tokens), duration_s),
    }
    return {
        **{name: {"tokens_per_second": rate} for name, rate in rates.items()},
        "duration_seconds": tidy(duration_s),
        "per_gpu": {f"{name}_tput_tps": ratio(rate, gpus) for name, rate in rates.items() if gpus},
    }
