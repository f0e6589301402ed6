"""Dollars a month: a replay's bills, carried over to a month of its traffic at full size.

A month's tokens are known from the traces, so only what an arm makes of them is measured. Its bill
is scaled by what the month should cost over what the sample should, both at the arm's own cache hit
rate and token counts. Bills are the upstream's where a tap saw them, and hold what no reply shows:
retries, added calls and a classifier.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np
from msgspec.structs import astuple, replace

from abreast.analysis.sessions import SessionCost, added_cost, cost_estimate
from abreast.analysis.statistics import Floats, tidy
from abreast.analysis.summary import Estimate, Interval, Month, NoMonth
from abreast.analysis.table import Requests, pair
from abreast.analysis.tapped import MOST_UNJOINED
from abreast.analysis.view import ArmView, RungView
from abreast.evidence.stored import StoredRun
from abreast.pricing import Price
from abreast.records import MonthTotals
from abreast.workload.traces.expiry import PAGE_TOKENS, SHORT_LIFETIME_S

_LEAST_CACHED_TOKENS = 4096  # the highest of the providers' minimums
_MOST_TOO_SMALL = 0.1  # of the requests that a cache could serve


class _Tokens(NamedTuple):
    """Columns for requests, or for bands of them."""

    requests: Floats
    input: Floats  # reads included
    output: Floats
    read: Floats

    def usd(self, price: Price, write_premium: float) -> Floats:
        """Price each row in its context tier. `write_premium` is a share of the input rate."""
        sizes, tier_of = np.unique(np.nan_to_num(self.input / self.requests), return_inverse=True)
        tiers = (price.rates_for(round(size)) for size in sizes.tolist())
        table = [(t.per_request, t.input, t.output, t.read_rate) for t in tiers]
        each, unread, output, read = np.array(table, float)[tier_of].T
        unread = unread * (1 + write_premium) * (self.input - self.read)
        millionths = unread + output * self.output + read * self.read
        usd: Floats = each * self.requests + millionths / 1e6
        return usd


def with_months(arms: list[ArmView], run: StoredRun) -> list[ArmView]:
    """Return a replay's rung with dollars a month, if the traffic has a month."""
    if _totals(run, arms[0].point.model) is None:
        return arms
    projected = []
    for arm in arms:
        point, comparison = arm.point, arm.comparison
        if arm.sample and (cost := _cost(arm, arm.sample, arms[0], run)):
            usd = cost_estimate(cost, arm.sample.round)
            interval = Interval(value=usd.delta, low=usd.low and max(0.0, usd.low), high=usd.high)
            intervals = replace(point.intervals, usd_per_month=interval)
            point = replace(point, usd_per_month=usd.delta, intervals=intervals)
        if comparison:
            comparison = replace(comparison, usd_per_month=added_a_month([arm], arms[:1], run))
        projected.append(dataclasses.replace(arm, point=point, comparison=comparison))
    return projected


def added_a_month(arm: Sequence[ArmView], baseline: Sequence[ArmView], run: StoredRun) -> Estimate:
    """Return what an arm adds to a month's bill, over one rung or several."""
    costs, rounds = [], []
    for own, base in zip(arm, baseline, strict=True):
        if own.sample and base.sample and (pairs := pair(base.sample, own.sample)):
            ours, theirs = _cost(own, pairs.arm, base, run), _cost(base, pairs.baseline, base, run)
            if not (ours and theirs):
                return Estimate()
            costs.append((ours, theirs))
            rounds.append(pairs.arm.round)  # shared by the rungs, whose difference is no chance
    if not costs:
        return Estimate()
    ours, theirs = (
        SessionCost(np.concatenate([c.by_request for c in side]), max(c.uncached for c in side))
        for side in zip(*costs, strict=True)
    )
    return added_cost(ours, theirs, np.concatenate(rounds))


def months_of(run: StoredRun, rungs: Sequence[RungView]) -> list[Month]:
    """Return what each model's dollars a month rest on."""
    baselines = {rung.baseline.point.model: rung.baseline for rung in reversed(rungs)}
    return [
        Month(
            model=model.name,
            sessions=totals.sessions,
            logged_days=totals.logged_days,
            left_out_sessions=totals.left_out_sessions,
            left_out_input_share=totals.left_out_input_share,
            scale=run.recipe.workload.scale,
            is_distilled=totals.is_distilled,
            price_basis=model.price_basis,
            unknown=next(_why_unknown(baselines[model.name], totals, run), None),
            hidden_expiry_usd=_hidden_expiry_usd(baselines[model.name], run),
        )
        for model in run.recipe.models
        if (totals := run.receipt.dataset.months.get(model.name)) and model.name in baselines
    ]


