"""The answer for each route in words, its worst harm first. Every report opens with these."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

from abreast.analysis.numbers import side_of
from abreast.analysis.ranking import harms_of, headline_rung
from abreast.analysis.summary import Comparison, Finding, Point, Summary, points_beside
from abreast.levels import level_of
from abreast.report import claims
from abreast.report.reward_claims import lone_reward_clauses, reward_claim
from abreast.report.sections.capacity import capacity_words
from abreast.report.sections.month import lone_month_claim, month_basis, month_claim

Subject = TypeVar("Subject", Point, Comparison)


class Answer(NamedTuple):
    """What a run says of one model on one arm."""

    model: str
    arm: str
    text: str
    caveats: list[str]  # without which the text would mislead; routes often share them
    harms: list[Finding]  # those that the text names
    worst: tuple[int, float] = (0, 0)  # the size of its worst harm, or of its overhead


def route_answers(summary: Summary) -> list[Answer]:
    """Return an answer for each route that is compared, or else for each route."""
    if summary.capacity:
        return [
            Answer(c.model, c.arm, capacity_words(c, summary), [], []) for c in summary.capacity
        ]
    if summary.comparisons:
        return [_compared(summary, rungs) for rungs in _by_route(summary.comparisons)]
    return [_alone(summary, rungs) for rungs in _by_route(summary.points)]


def answers(summary: Summary) -> Iterator[tuple[str, str]]:
    """Yield each route's model, and its answer in a form that can be quoted alone."""
    for answer in route_answers(summary):
        basis = "" if summary.capacity else month_basis(summary, answer.model)
        yield answer.model, " ".join(filter(None, [answer.text, *answer.caveats, basis]))


def headlines(summary: Summary) -> list[Comparison]:
    """Return each route's comparison at its lightest rung without queueing."""
    return [headline_rung(rungs) for rungs in _by_route(summary.comparisons)]


def findings_on(summary: Summary, point: Point) -> list[Finding]:
    """Return the findings on a point, and those on all rungs of its route."""
    places = (point.model, point.arm, point.concurrency), (point.model, point.arm, None)
    return [f for f in summary.findings if (f.model, f.arm, f.concurrency) in places]


def _by_route(subjects: Iterable[Subject]) -> list[list[Subject]]:
    routes: dict[tuple[str, str], list[Subject]] = {}
    for subject in subjects:
        routes.setdefault((subject.model, subject.arm), []).append(subject)
    return list(routes.values())


def _compared(summary: Summary, rungs: list[Comparison]) -> Answer:
    c, is_ladder = headline_rung(rungs), len(rungs) > 1
    points, ranked = points_beside(c, summary.points), harms_of(summary, c.model, c.arm)
    harms = [harm.finding for harm in ranked if harm.finding]
    clauses = [_clause(finding, c.concurrency) for finding in harms]
    named = {finding.code for finding in harms}
    # Too few failures to be a finding are a fact all the same, and no latency shows them.
    failures = [] if "more_failures" in named else [*claims.failure_clause(rungs, summary)]
    where = f" at {level_of(c).words}" * is_ladder
    is_told = c.reward or "slower_decode" in named
    later = [] if is_told else [*claims.last_token_clause(c, where)]
    name, worst = "it" if harms or failures or later else c.arm, ranked[0].size
    if c.reward:
        claim, caveats = reward_claim(c, points, where, name), []
        rank = 0 if side_of(c.reward) < 0 else len(harms)
        if side_of(c.reward) < 0:
            worst = max(worst, (1, -(c.reward.delta or 0)))
    else:
        claim = claims.overhead_claim(c, points[c.baseline], where, name)
        if not (harms or later):  # beside which a sharper overhead would change nothing
            told = claims.leading_hop(c) or c.ttft_ms
            claim.sentences.extend(claims.more_rounds(told, points[c.baseline]))
        claim.sentences.extend(claims.hop_alone(c))
        if "slow_minority" not in named:
            claim.sentences.extend(claims.lopsided(c))
        claim.sentences.extend(month_claim(summary, c))
        caveats = [*claims.caveats_on(c), *claims.warnings(summary, c)]
        rank = [harm.finding for harm in ranked].index(None)
    clauses[rank:rank] = filter(None, [*later, claim.clause])
    text = " ".join([*_sentence(c.arm, clauses + failures), *claim.sentences])
    return Answer(c.model, c.arm, text, caveats, harms, worst)


def _clause(harm: Finding, headline: int) -> str:
    """The harm of load names its rungs itself, and the claim names the headline rung."""
    is_placed = harm.concurrency in (headline, None) or harm.code == "worse_under_load"
    return harm.gist.replace("`", "") + f" ({level_of(harm).words})" * (not is_placed)


def _alone(summary: Summary, rungs: list[Point]) -> Answer:
    model, arm = rungs[0].model, rungs[0].arm
    if summary.workload == "tasks":
        return Answer(model, arm, "".join(_sentence(arm, [*lone_reward_clauses(rungs)])), [], [])
    text = " ".join([*_sentence(arm, [*claims.lone_clauses(rungs)]), *lone_month_claim(rungs[0])])
    caveats = (words for end in (rungs[0], rungs[-1]) for words in claims.warnings(summary, end))
    return Answer(model, arm, text, [*dict.fromkeys(caveats)], [])


def _sentence(arm: str, clauses: list[str]) -> Iterator[str]:
    """Clauses hold commas of their own, so a longer list takes semicolons."""
    if clauses:
        *others, last = clauses
        joint = ("", ", and ", "; and ")[min(len(others), 2)]
        yield f"{arm} {'; '.join(others)}{joint}{last}."
