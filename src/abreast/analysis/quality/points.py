"""The figures that a point has only with graded tasks."""

import numpy as np
from msgspec.structs import replace

from abreast.analysis.quality.rewards import ExpectedTasks, coverage_of, graded, subject_means
from abreast.analysis.routing import total_usd
from abreast.analysis.statistics import mean, ratio
from abreast.analysis.summary import Point
from abreast.analysis.table import PointData
from abreast.records import NO_ANSWER


def with_quality(
    point: Point,
    data: PointData,
    rung: list[PointData],
    expected_tasks: ExpectedTasks,
    *,
    has_router: bool,
) -> Point:
    """Return a point with its coverage, its reward and the cost of a correct answer."""
    rewards = graded(data.measured).reward
    tokens = None
    if point.input_tokens is not None and point.output_tokens is not None:
        tokens = point.input_tokens + point.output_tokens
    return replace(
        point,
        sessions=float(len(np.unique(data.measured.session))),
        coverage=coverage_of(data, rung, expected_tasks),
        mean_reward=mean(rewards),
        reward_by_subject=subject_means(data.measured, expected_tasks),
        unanswered=data.notes[NO_ANSWER],
        answer_tokens=tokens,
        usd_per_correct=ratio(total_usd(point), float(rewards.sum())),
        usd_per_correct_is_lower_bound=point.routing is None
        and (has_router or len(point.served_models) > 1),
    )