def _why_unknown(baseline: ArmView, totals: MonthTotals, run: StoredRun) -> Iterator[NoMonth]:
    if not totals.bands:
        yield "short_span"
    if baseline.data.route.model.price_basis == "made-up":
        yield "made_up_prices"
    if not baseline.sample:
        yield "unlike_sessions"
    elif _is_shrunk_too_far(baseline, run):
        yield "shrunk_too_far"
    elif baseline.point.usd_per_month is None:
        yield "no_cost"


def _totals(run: StoredRun, model: str) -> MonthTotals | None:
    """Return a month's traffic, unless it is unknown or its price is made up."""
    totals = run.receipt.dataset.months.get(model)
    is_made_up = any(m.name == model and m.price_basis == "made-up" for m in run.recipe.models)
    return totals if totals and totals.bands and not is_made_up else None


def _cost(arm: ArmView, good: Requests, baseline: ArmView, run: StoredRun) -> SessionCost | None:
    """Scale some requests' bills to a month."""
    totals, price = _totals(run, arm.point.model), _price(arm, run)
    if not (totals and price) or _is_shrunk_too_far(baseline, run):
        return None
    scale, premium = run.recipe.workload.scale, _write_premium(arm, good, price)
    planned, used = _planned(good), _used(good, _planned(good))
    bills, unseen = _bills(arm, good, baseline), _unseen_usd(arm)
    if scale > 1:
        if unseen or np.isnan(good.input_tokens).any():  # nothing tells how those would grow
            return None
        full, small = _at_full_size(used, planned, scale), used.usd(price, premium)
        bills = bills * np.where(small > 0, full.usd(price, premium) / small, 1)
        planned, used = _Tokens(planned.requests, *(scale * each for each in planned[1:])), full
    if np.isnan((bills := bills + unseen).sum()):
        return None
    if not bills.any():
        return SessionCost(bills, 0.0)
    month = _Tokens(*np.array([*map(astuple, totals.bands)]).T[:4])
    if np.isnan(good.planned_output_tokens).any():  # a provider sets the limit
        month = month._replace(output=scale * month.requests)
    factors = np.sum(used, axis=1) / np.sum(planned, axis=1)
    if math.isnan(factors[-1]):  # no request could have read the cache
        if month.read.any() and price.read_rate != price.input:
            return None
        factors[-1] = 0

    def as_on_this_arm(tokens: _Tokens) -> _Tokens:
        scaled = _Tokens(*(n * factor for n, factor in zip(tokens, factors, strict=True)))
        return scaled._replace(read=np.minimum(scaled.read, scaled.input))

    expected, month = as_on_this_arm(planned).usd(price, premium), as_on_this_arm(month)
    if not expected.any():
        return None
    ratio = bills.sum() / expected.sum()
    surprises = (bills - ratio * expected) / expected.mean()
    uncached = month._replace(read=0 * month.read).usd(price, premium).sum()
    return SessionCost(month.usd(price, premium).sum() * (ratio + surprises), ratio * uncached)


def _price(arm: ArmView, run: StoredRun) -> Price | None:
    usual_model = next((name for name, _ in arm.data.served_models.most_common()), None)
    return run.prices.price(*arm.data.route.key, usual_model)


def _write_premium(arm: ArmView, good: Requests, price: Price) -> float:
    """Return what cache writes add to a token that is not read, as a share of the input rate."""
    inputs, reads = np.nansum(good.input_tokens), np.nansum(good.cached_tokens)
    usd = 1e6 * arm.data.tally.write_premium(price) * inputs / max(1, inputs - reads)
    return usd / float(price.input) if price.input else 0.0


def _planned(good: Requests) -> _Tokens:
    ones, outputs = np.ones(len(good)), good.planned_output_tokens
    outputs = ones if np.isnan(outputs).any() else outputs
    return _Tokens(ones, good.planned_input_tokens, outputs, good.cacheable_tokens)


