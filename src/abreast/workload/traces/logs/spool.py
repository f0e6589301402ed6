"""Keep each logged call once, on disk, and give the calls back a session at a time."""

import contextlib
import itertools
import sqlite3
from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import NamedTuple

import msgspec

from abreast.errors import EvidenceError
from abreast.workload.traces.calls import DAY_S, LoggedCall
from abreast.workload.traces.logs.periods import KEPT_S, Period

_DECODER = msgspec.json.Decoder(LoggedCall)


class Found(NamedTuple):
    """A call, and how to know its copies."""

    key: str  # equal for all copies, within a format
    call: LoggedCall
    rank: int = 0  # the copy of the highest rank is kept, or else the first
    otherwise: str | None = None  # its session, should the one that it names have no other call


@contextlib.contextmanager
def temporary_database() -> Iterator[sqlite3.Connection]:
    """Open a private database, which spills to a nameless file as it grows."""
    try:
        with contextlib.closing(sqlite3.connect("")) as database:
            database.execute("PRAGMA journal_mode = OFF")
            yield database
    except sqlite3.OperationalError as error:
        fix = "Make room in the temporary folder, or set TMPDIR to another."
        raise EvidenceError(f"the calls cannot be kept ({error})", fix=fix) from None


class Spool:
    """The calls of one import."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database, self._execute = database, database.execute
        self._execute(
            "CREATE TABLE calls (format, key, rank, session, otherwise, start, end, call,"
            " UNIQUE (format, key))"
        )

    def add(self, format_name: str, found: Iterable[Found]) -> None:
        """Keep each call, unless a better copy is here."""
        encode = msgspec.json.Encoder().encode
        self._database.executemany(
            "INSERT INTO calls VALUES (?1, ?2, ?3, ?4, ?5, ?6, coalesce(?7, ?6), ?8)"
            " ON CONFLICT (format, key) DO UPDATE"
            " SET (rank, session, start, end, call) = (?3, ?4, ?6, excluded.end, ?8)"
            " WHERE ?3 > rank",
            (
                (format_name, key, rank, c.session, otherwise, c.start_s, c.end_s, encode(c))
                for key, c, rank, otherwise in found
            ),
        )

    def __len__(self) -> int:
        return int(self._execute("SELECT count(*) FROM calls").fetchone()[0])

    def keep_between(self, since_s: float, until_s: float) -> int:
        """Drop the calls that started at other times, and return how many."""
        query = "DELETE FROM calls WHERE start < ? OR start >= ?"
        return self._execute(query, (since_s, until_s)).rowcount

    def periods(self) -> dict[str, Period]:
        """Return when each format's first call started and its last ended.

        Where old sessions are deleted, one that was resumed is all that is left of its first days.
        So if all sessions ended in the kept days, the period goes back at the pace of those.
        """
        rows = self._execute(
            "SELECT format, min(first), max(last), min(last), sum(calls) FROM (SELECT format,"
            " min(start) AS first, max(end) AS last, count(*) AS calls"
            " FROM calls GROUP BY format, session) GROUP BY format"
        )
        periods = {}
        for name, first_s, last_s, first_ended_s, calls in rows.fetchall():
            start_s = first_s
            if first_s < last_s - KEPT_S < first_ended_s + DAY_S:
                query = "SELECT count(*) FROM calls WHERE format = ? AND end >= ?"
                [(recent,)] = self._execute(query, (name, last_s - KEPT_S))
                start_s = max(first_s, last_s - KEPT_S * calls / recent)
            periods[name] = Period(start_s, last_s)
        return periods

    def sessions(self) -> Iterator[tuple[str, list[LoggedCall]]]:
        """Yield the format and the calls of each session, the earliest first."""
        self._execute(
            "UPDATE calls SET session = otherwise WHERE otherwise NOTNULL AND rowid IN"
            " (SELECT rowid FROM calls GROUP BY format, session HAVING count(*) = 1)"
        )
        rows = self._execute(
            "SELECT format, session, call FROM calls"
            " ORDER BY min(start) OVER (PARTITION BY format, session), format, session, rowid"
        )
        for (name, _), group in itertools.groupby(rows, itemgetter(0, 1)):
            yield name, [_DECODER.decode(call) for *_, call in group]
