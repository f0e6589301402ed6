"""Preview a recipe: its requests, tokens, time and dollars."""

import decimal
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any, Literal, NamedTuple

from msgspec import Struct, field
from msgspec.structs import asdict, replace

from abreast.analysis.bisection import LOOKS, heaviest_search
from abreast.analysis.gates import gate_name
from abreast.analysis.metrics import gates_of
from abreast.analysis.numbers import count, dollars, span
from abreast.analysis.precision import looks_of
from abreast.analysis.reward_interval import tasks_for_margin
from abreast.errors import InputError
from abreast.evidence.layout import OUTPUT_FORMAT
from abreast.evidence.prices import Quote
from abreast.evidence.receipt import stamp_of
from abreast.pricing import SHARE_FOR_PROBES, Price, Rates, Usage
from abreast.recipe.apis import least_output_of
from abreast.recipe.grading import JUDGES_ARM
from abreast.recipe.model import FIRST_LOOK, Budget, Gate, Recipe, RunClass
from abreast.recipe.routes import Route, routes_of
from abreast.workload.tasks.graders.judge import bytes_to_judge
from abreast.workload.tasks.model import TaskSet
from abreast.workload.traces.corpus import Corpus
from abreast.workload.traces.forecast import Forecast, Speed, Volume

SLOW, FAST = Speed(ttft_s=2.0, tokens_per_s=20), Speed(ttft_s=0.05, tokens_per_s=300)

# A request starts only if its worst case fits the budget: up to about twice its planned size.
_RESERVED_PER_TOKEN = 2
_FEW_ROUNDS = 4  # fewer are not suggested, since their interval says little
SMALLEST_MARGIN = 0.0001
_USUAL_MARGINS = (0.02, 0.05, 0.1)
_DIFFERING = (0, 0.05, 0.1, 0.2, 0.4)
_TASK_RANGES = (
    "A prompt is taken to have a token for every 2 to 5 bytes, and a reply from one token up to "
    "`max_output_tokens`, {:,}, which few reach. A router's classifier calls come on top."
)
_UNPRICED_ROUTER = (
    "[prices] is empty. Unless a router's models have a bundled price, its cost will be unknown, "
    "and it cannot be set against a random mix."
)
_SEARCH = (
    "This is a search for capacity. The ranges run from one that fails at its lightest load to one "
    "that fails only at its heaviest. A second look that changes a result adds more."
)
_EXTRAPOLATED = "The run is large, so its figures are extrapolated from its first lanes and rounds."


class PlannedPoint(Struct, frozen=True, kw_only=True):
    """One point. Each figure is a range, from least to most."""

    model: str
    arm: str
    concurrency: int
    rate: float | None = None
    requests: tuple[int, int]
    input_tokens: tuple[int, int]
    output_tokens: tuple[int, int]
    seconds: tuple[float, float]
    cost_usd: tuple[Decimal, Decimal] | None


class Priming(Struct, frozen=True, kw_only=True):
    """The part of a plan that fills caches before each round, and is not measured."""

    requests: tuple[int, int]
    tokens: tuple[int, int]
    cost_usd: tuple[Decimal, Decimal] | None


class Margin(Struct, frozen=True, kw_only=True):
    """How many tasks show, four times in five, that an arm loses less than a margin of reward."""

    margin: float
    differing: float  # the share of tasks on which it differs from the baseline, as often each way
    tasks: int


class Plan(Struct, frozen=True, kw_only=True):
    """What a recipe will do. Each figure is a range, from least to most."""

    format: int = OUTPUT_FORMAT
    name: str
    run_class: RunClass = field(name="class")
    stamp: str | None
    recipe_digest: str
    workload: Literal["traces", "tasks"] = "traces"
    traces_sha256: str  # or that of the tasks
    traces: int
    left_out: list[str]
    notes: list[str]
    requests: tuple[int, int]
    tokens: tuple[int, int]
    seconds: tuple[float, float]
    cost_usd: tuple[Decimal, Decimal] | None
    points: list[PlannedPoint]
    warnings: list[str]
    gates: list[str] = []  # the recipe's own
    priming: Priming | None = None
    margins: list[Margin] = []  # for tasks
    judging: PlannedPoint | None = None  # the judge's calls, which the totals include