def _used(good: Requests, planned: _Tokens) -> _Tokens:
    """Return the counts by the tap, else as reported. The plan's do where a bill has none."""
    reads = np.nan_to_num(_or_else(good.upstream_cached_tokens, good.cached_tokens))
    inputs = _or_else(np.where(good.input_tokens > 0, good.input_tokens, np.nan), planned.input)
    outputs = _or_else(np.where(good.output_tokens > 0, good.output_tokens, np.nan), planned.output)
    return _Tokens(planned.requests, np.maximum(inputs, reads), outputs, reads)


def _or_else(values: Floats, others: Floats) -> Floats:
    return np.where(np.isnan(values), others, values)


def _bills(arm: ArmView, good: Requests, baseline: ArmView) -> Floats:
    """Return what each answer cost. A gateway may report other counts than it is billed for.

    The tap knows no service tier and doubts no count, so the baseline's replies set its level.
    """
    reported, direct = _reported(arm, good), baseline.requests.succeeded()
    if np.isnan(good.upstream_cost_usd).mean() > MOST_UNJOINED:
        return reported
    seen = direct.take(direct.upstream_cost_usd > 0)
    level = _reported(baseline, seen).sum() / seen.upstream_cost_usd.sum() if seen else 1
    return _or_else(level * good.upstream_cost_usd, reported)


def _reported(arm: ArmView, good: Requests) -> Floats:
    is_known = arm.point.cost_usd is not None and not arm.point.cost_is_upper_bound
    return good.cost_usd if is_known else np.full(len(good), np.nan)


def _unseen_usd(arm: ArmView) -> float:
    """Return a request's share of the calls that no reply shows."""
    tap, routing = arm.point.tap, arm.point.routing
    usd: Decimal | float | None
    if tap and (tap.retries or tap.added_calls):  # which hold a classifier's
        usd = tap.unseen_cost_usd
    else:
        usd = routing.classifier_cost_usd if routing else 0
    return math.nan if usd is None else float(usd) / arm.point.requests


def _at_full_size(used: _Tokens, planned: _Tokens, scale: int) -> _Tokens:
    """Undo a scale. What a template or a gateway adds to each prompt does not grow with it."""
    is_varied = planned.input.std() > 0.05 * planned.input.mean()
    per_token = np.polyfit(planned.input, used.input, 1)[0] if is_varied else 1.0
    allowed, more = per_token * planned.read, scale - 1
    is_hit = (used.read > 0) & (allowed - used.read <= PAGE_TOKENS)
    reads = used.read + more * np.where(is_hit, allowed, used.read)
    inputs = used.input + more * per_token * planned.input
    return _Tokens(used.requests, inputs, scale * used.output, reads)


def _is_shrunk_too_far(baseline: ArmView, run: StoredRun) -> bool:
    """Tell whether prompts were scaled to a size that the upstream's cache passes over."""
    good, price = baseline.sample, _price(baseline, run)
    if run.recipe.workload.scale == 1 or not (good and price) or price.read_rate == price.input:
        return False
    allowed, reads = good.cacheable_tokens, _used(good, _planned(good)).read
    is_passed_over = (allowed > 0) & (allowed < _LEAST_CACHED_TOKENS) & (reads == 0)
    return bool(is_passed_over.sum() > _MOST_TOO_SMALL * (allowed > 0).sum())


def _hidden_expiry_usd(baseline: ArmView, run: StoredRun) -> float | None:
    """Return what the pauses that were not played would add, if the cache lasts 5 minutes."""
    workload, load = run.recipe.workload, run.recipe.load
    totals, price = _totals(run, baseline.point.model), _price(baseline, run)
    if not (totals and price and baseline.sample) or baseline.point.usd_per_month is None:
        return None
    # A lane that enters a session, or whose round ends, skips a pause as a cap does.
    caps = (workload.idle_cap_s, workload.run_idle_cap_s)
    are_capped = any(cap is not None and cap <= SHORT_LIFETIME_S for cap in caps)
    if not (are_capped or load.round_s or load.start_ratio != (0, 0)):
        return 0.0
    *columns, expiring = np.array([*map(astuple, totals.bands)]).T
    month, planned = _Tokens(*columns), _planned(baseline.sample)
    hit_rate = min(1, _used(baseline.sample, planned).read.sum() / max(1, planned.read.sum()))
    premium = _write_premium(baseline, baseline.sample, price)
    expired = month._replace(read=month.read - expiring)
    return tidy(hit_rate * (expired.usd(price, premium) - month.usd(price, premium)).sum())
