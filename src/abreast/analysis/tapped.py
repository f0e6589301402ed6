"""Put the tap's calls beside a run's records: the upstream's own times, and what only it saw."""

import math
from array import array
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np

from abreast.analysis.joining import MARKS, NONE, Spans, answers, stand_ins
from abreast.analysis.statistics import Floats, known, tidy
from abreast.analysis.summary import Tapped
from abreast.analysis.table import TAP_COLUMNS, PointKey, Requests, key_of, lengths_differ
from abreast.evidence.stored import StoredRun
from abreast.records import Record, TapCall

MOST_UNJOINED = 0.05  # the rest may then be the fast ones, and no fair sample
LEFT_RUNNING_S = 0.5  # time enough for a busy gateway to pass a hang-up on
_TIMES = ("upstream_ttft_ms", "upstream_e2e_ms", "hop_in_ms")

_Turn = tuple[PointKey, int]  # one arm's share of a round


@dataclass
class Seen:
    """What the tap saw of a point's measured requests, besides their times."""

    own_calls: int = 0  # at most one for each request
    joined: int = 0
    unjoined: int = 0
    self_answered: int = 0
    hung_up: int = 0  # requests that abreast gave up on
    ran_on_s: list[float] = field(default_factory=list)  # of each call that was left running
    retried: Counter[int] = field(default_factory=Counter)  # by status; 0 if there was none
    added: int = 0
    retries_usd: float = 0.0  # NaN if unknown
    added_usd: float = 0.0

    @property
    def calls(self) -> int:
        """All of the arm's calls. If no request had one, any others in its turn are not its own."""
        return self.own_calls and self.own_calls + self.retried.total() + self.added

    @property
    def gives_hop(self) -> bool:
        """Whether the joined requests can stand for all."""
        return self.joined > 0 and self.unjoined <= MOST_UNJOINED * (self.joined + self.unjoined)

    def counts(self) -> Tapped:
        """Return its part of the summary. Of an arm that sent no call, the tap knows nothing."""
        if not self.calls:
            return Tapped(calls=0, joined=0, unjoined=self.unjoined)
        usd = self.retries_usd + self.added_usd
        return Tapped(
            calls=self.calls,
            joined=self.joined,
            unjoined=self.unjoined,
            self_answered=self.self_answered,
            retries=self.retried.total(),
            added_calls=self.added,
            left_running=len(self.ran_on_s),
            unseen_cost_usd=None if math.isnan(usd) else tidy(usd),
        )


class _Request(NamedTuple):
    """What else is kept of records, as columns."""

    row: Floats  # among the point's measured requests, or NONE
    ended: Floats
    hung_up: Floats
    prompt_chars: Floats
    streamed: Floats
    reply_chars: Floats
    at_limit: Floats


class _Call(NamedTuple):
    """And of calls."""

    ended: Floats
    status: Floats
    prompt_chars: Floats
    streamed: Floats
    tap_ms: Floats
    cost_usd: Floats
    reply_chars: Floats
    cached_tokens: Floats


_Rest = TypeVar("_Rest", _Request, _Call)


class TapJoin:
    """Is shown every record, and then joins the calls to them, one arm's round at a time."""

    def __init__(self, run: StoredRun) -> None:
        self._run = run
        self._requests: dict[_Turn, array[float]] = defaultdict(lambda: array("d"))
        self._turn_of: dict[str, _Turn] = {}  # by the session's half of a mark

    def see(self, record: Record, row: int, *, streamed: bool) -> None:
        """Keep a request. `row` is its place among its point's measured ones, or NONE."""
        turn, sent = (key_of(record), record.round), _number(record.sent_at)
        if session := (record.mark or "").partition("-")[0]:
            self._turn_of.setdefault(session, turn)
        ended = sent + record.total_ms / 1e3
        # A reply may end properly without a token.
        tokens = (
            ended if ms is None else sent + ms / 1e3 for ms in (record.ttft_ms, record.e2e_ms)
        )
        hung_up = record.error_kind in ("timeout", "cut_off")
        self._requests[turn].extend(
            (
                *(*_marks(record.mark), sent, *tokens, record.ok, _number(record.output_tokens)),
                *(row, ended, hung_up, _number(record.prompt_chars), streamed),
                *(_number(record.reply_chars), record.finish_reason == "length"),
            )
        )

    def finish(self, points: dict[PointKey, Requests]) -> dict[PointKey, Seen]:
        """Put the tap's times in the points' columns, in place of any server's word."""
        calls, seen = self._calls(), {key: Seen() for key in points}
        for measured in points.values():
            for name in {*_TIMES, *TAP_COLUMNS}:
                measured.columns[name] = np.full(len(measured), np.nan)
        for (key, round_), requests in self._requests.items():
            _join(requests, calls.pop((key, round_), array("d")), points[key], seen[key])
        for key, measured in points.items():
            if not seen[key].gives_hop:
                measured.overwrite(**dict.fromkeys(_TIMES, np.nan))
        return seen

    def _calls(self) -> dict[_Turn, "array[float]"]:
        found: dict[_Turn, array[float]] = defaultdict(lambda: array("d"))
        for call in self._run.calls():
            if call.api is None or call.round is None:
                continue
            # A gateway's backlog may arrive in another arm's turn, and must not be blamed on that.
            turn = self._turn_of.get(
                (call.mark or "").partition("-")[0], (key_of(call), call.round)
            )
            began = call.first_byte_at if call.last_byte_at is None else call.last_byte_at
            tokens = (at or began for at in (call.first_token_at, call.last_token_at))
            # A gateway may hang up once it has all that it wants, or pass a broken reply off.
            ok = call.ok or call.first_token_at is not None
            found[turn].extend(
                (
                    *(*_marks(call.mark), began, *tokens, ok, _number(call.output_tokens)),
                    *(call.ended_at, call.status or 0, _number(call.prompt_chars), call.streamed),
                    *(_number(call.tap_ms), self._cost_usd(call, turn[0])),
                    *(_number(call.reply_chars), call.usage.cache_read if call.usage else np.nan),
                )
            )
        return found

    def _cost_usd(self, call: TapCall, key: PointKey) -> float:
        if not call.is_billed:
            return 0.0
        price, usage = self._run.prices.price(key.model, key.arm, call.served_model), call.usage
        return float(price.cost(usage)) if price and usage and price.covers(None, usage) else np.nan