def make_plan(
    recipe: Recipe,
    digest: str,
    work: Corpus | TaskSet,
    quotes: list[Quote],
    notes: list[str],
    judge_price: Price | None = None,
) -> Plan:
    """Forecast every point against a slow and a fast server."""
    looks, load = None, recipe.load
    gates = [gate_name(gate) + _scope(gate) for gate in gates_of(recipe)]
    if recipe.capacity:
        highest = max(route.most_sessions(load) for route in routes_of(recipe))
        looks = heaviest_search(min(load.concurrency), highest)
        recipe = replace(recipe, load=replace(load, concurrency=tuple(sorted(looks))))
        notes = [*notes, _SEARCH]
    outlook = _of_tasks(recipe, work) if isinstance(work, TaskSet) else _of_replay(recipe, work)
    routes = {route.key: route for route in routes_of(recipe)}
    points, primed = (
        [
            _planned_point(recipe, routes[quote.model, quote.arm], quote, lanes, part)
            for quote, lanes in itertools.product(quotes, recipe.load.concurrency)
        ]
        for part in (outlook, outlook._replace(volumes=outlook.priming))
    )
    if looks:
        points, primed = ([_in_search(p, looks) for p in part] for part in (points, primed))
    unpriced_router = not recipe.prices and any(route.has_router for route in routes.values())
    judging = _judging(recipe, work, judge_price) if isinstance(work, TaskSet) else None
    everything = [*points, judging] if judging else points
    priming = Priming(**_totals(primed))
    return Plan(
        name=recipe.name,
        run_class=recipe.run_class,
        stamp=stamp_of(recipe.run_class),
        recipe_digest=digest,
        workload="tasks" if recipe.workload.tasks else "traces",
        traces_sha256=work.sha256,
        traces=outlook.size,
        left_out=outlook.left_out,
        notes=notes + outlook.notes + [_UNPRICED_ROUTER] * unpriced_router,
        **_totals(everything),
        seconds=_total(everything, "seconds"),
        judging=judging,
        points=points,
        warnings=[
            *_budget_warnings(recipe, quotes, everything, outlook.peak_context),
            *_priming_warnings(recipe, primed),
            *_margin_warnings(recipe, outlook.size),
        ],
        gates=gates,
        priming=priming if any(priming.requests) else None,
        margins=margins_of(_gated_margins(recipe) or _USUAL_MARGINS)
        if recipe.workload.tasks and len(recipe.arms) > 1
        else [],
    )


def check_margin(margin: float) -> None:
    """Refuse what is no margin of reward, such as a percentage."""
    if not SMALLEST_MARGIN <= margin < 1:
        problem = f"a margin is a loss of reward from {SMALLEST_MARGIN:g} to under 1"
        raise InputError(problem, place="--margin", fix="For two points, write 0.02.")


def margins_of(margins: Iterable[float]) -> list[Margin]:
    """Return the tasks that each margin needs, from arms that always tie to ones that seldom do."""
    return [
        Margin(margin=margin, differing=share, tasks=tasks_for_margin(margin, share))
        for margin, share in itertools.product(sorted({*margins}), _DIFFERING)
    ]


def _gated_margins(recipe: Recipe) -> list[float]:
    floors = (
        gate.min
        for gate in recipe.gates
        if gate.metric == "reward.low" or (gate.metric == "reward.delta" and gate.interval)
    )
    return [-floor for floor in floors if floor and -1 < floor <= -SMALLEST_MARGIN]


def _margin_warnings(recipe: Recipe, tasks: int) -> Iterator[str]:
    for margin in sorted({*_gated_margins(recipe)}):
        if tasks < (needed := tasks_for_margin(margin, 0)):
            yield (
                f"A margin of {margin:g} needs {needed:,} tasks even if every pair ties, and there "
                f"are {tasks:,}. Its gate can pass only if the arm beats the baseline."
            )


