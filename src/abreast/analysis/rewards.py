"""Coverage and reward on graded tasks, for one arm and for a pair of arms."""

import numpy as np
from msgspec.structs import asdict, replace

from abreast.analysis.arranged import PointData, Subject
from abreast.analysis.routing import total_usd
from abreast.analysis.statistics import add_up, estimate, mean, ratio
from abreast.analysis.summary import Comparison, Coverage, Point, RewardDifference, SubjectResult
from abreast.analysis.table import Requests, pair
from abreast.records import NO_ANSWER


def with_rewards(
    point: Point, data: PointData, rung: list[PointData], subjects: dict[str, Subject]
) -> Point:
    """Return a point with its coverage, its reward and the cost of a correct answer."""
    done = data.measured.graded()
    return replace(
        point,
        sessions=float(len(np.unique(data.measured.session))),
        coverage=_coverage(data, rung, sum(subject.rollouts for subject in subjects.values())),
        mean_reward=mean(done.reward),
        reward_by_subject={name: mean(_of(each, done).reward) for name, each in subjects.items()},
        unanswered=data.notes[NO_ANSWER],
        answer_tokens=add_up((point.input_tokens, point.output_tokens), 0),
        usd_per_correct=ratio(total_usd(point), float(done.reward.sum())),
        usd_per_correct_is_lower_bound=point.routing is None
        and (data.route.has_router or len(point.served_models) > 1),
    )


def with_reward_differences(
    comparison: Comparison, baseline: PointData, arm: PointData, subjects: dict[str, Subject]
) -> Comparison:
    """Return a comparison with the difference in reward, over all tasks and on each subject's."""
    theirs, ours = baseline.measured.graded(), arm.measured.graded()
    by_subject = [
        SubjectResult(subject=name, reward=_difference(_of(s, theirs), _of(s, ours), s.rollouts))
        for name, s in subjects.items()
    ]
    expected = sum(subject.rollouts for subject in subjects.values())
    return replace(comparison, reward=_difference(theirs, ours, expected), by_subject=by_subject)


def _of(subject: Subject, rollouts: Requests) -> Requests:
    return rollouts.take(np.isin(rollouts.session, subject.sessions))


def _coverage(data: PointData, rung: list[PointData], expected: int) -> Coverage:
    """Account for every rollout that an arm should have."""
    completed = data.measured.graded()
    identities, paired = completed.identities(), np.ones(len(completed), dtype=bool)
    for other in rung[1:] if data is rung[0] else rung[:1]:
        paired &= np.isin(identities, other.measured.graded().identities())
    return Coverage(
        expected=expected,
        completed=len(completed),
        failed=len(data.measured) - len(completed),
        missing=max(0, expected - len(data.measured)),
        unpaired=int((~paired).sum()),
    )


def _difference(baseline: Requests, arm: Requests, expected: int) -> RewardDifference:
    """Compare two arms' completed rollouts, out of `expected` rollouts each."""
    pairs = pair(baseline, arm)
    deltas = pairs.deltas("reward")
    lead = float(arm.reward.sum() - baseline.reward.sum())
    return RewardDifference(
        pairs=len(pairs),
        tasks=len(np.unique(pairs.arm.session)),
        **asdict(estimate(deltas, pairs.arm.session)),
        wins=int((deltas > 0).sum()),
        ties=int((deltas == 0).sum()),
        losses=int((deltas < 0).sum()),
        baseline_mean=mean(pairs.baseline.reward),
        arm_mean=mean(pairs.arm.reward),
        worst_case=ratio(lead - (expected - len(baseline)), expected),
        best_case=ratio(lead + (expected - len(arm)), expected),
    )
