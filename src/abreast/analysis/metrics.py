"""The names by which a gate refers to figures, and which gates could never be judged."""

import functools
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any, get_args

import msgspec

from abreast.analysis.method import METHOD, known_findings
from abreast.analysis.summary import Comparison, Figures, Point
from abreast.errors import suggest
from abreast.recipe.model import Gate, Recipe
from abreast.recipe.places import Keys, SettingError


def _figures_of(kind: type[msgspec.Struct], prefix: str = "") -> Iterator[str]:
    for field in msgspec.structs.fields(kind):
        bare = get_args(field.type)[0] if type(None) in get_args(field.type) else field.type
        if bare in Figures.__subclasses__():
            yield from _figures_of(bare, f"{prefix}{field.name}.")
        elif bare in (int, float, Decimal):
            yield prefix + field.name


POINT_METRICS = frozenset(_figures_of(Point)) - {"concurrency", "rate"}
COMPARISON_METRICS = frozenset(_figures_of(Comparison)) - {"concurrency", "rate"}
_METRICS = POINT_METRICS | COMPARISON_METRICS
USUAL_METRIC = "ttft_ms.p90"  # which a search bounds, unless gates say otherwise
_OF_TASKS = re.compile(
    r"(paired\.)?(answer_tokens|coverage|judging|(mean_)?reward|mix|tradeoff|unanswered"
    r"|usd_per_(correct|rollout))\b"
)
# These grow with a search's looks, or with the load however well it is carried.
_TOTALS = re.compile(
    r"rounds|measured_s|sessions|requests\w*|failed\w*|abandoned_turns|throttled_s|\w+put_tokens"
    r"|cached_tokens|(claimed_)?cost_usd|(.+\.)?(count|pairs)"
)
_RISE_WITH_LOAD = ("output_tokens_per_s", "agents", "playing_lanes")
# Without this figure a finding cannot be raised, so its absence would say nothing.
_RESTS_ON = {
    "more_failures": "error_rate.delta",
    "costs_more": "cost_ratio.value",
    "slow_minority": "ttft_ms.delta",
    "slower_decode": "tpot_ms.delta",
    "worse_under_load": "ttft_ms.delta",
    "cache_loss": "cache_read_share",
    "cache_unused": "cache_read_share",
    "cache_contamination": "cache_read_share",
    "gateway_retries": "tap.retries",
    "added_calls": "tap.added_calls",
    "self_answered": "tap.self_answered",
    "left_running": "tap.left_running",
    "prompt_grown": "hop_in_ms.delta",
    "tap_saturated": "tap.calls",
    "gateway_saturated": "tap.retries",  # known only of an arm that came through the tap
    "hop_unknown": "tap.calls",
    "queue_grows": "open_loop.late_ms.mean",
    "held_back": "open_loop.late_ms.mean",
}


def metric_of(gate: Gate) -> str:
    """Return the figure that a gate needs."""
    return gate.metric or _RESTS_ON.get(gate.finding or "", "requests")


def gates_of(recipe: Recipe) -> list[Gate]:
    """Return a recipe's gates. A search adds its bound on each route that none of them judges."""
    if (search := recipe.capacity) is None:
        return [*recipe.gates]
    routes = [(model.name, arm.name) for model in recipe.models for arm in recipe.arms]
    bare = [route for route in routes if not any(_judges(g, recipe, *route) for g in recipe.gates)]
    places: Sequence[tuple[str | None, str | None]] = bare if recipe.gates else [(None, None)]
    usual = (Gate(metric=USUAL_METRIC, max=search.ttft_ms, model=m, arm=a) for m, a in places)
    return [*recipe.gates, *usual]


def gates_on(recipe: Recipe, model: str, arm: str) -> list[Gate]:
    """Return those of them that judge a route at every load."""
    return [gate for gate in gates_of(recipe) if _judges(gate, recipe, model, arm)]


def _judges(gate: Gate, recipe: Recipe, model: str, arm: str) -> bool:
    if gate.concurrency or (arm == recipe.arms[0].name and metric_of(gate) in COMPARISON_METRICS):
        return False
    return gate.model in (None, model) and gate.arm in (None, arm)


