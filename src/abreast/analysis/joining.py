"""Tell which of the tap's calls belong to which request, from marks and times alone.

A call can be a request's only if it came while that was open, and bears no other's mark.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from abreast.analysis.statistics import Floats, Mask
from abreast.analysis.table import lengths_differ

NONE = -1  # in place of a row, or of a mark's number
MARKS = 3  # the whole mark, its session and its turn: the most telling first
SLACK_S = 0.0005  # two processes stamp one moment, each on its own side of a socket
_BLOCK = 1024  # requests whose candidates are in memory at once
_MOST_PASSES = 100  # which keeps the time linear; what is open after them stays unjoined

Rows = NDArray[np.intp]


class Spans(NamedTuple):
    """Requests as abreast saw them, or calls as the tap did. Times are seconds on one clock."""

    marks: Floats  # a column of numbers for each of the MARKS
    began: Floats  # the request was sent, or the tap had all of it
    first: Floats  # token
    last: Floats
    ok: Floats
    output_tokens: Floats


def answers(requests: Spans, calls: Spans) -> Rows:
    """Return for each request the call that answered it, or NONE where that is not certain."""

    def fits(r: Rows, c: Rows) -> Mask:
        is_inside: Mask = (requests.ok[r] * calls.ok[c] == 1) & (
            calls.first[c] <= requests.first[r] + SLACK_S
        )
        return is_inside & (calls.last[c] <= requests.last[r] + SLACK_S)

    marks = _known_marks(requests, calls)
    r, c = _candidates(requests, requests.first, marks + 1j * calls.began, fits)
    # A mark or an equal length each speaks for a call. Gateways recount, so one of them will do.
    is_alike = ~lengths_differ(calls.output_tokens[c], requests.output_tokens[r])
    evidence, best = 2 * (marks[c] != NONE) + is_alike, np.ones(len(requests.ok), int)
    np.maximum.at(best, r, evidence)
    r, c = r[evidence == best[r]], c[evidence == best[r]]
    order = np.lexsort((calls.first[c], r))
    return _settle(r[order], c[order], len(requests.ok))


def stand_ins(requests: Spans, until: Floats, calls: Spans, answered: Rows) -> Rows:
    """Give each request without an answer one of the calls left over, if any could be its own.

    Such a call need not be the right one, so it gives no time. It keeps a failed or unjoined
    request's call from counting as an extra one.
    """
    found, taken = answered.copy(), np.isin(np.arange(len(calls.ok)), answered)
    marks, until = _known_marks(requests, calls), np.where(answered == NONE, until, np.nan)

    def fits(r: Rows, c: Rows) -> Mask:
        is_alike = ~lengths_differ(calls.output_tokens[c], requests.output_tokens[r])
        may_be: Mask = (marks[c] != NONE) | (is_alike & (calls.began[c] <= requests.last[r]))
        return may_be & ~taken[c] & (calls.ok[c] >= requests.ok[r])

    r, c = _candidates(requests, until, marks + 1j * calls.began, fits)
    # Whoever closes first chooses first, and takes the earliest: that leaves the fewest without.
    order = np.lexsort((calls.began[c], marks[c] == NONE, r, until[r], -requests.ok[r]))
    for request, call in zip(r[order].tolist(), c[order].tolist(), strict=True):
        if found[request] == NONE and not taken[call]:
            found[request], taken[call] = call, True
    return found


def _known_marks(requests: Spans, calls: Spans) -> Floats:
    """Return the most telling of each call's marks that some request has, or NONE."""
    sides = zip(calls.marks, requests.marks, strict=True)
    is_known = [(theirs != NONE) & np.isin(theirs, ours) for theirs, ours in sides]
    return np.select(is_known, list(calls.marks), NONE)


def _candidates(
    requests: Spans, until: Floats, keys: NDArray[Any], fits: Callable[[Rows, Rows], Mask]
) -> tuple[Rows, Rows]:
    """Return the rows of each request and call that fit, where the call came by `until`.

    A call's key is its mark plus 1j times its arrival: complex numbers sort in that order.
    """
    order, found = np.argsort(keys), [(np.empty(0, np.intp), np.empty(0, np.intp))]
    keys, is_open = keys[order], ~np.isnan(until)
    looks = [(np.flatnonzero(is_open & (marks != NONE)), marks) for marks in requests.marks]
    for rows, marks in [*looks, (np.flatnonzero(is_open), np.full(len(until), NONE))]:
        starts = np.searchsorted(keys, marks[rows] + 1j * (requests.began[rows] - SLACK_S))
        ends = np.searchsorted(keys, marks[rows] + 1j * until[rows], side="right")
        for r, places in _ranges(rows, starts, ends):
            kept = fits(r, c := order[places])
            found.append((r[kept], c[kept]))
    return np.concatenate([r for r, _ in found]), np.concatenate([c for _, c in found])


def _ranges(rows: Rows, starts: Rows, ends: Rows) -> Iterator[tuple[Rows, Rows]]:
    """Yield each row with each place from its start up to its end, a block of rows at a time."""
    for block in (slice(at, at + _BLOCK) for at in range(0, len(rows), _BLOCK)):
        counts = np.maximum(0, ends[block] - starts[block])
        shifts = np.repeat(starts[block] - (np.cumsum(counts) - counts), counts)
        yield np.repeat(rows[block], counts), np.arange(counts.sum()) + shifts


def _settle(r: Rows, c: Rows, requests: int) -> Rows:
    """Settle what is certain, strike that from the others' candidates, and look again.

    A request gets its only candidate, unless that is another's only one too. If it shares none of
    several, the gateway asked more than once, and the last to speak has answered.
    """
    found = np.full(requests, NONE, np.intp)
    for _ in range(_MOST_PASSES):
        is_only = np.bincount(r)[r] == 1
        is_sure = is_only & (np.bincount(c, is_only)[c] == 1)
        shares_none = np.bincount(r, np.bincount(c)[c] > 1)[r] == 0
        is_sure |= shares_none & (np.diff(r, append=NONE) != 0)
        if not is_sure.any():
            break
        found[r[is_sure]] = c[is_sure]
        is_open = (found[r] == NONE) & ~np.isin(c, c[is_sure], kind="table")
        r, c = r[is_open], c[is_open]
    return found
