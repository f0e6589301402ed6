"""Find the rounds in which a server was down, which say nothing about a route."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from abreast.records import NOT_SENT, Record, RoundKey

_UNANSWERED = (*NOT_SENT, "connection", "timeout", "truncated", "cut_off")


@dataclass
class _Streak:
    """One route's failures in a row."""

    rounds: list[RoundKey] = field(default_factory=list)
    refused: bool = False


def is_refused(record: Record) -> bool:
    """Tell whether a request found nothing to connect to."""
    return record.error_kind in NOT_SENT


def rounds_of_outages(records: Iterable[Record]) -> set[RoundKey]:
    """Return the rounds that an outage touched, from the one in which the server went down.

    A route also fails for a while under load, or on one bad trace, and that is a result. So a
    streak of failures is an outage only with two of three signs: a connection was refused, it
    took a whole round, and it never ended.
    """
    found: set[RoundKey] = set()
    streaks: dict[tuple[str, str], _Streak] = {}
    answered: dict[tuple[str, str], RoundKey] = {}  # the last round in which each route did
    for record in (record for record in records if record.phase == "measure"):
        route = record.model, record.arm
        key = RoundKey(record.model, record.concurrency, record.round)
        if record.error_kind in _UNANSWERED or (record.status or 0) >= 500:
            streak = streaks.setdefault(route, _Streak())
            streak.refused |= is_refused(record)
            if key not in streak.rounds[-1:]:
                streak.rounds.append(key)
            continue
        if (streak := streaks.pop(route, _Streak())).refused and (
            set(streak.rounds) - {answered.get(route), key}
        ):
            found.update(streak.rounds)
        answered[route] = key
    for route, streak in streaks.items():
        if streak.refused or set(streak.rounds) - {answered.get(route)}:
            found.update(streak.rounds)
    return found