def figure_at(subject: Point | Comparison | None, metric: str) -> Any:
    """Return the figure that a name such as `ttft_ms.p50` stands for, or None if there is none."""
    return functools.reduce(lambda at, name: getattr(at, name, None), metric.split("."), subject)


def ends_of(metric: str) -> tuple[str, str] | None:
    """Return the names of the two ends of a figure's interval, if it has one."""
    stem = re.sub("(delta|value)$", "", metric)
    stem = f"intervals.{metric}." if stem == metric else stem
    return (f"{stem}low", f"{stem}high") if f"{stem}low" in _METRICS else None


def check_gates(recipe: Recipe) -> None:
    """Refuse, before a run, a gate that could never be judged."""
    for index, gate in enumerate(recipe.gates):
        keys, metric = ("gates", index, "finding" if gate.finding else "metric"), metric_of(gate)
        _check_finding(gate, keys, recipe)
        if metric not in _METRICS:
            raise SettingError(keys, f"there is no figure `{metric}`", suggest(metric, _METRICS))
        if gate.interval and not ends_of(metric):
            fix = "Use a difference, such as ttft_ms.delta, or remove `interval`."
            raise SettingError(keys, f"`{metric}` has no interval", fix)
        if recipe.capacity and gate.metric:
            _check_in_search(gate, keys)
        if _OF_TASKS.match(metric) and not recipe.workload.tasks:
            problem = f"a replay has no `{metric}`: its replies are not graded"
            raise SettingError(keys, problem, "Remove the gate, or set `tasks` in [workload].")
        if "usd_per_month" in metric and recipe.workload.tasks:
            problem = "only a replay has dollars a month"
            raise SettingError(keys, problem, "Use a figure such as usd_per_correct.")
        if metric.startswith("open_loop.") and not recipe.load.rate:
            problem = f"only an open loop has `{gate.finding or metric}`"
            raise SettingError(keys, problem, "Remove the gate, or set `rate` in [load].")
        on_baseline = gate.arm == recipe.arms[0].name or len(recipe.arms) == 1
        if metric in COMPARISON_METRICS and on_baseline:
            problem = "this gate matches nothing: the baseline is not compared with itself"
            raise SettingError(keys, problem, "Name another arm, or a figure such as ttft_ms.p50.")
        if metric.startswith("mix.") and (len(recipe.arms) < 3 or gate.arm is None):
            problem = "a mix is worked out only for a router, beside two arms of one model each"
            raise SettingError(keys, problem, "Give all three arms, and name the router in `arm`.")


def _check_in_search(gate: Gate, keys: Keys) -> None:
    """A search takes a gate that fails at one load to fail at every heavier one."""
    fix = "Bound what load makes worse: a latency, error_rate or output_tokens_per_s_per_user."
    if _TOTALS.fullmatch(gate.metric or "") and (gate.min or gate.max):
        problem = f"`{gate.metric}` is a total, and a search plays some loads longer than others"
        raise SettingError(keys, problem, fix)
    if gate.metric in _RISE_WITH_LOAD and gate.min:
        problem = f"a light load fails a floor on `{gate.metric}`, and the search would end there"
        raise SettingError(keys, problem, fix)


def _check_finding(gate: Gate, keys: Keys, recipe: Recipe) -> None:
    # Only a listed finding is one that `verify` holds every summary to.
    if gate.finding and gate.finding not in (codes := known_findings(METHOD)):
        problem = f"there is no finding `{gate.finding}`"
        raise SettingError(keys, problem, suggest(gate.finding, codes))
    rungs, setting = recipe.load.rate or recipe.load.concurrency, recipe.load.level(1).setting
    rung = gate.rate or gate.concurrency or max(rungs)
    if gate.finding in ("worse_under_load", "gateway_saturated") and rung == min(rungs):
        problem = "this gate cannot fail: there is no lighter load to compare with"
        raise SettingError(keys, problem, f"Add a lower `{setting}` in [load].")
