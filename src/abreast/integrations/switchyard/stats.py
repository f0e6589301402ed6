"""From Switchyard's `/v1/stats`, `/metrics` and log to `RouterCounts`."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Annotated, TypeVar

import msgspec
from msgspec.structs import replace

from abreast.records import ModelUse, RouterCounts
from abreast.services.meters import samples_of

N = TypeVar("N", int, float)

_Count = Annotated[int, msgspec.Meta(ge=0)]
_Milliseconds = Annotated[float, msgspec.Meta(ge=0)]

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_DECISION = re.compile(r': Model selected algorithm="llm_task_classifier" .*\bconfidence=([\d.]+)')
_FAIL_OPEN = re.compile(r'algorithm="llm_task_classifier".*: judge verdict unavailable;')
_FALLBACK = re.compile(r': model call failed; trying next candidate .*\breason="(\w+)"')

_TOKENS = ("input_tokens", "cached_tokens", "cache_write_tokens", "output_tokens")
_UNUSED = ModelUse(calls=0, errors=0, latency_ms=0.0, **dict.fromkeys(_TOKENS, 0))


class _Times(msgspec.Struct, frozen=True):
    count: _Count | None = None
    total_ms: _Milliseconds | None = None


class _Model(msgspec.Struct):
    calls: _Count
    errors: _Count
    prompt_tokens: _Count | None = None
    cached_tokens: _Count | None = None
    cache_creation_tokens: _Count | None = None
    completion_tokens: _Count | None = None
    model_call_latency: _Times = _Times()


class _Classifier(msgspec.Struct):
    models: dict[str, _Model]
    total_errors: _Count | None = None


class _Stats(msgspec.Struct):
    models: dict[str, _Model]
    classifier: _Classifier  # required: without it, a judge's cost would pass for nothing
    routing_overhead: _Times = _Times()
    routing_fallbacks: dict[str, _Count] = {}


class Log:
    """Counts what Switchyard logs and leaves out of its statistics."""

    def __init__(self, lines: Iterable[str] = ()) -> None:
        self.decisions = self.without_verdict = self.fail_opens = 0
        self.fallbacks: Counter[str] = Counter()
        for line in lines:
            self.add(line)

    def add(self, line: str) -> None:
        """Take the next line."""
        line = _COLOUR.sub("", line)
        if decision := _DECISION.search(line):
            self.decisions += 1
            self.without_verdict += decision[1] == "0.0"
        elif fallback := _FALLBACK.search(line):
            self.fallbacks[fallback[1]] += 1
        elif _FAIL_OPEN.search(line):
            self.fail_opens += 1


def counts_of(stats: str | bytes, metrics: str | None, log: Log | None) -> RouterCounts:
    """Return what a process has counted since it started. What it does not tell is None.

    Raises ValueError, with the cause, for a page that is not Switchyard's.
    """
    try:
        page = msgspec.json.decode(stats, type=_Stats)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"this is not Switchyard's stats page: {error}") from None
    if metrics is not None and not re.search(r"^switchyard_", metrics, re.MULTILINE):
        raise ValueError("the metrics page has none of Switchyard's series")
    # For a stream, the stats page stops the clock at the headers, and the metrics page at the end.
    whole_ms = _by_label(metrics or "", "switchyard_model_call_latency_ms_sum", "model")
    # This series is absent until it first rises.
    fail_opens = _by_label(metrics or "", "switchyard_classifier_fail_open_total", "reason")
    classifiers = {name: _use(model) for name, model in page.classifier.models.items()}
    # 0.3.0 leaves some fallbacks off the page, such as those after an HTTP 500.
    fallbacks = Counter(page.routing_fallbacks) | (log.fallbacks if log else Counter())
    return RouterCounts(
        answers={name: _use(model, whole_ms.get(name)) for name, model in page.models.items()},
        classifiers=classifiers,
        classifier_errors=page.classifier.total_errors,
        decisions=page.routing_overhead.count,
        routing_ms=page.routing_overhead.total_ms,
        fail_opens=None if metrics is None else {why: int(n) for why, n in fail_opens.items() if n},
        unusable_verdicts=_unusable_verdicts(log, classifiers),
        fallbacks=dict(fallbacks),
    )


def increase(before: RouterCounts, after: RouterCounts) -> RouterCounts:
    """Return how far the counts rose between two readings of one process.

    Raises ValueError if one fell, since the statistics were then reset in between.
    """
    fail_opens = None
    if before.fail_opens is not None and after.fail_opens is not None:
        fail_opens = _rises(before.fail_opens, after.fail_opens)
    classifiers = _uses_between(before.classifiers, after.classifiers)
    unusable = _known_rise(before.unusable_verdicts, after.unusable_verdicts) if classifiers else 0
    return RouterCounts(
        answers=_uses_between(before.answers, after.answers),
        classifiers=classifiers,
        classifier_errors=_known_rise(before.classifier_errors, after.classifier_errors),
        decisions=_known_rise(before.decisions, after.decisions),
        routing_ms=_known_rise(before.routing_ms, after.routing_ms),
        fail_opens=fail_opens,
        unusable_verdicts=unusable,
        fallbacks=_rises(before.fallbacks, after.fallbacks),
    )


def _by_label(metrics: str, series: str, label: str) -> dict[str, float]:
    sums: dict[str, float] = {}
    for sample in samples_of(metrics, series):
        if not 0 <= sample.value < math.inf:
            raise ValueError(f"{series} is {sample.value} on the metrics page")
        name = sample.labels.get(label, "unknown")
        sums[name] = sums.get(name, 0.0) + sample.value
    return sums


def _use(model: _Model, latency_ms: float | None = None) -> ModelUse:
    use = ModelUse(
        calls=model.calls,
        errors=model.errors,
        input_tokens=model.prompt_tokens,
        cached_tokens=model.cached_tokens,
        cache_write_tokens=model.cache_creation_tokens,
        output_tokens=model.completion_tokens,
        latency_ms=model.model_call_latency.total_ms if latency_ms is None else latency_ms,
    )
    return _without_false_zeros(use)


def _without_false_zeros(use: ModelUse) -> ModelUse:
    """Switchyard counts a reply that has no `usage` as 0 tokens, but no prompt is empty."""
    if use.calls and use.input_tokens == 0:
        return replace(use, **dict.fromkeys(_TOKENS))
    return use


def _unusable_verdicts(log: Log | None, classifiers: Mapping[str, ModelUse]) -> int | None:
    """Count the verdicts that parsed and were still set aside. Fail-opens log the same line."""
    if not any(use.calls for use in classifiers.values()):
        return 0
    if log is None or not log.decisions:  # its level is above INFO, or its words have changed
        return None
    return max(0, log.without_verdict - log.fail_opens)


def _uses_between(
    before: Mapping[str, ModelUse], after: Mapping[str, ModelUse]
) -> dict[str, ModelUse]:
    """A model is absent from a page until it is first called."""
    uses = {}
    for name in {**before, **after}:
        old, new = before.get(name, _UNUSED), after.get(name, _UNUSED)
        use = ModelUse(
            calls=_rise(old.calls, new.calls),
            errors=_rise(old.errors, new.errors),
            latency_ms=_known_rise(old.latency_ms, new.latency_ms),
            # Tokens that are known only afterwards stood at a false zero before.
            **{kind: _known_rise(getattr(old, kind) or 0, getattr(new, kind)) for kind in _TOKENS},
        )
        if use.calls or use.errors:
            uses[name] = _without_false_zeros(use)
    return uses


def _rises(before: Mapping[str, int], after: Mapping[str, int]) -> dict[str, int]:
    rises = {name: _rise(before.get(name, 0), after.get(name, 0)) for name in {**before, **after}}
    return {name: rise for name, rise in rises.items() if rise}


def _known_rise(before: N | None, after: N | None) -> N | None:
    return None if before is None or after is None else _rise(before, after)


def _rise(before: N, after: N) -> N:
    if after < before:
        raise ValueError("the router's statistics were reset between two readings")
    return round(after - before, 6)