def _in_search(point: PlannedPoint, looks: Counter[int]) -> PlannedPoint:
    """Widen one look's ranges: a search may end at its lightest load, and may take all `looks`."""
    least = LOOKS * (point.concurrency == min(looks))
    most = max(least, looks[point.concurrency])
    ranges = {name: ends for name, ends in asdict(point).items() if isinstance(ends, tuple)}
    return replace(
        point, **{name: (least * low, most * high) for name, (low, high) in ranges.items()}
    )


def _total(points: list[PlannedPoint], *figures: str) -> tuple[Any, Any]:
    ranges = [getattr(point, figure) for point in points for figure in figures]
    return sum(low for low, _ in ranges), sum(high for _, high in ranges)


def _totals(points: list[PlannedPoint]) -> dict[str, Any]:
    return {
        "requests": _total(points, "requests"),
        "tokens": _total(points, "input_tokens", "output_tokens"),
        "cost_usd": _total(points, "cost_usd") if all(p.cost_usd for p in points) else None,
    }


def _scope(gate: Gate) -> str:
    lanes = f"concurrency {gate.concurrency}" if gate.concurrency else None
    lanes = f"rate {gate.rate:g}/s" if gate.rate else lanes
    narrowed = ", ".join(filter(None, (gate.model, gate.arm, lanes)))
    return f" on {narrowed}" if narrowed else ""


_Extremes = dict[tuple[int | None, int], list[Volume]]  # by context limit and lanes


class _Outlook(NamedTuple):
    volumes: _Extremes
    priming: _Extremes  # which is part of them
    peak_context: int
    size: int
    left_out: list[str]
    notes: list[str]


def _of_replay(recipe: Recipe, corpus: Corpus) -> _Outlook:
    volumes, priming, extrapolated = {}, {}, False
    fewest, most = min(looks_of(recipe), default=recipe.load.rounds), recipe.load.rounds
    for limit in {model.max_context for model in recipe.models}:
        both = [Forecast(recipe, corpus.within(limit), speed) for speed in (SLOW, FAST)]
        cases = list(itertools.product(both, {fewest, most}))
        for lanes in recipe.load.concurrency:
            measured = (forecast.measured(lanes, rounds) for forecast, rounds in cases)
            priming[limit, lanes] = [forecast.priming(lanes, rounds) for forecast, rounds in cases]
            volumes[limit, lanes] = list(map(Volume.then, priming[limit, lanes], measured))
        extrapolated |= any(forecast.extrapolated for forecast in both)
    peak, left_out = max(t.peak_context for t in corpus.traces), [t.id for t in corpus.left_out]
    notes = [_EXTRAPOLATED] * extrapolated
    if fewest < most:
        notes.append(
            f"With `precision_ms` a rung takes {fewest} to {most} rounds, as do the ranges."
        )
    return _Outlook(volumes, priming, peak, len(corpus.traces), left_out, notes)


