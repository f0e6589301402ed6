"""Bad endings that a record does not own up to. LiteLLM, for one, rewrites many to `stop`."""

import numpy as np

from abreast.analysis.statistics import Mask
from abreast.analysis.table import Requests, lengths_differ
from abreast.endings import failure_of
from abreast.records import Record

HIDDEN_FAILURE = "hidden_failure"  # a kind of error that only the summary has

_SELDOM = 0.02
_BY_CHANCE = 3  # how many times as often, and how many more, one arm may meet the same fault


def judge_ending(record: Record) -> None:
    """Fail a reply that an outside engine, or an earlier version, took for good in spite of it."""
    if record.ok and record.finish_reason and (failure := failure_of(record.finish_reason)):
        record.ok, record.error = False, ": ".join(failure)
        record.e2e_ms = record.tpot_ms = record.reward = None


def stops_short(requests: Requests) -> Mask:
    """Tell which replies are empty, or shorter than they were planned."""
    actual, planned = requests.output_tokens, requests.planned_output_tokens
    shorter: Mask = (actual < planned) & lengths_differ(actual, planned)
    return np.where(requests.chunks == 0, True, shorter)


def hidden_failures(arm: Requests, other: Requests) -> Requests:
    """Return an arm's successes that are evidently the bad endings which another arm shows."""
    good, bad = arm.succeeded(), other.take(other.ended_badly == 1)
    if not bad:
        return good.take(np.s_[:0])
    short, hidden = stops_short(good), np.zeros(len(good), dtype=bool)

    # The same request stopped at the same place, or gave no text.
    _, ours, theirs = np.intersect1d(good.identities(), bad.identities(), return_indices=True)
    twins = good.take(ours)
    alike = (twins.output_tokens == bad.take(theirs).output_tokens) | (twins.chunks == 0)
    is_unplanned = np.isnan(twins.planned_output_tokens) & ~(twins.reward > 0)
    hidden[ours] = alike & (short[ours] | is_unplanned)

    # Replies stop short there only by ending badly, and here about as often.
    whole = other.succeeded()
    whole = whole.take(~np.isnan(whole.output_tokens + whole.planned_output_tokens))
    as_often = short.sum() + arm.ended_badly.sum() <= _BY_CHANCE * (len(bad) + 1)
    if as_often and stops_short(whole).sum() < _SELDOM * len(whole):
        hidden |= short
    return good.take(hidden)