def _join(ours: "array[float]", theirs: "array[float]", measured: Requests, seen: Seen) -> None:
    """Join one arm's round: write the times into `measured`, and add the rest to `seen`."""
    (requests, request), (calls, call) = _unpacked(ours, _Request), _unpacked(theirs, _Call)
    answered, is_measured = answers(requests, calls), request.row != NONE
    c = answered[r := np.flatnonzero(is_measured & (answered != NONE))]
    # A stream that a gateway makes of a whole reply has no first token upstream to count from.
    first = np.where(call.streamed[c] < request.streamed[r], np.nan, calls.first[c])
    written = calls.output_tokens[c]
    lost_chars = np.maximum(0, call.reply_chars[c] - request.reply_chars[r])
    delivered = written * (1 - lost_chars / np.maximum(1, call.reply_chars[c]))
    measured.take(request.row[r].astype(int)).overwrite(
        upstream_ttft_ms=1e3 * (first - calls.began[c]),
        upstream_e2e_ms=1e3 * (calls.last[c] - calls.began[c]),
        hop_in_ms=1e3 * (calls.began[c] - requests.began[r]),
        added_chars=call.prompt_chars[c] - request.prompt_chars[r],
        tap_ms=call.tap_ms[c],
        upstream_cached_tokens=call.cached_tokens[c],
        upstream_cost_usd=call.cost_usd[c],
        delivered_tokens=delivered,
        ended_freely=(1 - request.at_limit[r]) * ~lengths_differ(delivered, written),
    )
    is_due = is_measured & (requests.ok == 1)
    seen.joined += len(r)
    seen.unjoined += int(is_due.sum()) - len(r)

    # A gateway may send a request on after abreast has given up on it.
    until = np.where(request.hung_up, call.ended.max(initial=0), request.ended)
    own = stand_ins(requests, until, calls, answered)
    seen.self_answered += int((is_due & (own == NONE)).sum())
    seen.hung_up += int(request.hung_up[is_measured].sum())
    c = own[r := np.flatnonzero(is_measured & (request.hung_up == 1) & (own != NONE))]
    ran_on_s = call.ended[c] - request.ended[r]
    seen.ran_on_s += ran_on_s[ran_on_s > LEFT_RUNNING_S].tolist()

    is_own = np.isin(np.arange(len(calls.ok)), own)
    warm_at = known(requests.began[is_measured]).min(initial=np.inf)
    is_extra = ~is_own & (calls.began >= warm_at)
    # A classifier may quote a prompt, mark and all, but not at the very same length.
    prompts = calls.marks[0] + 1j * call.prompt_chars
    is_again = np.isin(prompts, prompts[is_own]) | (
        np.isin(calls.marks[0], requests.marks[0]) & (calls.ok == 0)
    )
    seen.own_calls += int((is_measured & (own != NONE)).sum())
    seen.retried.update(call.status[is_extra & is_again].astype(int).tolist())
    seen.retries_usd += call.cost_usd[is_extra & is_again].sum()
    seen.added += int((is_extra & ~is_again).sum())
    seen.added_usd += call.cost_usd[is_extra & ~is_again].sum()


def _unpacked(rows: "array[float]", rest: type[_Rest]) -> tuple[Spans, _Rest]:
    width = MARKS + len(Spans._fields) - 1
    columns = np.array(rows).reshape(-1, width + len(rest._fields)).T
    return Spans(columns[:MARKS], *columns[MARKS:width]), rest(*columns[width:])


def _number(value: float | None) -> float:
    return np.nan if value is None else value


def _marks(mark: str | None) -> list[int]:
    """Number a whole mark and its halves, since a gateway's own text can change either half."""
    session, _, turn = (mark or "").partition("-")
    return [hash(part) % 2**52 if part else NONE for part in (mark, session, turn)]