def _of_tasks(recipe: Recipe, tasks: TaskSet) -> _Outlook:
    repeats, cap = recipe.workload.repeats, recipe.workload.max_output_tokens
    sizes = [len(task.prompt.encode()) for task in tasks.tasks]
    rollouts, size = repeats * len(sizes), repeats * sum(sizes)

    def extremes(lanes: int) -> Iterator[Volume]:
        for speed, tokens, reply in ((FAST, size // 5, 1), (SLOW, size // 2, cap)):
            reply_s = speed.ttft_s + reply / speed.tokens_per_s
            seconds = reply_s * rollouts / lanes
            if rate := recipe.load.level(lanes).rate:
                seconds = rollouts / rate + reply_s * recipe.load.rounds
            yield Volume(rollouts, tokens, rollouts * reply, 0, seconds)

    points = itertools.product(recipe.models, recipe.load.concurrency)
    volumes = {(model.max_context, lanes): list(extremes(lanes)) for model, lanes in points}
    priming = {key: [Volume()] for key in volumes}
    return _Outlook(
        volumes, priming, max(sizes) // 2 + cap, len(sizes), [], [_TASK_RANGES.format(cap)]
    )


def _judging(recipe: Recipe, tasks: TaskSet, price: Price | None) -> PlannedPoint | None:
    """The range runs from replies that are all alike, and so judged once, to ones that differ."""
    judged = [task for task in tasks.tasks if task.grader == "judge"]
    if not ((judge := recipe.judge) and judged):
        return None
    sizes = [bytes_to_judge(task, judge.rubric or "") for task in judged]
    rungs = len(recipe.models) * len(recipe.load.concurrency)
    rollouts, cap = len(recipe.arms) * recipe.workload.repeats, recipe.workload.max_output_tokens

    def volume(speed: Speed, times: int, input_tokens: int, verdict: int) -> Volume:
        calls, call_s = times * len(sizes), speed.ttft_s + verdict / speed.tokens_per_s
        seconds = calls * call_s / judge.concurrency
        return Volume(calls, times * input_tokens, calls * verdict, 0, seconds)

    least = volume(FAST, rungs, sum(sizes) // 5, 1)
    most = volume(
        SLOW, rungs * rollouts, sum(sizes) // 2 + cap * len(sizes), judge.max_output_tokens
    )
    cases = [(price, each, max(sizes) // 2 + cap) for each in (least, most) if price]
    costs = [usd for case in cases for usd in _possible_costs(*case, long_writes=False)]
    return PlannedPoint(
        model=judge.model,
        arm=JUDGES_ARM,
        concurrency=judge.concurrency,
        requests=(least.requests, most.requests),
        input_tokens=(least.input_tokens, most.input_tokens),
        output_tokens=(least.output_tokens, most.output_tokens),
        seconds=(least.seconds, most.seconds),
        cost_usd=(min(costs), max(costs)) if costs else None,
    )


def _planned_point(
    recipe: Recipe, route: Route, quote: Quote, lanes: int, outlook: _Outlook
) -> PlannedPoint:
    possible = outlook.volumes[route.model.max_context, lanes]
    if raised := least_output_of(recipe, quote.model) - 1:  # the most that a limit may rise by
        higher = (v._replace(output_tokens=v.output_tokens + raised * v.requests) for v in possible)
        possible = [*possible, *higher]
    if cap := route.model.max_output_tokens:  # any reply may run to it
        possible = possible + [v._replace(output_tokens=v.requests * cap) for v in possible]
    # Behind a router, any of the listed models may answer.
    prices = [quote.price] if quote.price else []
    prices += recipe.prices.values() if route.has_router else ()

    def span(figure: str) -> tuple[int, int]:
        values = [getattr(volume, figure) for volume in possible]
        return min(values), max(values)

    hourly, peak = route.arm.cache_markers == "1h", outlook.peak_context
    cases = itertools.product(prices, possible)
    costs = [usd for case in cases for usd in _possible_costs(*case, peak, long_writes=hourly)]
    return PlannedPoint(
        model=route.model.name,
        arm=route.arm.name,
        **recipe.load.level(lanes)._asdict(),
        requests=span("requests"),
        input_tokens=span("input_tokens"),
        output_tokens=span("output_tokens"),
        seconds=span("seconds"),
        cost_usd=(min(costs), max(costs)) if costs else None,
    )


def _possible_costs(
    price: Price, volume: Volume, peak: int, *, long_writes: bool
) -> Iterator[Decimal]:
    """Yield the cost with a perfect cache and with none, in each tier that a prompt can reach."""
    reachable: list[Rates] = [t for t in price.context_tiers if t.above_input_tokens < peak]
    for rates, read in itertools.product([price, *reachable], (volume.cacheable_tokens, 0)):
        rest, output = volume.input_tokens - read, volume.output_tokens
        written = Usage(0, read, 0, output, rest) if long_writes else Usage(0, read, rest, output)
        for usage in (Usage(rest, read, 0, output), written):
            usd = rates.total(usage, volume.requests)
            yield usd.quantize(Decimal("0.000001"), context=decimal.Context(prec=99))


def _priming_warnings(recipe: Recipe, primed: list[PlannedPoint]) -> Iterator[str]:
    """Say how to lower priming where it may take over half of the budget."""
    budget, rounds = recipe.budget or Budget(), recipe.load.rounds
    usd = sum(point.cost_usd[1] for point in primed if point.cost_usd)
    tokens = _total(primed, "input_tokens", "output_tokens")[1]
    share = float(max(usd / budget.usd if budget.usd else 0, tokens / (budget.tokens or math.inf)))
    if share > 0.5:
        setting = recipe.load.level(1).setting
        ways = f"lower `{setting}`, or shorten the prompts with `scale` or `max_context`"
        fewest = FIRST_LOOK if recipe.load.precision_ms else _FEW_ROUNDS
        if (fewer := int(rounds / 2 / share)) >= fewest:
            ways = f"set rounds = {fewer}, {ways}"
        yield (
            f"Priming may take {share:.0%} of the budget, since every lane of every arm is primed "
            f"in every round. Few long rounds are cheaper than many short ones: {ways}."
        )


def _budget_warnings(
    recipe: Recipe, quotes: list[Quote], points: list[PlannedPoint], peak: int
) -> Iterator[str]:
    if (budget := recipe.budget) is None:
        return
    fewest, tokens = _total(points, "input_tokens", "output_tokens")
    least, usd = (sum((p.cost_usd[n] for p in points if p.cost_usd), Decimal()) for n in (0, 1))
    risk, outcome = "The run may not fit its budget", "It stops as incomplete if that runs out."
    longest_reply = max(model.max_output_tokens or 0 for model in recipe.models)
    # Each route may open with one probe of full size.
    probes = min(len(quotes) * peak, int((budget.tokens or 0) * SHARE_FOR_PROBES))
    room = _RESERVED_PER_TOKEN * peak + longest_reply + probes
    if budget.tokens is not None and tokens + room > budget.tokens:
        need = f"{span([fewest, tokens], count)} tokens, and {room:,} in reserve,"
        yield f"{risk}: {need} against {budget.tokens:,}. {outcome}"
    prices = [*(quote.price for quote in quotes if quote.price), *recipe.prices.values()]

    def dearest(input_tokens: int, output_tokens: int) -> Decimal:
        return max((p.worst_case(input_tokens, output_tokens) for p in prices), default=Decimal())

    probe_usd = max(dearest(peak, 0), dearest(0, peak))
    room_usd = dearest(_RESERVED_PER_TOKEN * peak, longest_reply)
    room_usd += min(len(quotes) * probe_usd, (budget.usd or 0) * SHARE_FOR_PROBES)
    if budget.usd is not None and usd + room_usd > budget.usd:
        need = f"{span([least, usd], dollars)}, and {dollars(room_usd)} in reserve,"
        yield f"{risk}: {need} against ${budget.usd:f}. {outcome}"
    if recipe.workload.tasks:
        cap, lanes = recipe.workload.max_output_tokens, max(recipe.load.concurrency)
        is_tight = lanes * peak > (budget.tokens or math.inf)
        if is_tight or (budget.usd is not None and lanes * dearest(peak - cap, cap) > budget.usd):
            yield (
                f"Each request reserves its output limit of {cap:,} tokens, and the budget cannot "
                f"hold {lanes:,} at once, so requests will wait or the run will stop. Raise the "
                "budget, or set a lower `max_output_tokens` in [workload]."
            )
    unpriced = dict.fromkeys(f"{p.model} on {p.arm}" for p in points if p.cost_usd is None)
    if budget.usd is not None and unpriced:
        yield f"The budget in dollars does not cover what has no price: {', '.join(unpriced)}."
    routes = (route for route in routes_of(recipe) if not route.arm.limit_covers_reasoning)
    if unbounded := [" on ".join(r.key) for r in routes if not r.model.max_output_tokens]:
        yield (
            f"The output limit does not bound the reasoning of {', '.join(unbounded)}, so requests "
            "in flight can overspend the budget. The model's `max_output_tokens` reserves for that."
        )
