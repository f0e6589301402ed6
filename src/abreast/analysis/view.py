"""What a finder is given: one rung's figures, with the requests and facts behind them.

    def find_long_stalls(rung: RungView) -> Iterator[Finding]:
        for arm in rung.arms:
            if arm.pairs and (count := (arm.pairs.deltas("longest_stall_ms") > 1000).sum()):
                gist = f"stalled a second longer in {count:,} replies"
                message = f"`{arm.name}` {gist} than `{rung.baseline.name}` did."
                yield arm.finding("long_stalls", gist, message, "Read its log.", requests=count)

A finder only reads, and needs one row in `findings.FINDERS`. The figures are listed in `summary.py`
and the columns in `table.py`. `pairs.deltas(column)` is arm minus baseline for each pair, and
`statistics.difference(deltas, pairs.arm.round)` gives that an interval. The tests'
`made_up_rung` makes a rung up to try a finder on.
"""

from dataclasses import dataclass

from abreast.analysis.buffering import Buffering
from abreast.analysis.facts import Queueing
from abreast.analysis.point_data import PointData
from abreast.analysis.statistics import tidy
from abreast.analysis.summary import Comparison, Finding, LedgerCheck, Point
from abreast.analysis.table import Pairs, Requests
from abreast.evidence.prices import PriceBook
from abreast.recipe.routes import Route


@dataclass(frozen=True)
class ArmView:
    """One arm of a rung. Unknown is None in a figure, and NaN in a column."""

    point: Point  # its figures, as in the summary
    comparison: Comparison | None  # its figures against the baseline; None on the baseline
    pairs: Pairs | None  # the requests answered here and on the baseline; None on the baseline
    buffering: Buffering | None
    common: Requests  # those that every arm answered
    data: PointData  # its route's settings, its price, its records' notes and its rounds' reports
    sample: Requests | None = None  # those of a replay's that stand for whole sessions, if any do
    # If some grades are open: the arm with all of them going against it, and with all for it.
    extremes: "tuple[ArmView, ...]" = ()

    @property
    def name(self) -> str:
        """The arm's name in the recipe."""
        return self.point.arm

    @property
    def requests(self) -> Requests:
        """Its measured requests as numpy columns, failures included."""
        return self.data.measured

    def finding(
        self, code: str, gist: str, message: str, next_step: str, **figures: float | None
    ) -> Finding:
        """Return a finding about this arm. `figures` are the numbers that it rests on.

        `gist` follows the arm's name on one line: a clause of at most about 70 characters, with
        the size in it and no full stop.
        """
        tidied = {name: None if value is None else tidy(value) for name, value in figures.items()}
        place = self.data.key._asdict()
        return Finding(
            code=code, **place, gist=gist, message=message, next_step=next_step, figures=tidied
        )


@dataclass(frozen=True)
class RungView:
    """Every arm of one model at one concurrency."""

    arms: list[ArmView]  # the baseline first
    graded: bool  # the run is of graded tasks, and no replay
    queueing: Queueing | None  # if so, differences are net effects and not the hop's cost
    routes: list[Route]  # of the whole run
    ledgers: list[LedgerCheck]  # of the whole run
    prices: PriceBook
    lightest: "RungView | None" = None  # of the same model, if that is not this rung

    @property
    def baseline(self) -> ArmView:
        """The arm that the others are compared with."""
        return self.arms[0]
