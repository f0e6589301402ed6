"""What the simulated router has counted, shaped like Switchyard's `/v1/stats` and `/metrics`."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

_Json = dict[str, Any]

_TOKEN_KINDS = ("prompt", "completion", "cached", "cache_creation", "reasoning")


@dataclass(slots=True)
class Times:
    """Durations, of which only the number and the sum are kept."""

    count: int = 0
    total_ms: float = 0.0

    def add(self, seconds: float) -> None:
        """Count one more."""
        self.count += 1
        self.total_ms += seconds * 1000

    def page(self) -> _Json:
        """Return their part of the stats page."""
        mean_ms = self.total_ms / self.count if self.count else 0.0
        return {
            "count": self.count,
            "total_ms": round(self.total_ms, 2),
            "avg_ms": round(mean_ms, 2),
        }


@dataclass(slots=True)
class Calls:
    """The calls to one model, for answers or for verdicts."""

    errors: int = 0
    tokens: Counter[str] = field(default_factory=Counter)
    latency: Times = field(default_factory=Times)

    def succeeded(self, usage: _Json, seconds: float) -> None:
        """Count a call by the `usage` of its reply."""
        self.latency.add(seconds)
        self.tokens.update(
            prompt=usage["prompt_tokens"],
            completion=usage["completion_tokens"],
            cached=usage["prompt_tokens_details"]["cached_tokens"],
        )

    def page(self) -> _Json:
        """Return their part of the stats page."""
        return {
            "calls": self.latency.count,
            "errors": self.errors,
            **{f"{kind}_tokens": count for kind, count in _with_total(self.tokens).items()},
            "model_call_latency": self.latency.page(),
            "total_latency": self.latency.page(),
        }


class Tally:
    """Everything since the process started. Answers and verdicts are counted apart."""

    def __init__(self) -> None:
        self.answers: defaultdict[str, Calls] = defaultdict(Calls)
        self.verdicts: defaultdict[str, Calls] = defaultdict(Calls)
        self.overhead = Times()
        self.fail_opens: Counter[tuple[str, str]] = Counter()  # by judge and reason

    def stats(self) -> _Json:
        """Return the stats page."""
        return {
            **_section(self.answers),
            "routing_overhead": self.overhead.page(),
            "routing_fallbacks": {"context_window": 0, "unavailable": 0},
            "classifier": _section(self.verdicts),
        }

    def metrics(self) -> Iterator[str]:
        """Yield the lines of the metrics page. A series is absent until it first rises."""
        yield 'switchyard_build_info{version="simulated"} 1\n'
        for series in ("requests", "errors", "prompt_tokens", "completion_tokens", "cached_tokens"):
            for model, calls in self.answers.items():
                if count := calls.page()["calls" if series == "requests" else series]:
                    yield f'switchyard_{series}_total{{model="{model}"}} {count}\n'
        for (judge, reason), count in self.fail_opens.items():
            labels = f'judge_model="{judge}",reason="{reason}"'
            yield f"switchyard_classifier_fail_open_total{{{labels}}} {count}\n"


def _section(models: dict[str, Calls]) -> _Json:
    return {
        "total_requests": sum(calls.latency.count + calls.errors for calls in models.values()),
        "total_errors": sum(calls.errors for calls in models.values()),
        "total_tokens": _with_total(sum((calls.tokens for calls in models.values()), Counter())),
        "models": {model: calls.page() for model, calls in models.items()},
    }


def _with_total(tokens: Counter[str]) -> dict[str, int]:
    total = tokens["prompt"] + tokens["completion"]
    return {kind: tokens[kind] for kind in _TOKEN_KINDS} | {"total": total}
