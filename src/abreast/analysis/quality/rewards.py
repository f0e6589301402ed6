"""Coverage and reward, for one arm and for a pair of arms."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import asdict

from abreast.analysis.pairing import pair
from abreast.analysis.quality.interval import estimate
from abreast.analysis.statistics import mean, ratio
from abreast.analysis.summary import Coverage, RewardDifference, SubjectResult
from abreast.analysis.table import Names, PointData, Requests


@dataclass(frozen=True)
class ExpectedTasks:
    """What every arm was to be asked."""

    repeats: int
    sizes: dict[str, int]  # the tasks in each subject
    numbers: dict[str, list[int]]  # their values in the column `session`, where they have records

    @property
    def expected(self) -> int:
        """How many rollouts each arm should have."""
        return self.repeats * sum(self.sizes.values())

    def strays(self, rollouts: Requests) -> int:
        """Count the records of a task or repeat that was not to be asked, or not a second time."""
        numbers = [number for numbers in self.numbers.values() for number in numbers]
        in_range = (rollouts.turn >= 0) & (rollouts.turn < self.repeats)
        asked = rollouts.take(np.isin(rollouts.session, numbers) & in_range)
        return len(rollouts) - len(np.unique(asked.session + 1j * asked.turn))


def expected_tasks_of(tasks: dict[str, list[str]], repeats: int, names: Names) -> ExpectedTasks:
    """Join the receipt's tasks, which are listed by subject, with those of the records."""
    numbers = {
        subject: [names.sessions[task] for task in ids if task in names.sessions]
        for subject, ids in tasks.items()
    }
    return ExpectedTasks(repeats, {subject: len(ids) for subject, ids in tasks.items()}, numbers)


def graded(rollouts: Requests) -> Requests:
    """Return the rollouts that completed, and so have a reward."""
    return rollouts.take((rollouts.ok == 1) & ~np.isnan(rollouts.reward))


def coverage_of(data: PointData, rung: list[PointData], expected_tasks: ExpectedTasks) -> Coverage:
    """Account for every rollout that an arm should have."""
    completed = graded(data.measured)
    identities, paired = completed.identities(), np.ones(len(completed), dtype=bool)
    for other in rung[1:] if data is rung[0] else rung[:1]:
        paired &= np.isin(identities, graded(other.measured).identities())
    return Coverage(
        expected=expected_tasks.expected,
        completed=len(completed),
        failed=len(data.measured) - len(completed),
        missing=max(0, expected_tasks.expected - len(data.measured)),
        unpaired=int((~paired).sum()),
    )


def reward_difference(baseline: Requests, arm: Requests, expected: int) -> RewardDifference:
    """Compare two arms' rewards, out of `expected` rollouts each."""
    baseline, arm = graded(baseline), graded(arm)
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


def by_subject(
    baseline: Requests, arm: Requests, expected_tasks: ExpectedTasks
) -> list[SubjectResult]:
    """Compare two arms on each subject's tasks."""
    results = []
    for subject, numbers in expected_tasks.numbers.items():
        theirs, ours = (side.take(np.isin(side.session, numbers)) for side in (baseline, arm))
        expected = expected_tasks.sizes[subject] * expected_tasks.repeats
        results.append(
            SubjectResult(subject=subject, reward=reward_difference(theirs, ours, expected))
        )
    return results


def subject_means(rollouts: Requests, expected_tasks: ExpectedTasks) -> dict[str, float | None]:
    """Return one arm's mean reward on each subject."""
    done = graded(rollouts)
    return {
        subject: mean(done.reward[np.isin(done.session, numbers)])
        for subject, numbers in expected_tasks.numbers.items()
    }
