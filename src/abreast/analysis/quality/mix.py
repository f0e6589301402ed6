"""Does a router beat tossing a coin between its two models, for the same money?"""

import functools
from collections.abc import Sequence

import numpy as np

from abreast.analysis.quality.interval import estimate
from abreast.analysis.quality.rewards import graded
from abreast.analysis.routing import has_classifier
from abreast.analysis.statistics import Floats, mean, tidy
from abreast.analysis.summary import Estimate, Mix, Point
from abreast.analysis.table import PointData, Requests

Side = tuple[PointData, Point]


def is_routed(point: Point) -> bool:
    """Tell whether an arm chose between models, or paid a classifier to."""
    return has_classifier(point) or len(point.served_models) > 1


def mix_for(router: Side, rung: Sequence[Side]) -> Mix | None:
    """Set a routed arm beside the baseline and another arm, if each has one model of its own."""
    baseline = rung[0]
    others = [
        side
        for side in rung[1:]
        if not is_routed(side[1])
        and side[1].served_models.keys() - baseline[1].served_models.keys()
    ]
    if not is_routed(router[1]) or is_routed(baseline[1]) or not others:
        return None
    # Among several, the one whose model the router used most.
    used = router[1].served_models
    other = max(others, key=lambda side: sum(used.get(name, 0) for name in side[1].served_models))
    ours, strong, cheap = _in_common(router[0], baseline[0], other[0])
    if not len(ours):
        return None
    names = baseline[1].arm, other[1].arm
    if cheap.cost_usd.sum() > strong.cost_usd.sum():
        strong, cheap, names = cheap, strong, names[::-1]
    paid = ours.cost_usd + _classifier_usd_per_rollout(router[1])
    share = _strong_share(paid, strong.cost_usd, cheap.cost_usd)
    perfect = _strong_did_better(strong, cheap)
    perfect_reward = np.where(perfect, strong.reward, cheap.reward)
    return Mix(
        strong=names[0],
        cheap=names[1],
        rollouts=len(ours),
        reward=tidy(ours.reward.mean()),
        strong_reward=tidy(strong.reward.mean()),
        cheap_reward=tidy(cheap.reward.mean()),
        usd_per_rollout=mean(paid),
        strong_usd_per_rollout=mean(strong.cost_usd),
        cheap_usd_per_rollout=mean(cheap.cost_usd),
        strong_share=None if share is None else tidy(share),
        mix_reward=None if share is None else mean(_blend(strong.reward, cheap.reward, share)),
        mix_usd_per_rollout=(
            None if share is None else mean(_blend(strong.cost_usd, cheap.cost_usd, share))
        ),
        over_mix=Estimate() if share is None else _over_mix(ours, paid, strong, cheap, share),
        perfect_reward=tidy(perfect_reward.mean()),
        perfect_usd_per_rollout=mean(np.where(perfect, strong.cost_usd, cheap.cost_usd)),
        below_perfect=estimate(perfect_reward - ours.reward, ours.session),
    )


def _in_common(*arms: PointData) -> list[Requests]:
    """Return the rollouts that completed on every arm, row by row."""
    sides = [graded(arm.measured) for arm in arms]
    common = functools.reduce(np.intersect1d, (side.identities() for side in sides))
    return [
        side.take(np.intersect1d(side.identities(), common, return_indices=True)[1])
        for side in sides
    ]


def _classifier_usd_per_rollout(point: Point) -> float:
    """Spread the classifier's bill evenly: a router says only what it came to in all."""
    usd = point.routing.classifier_cost_usd if point.routing else 0  # the point is marked then
    completed = point.coverage.completed if point.coverage else 0
    return float(usd) / completed if usd is not None and completed else np.nan


def _strong_share(paid: Floats, strong: Floats, cheap: Floats) -> float | None:
    """Return the share of strong answers that costs what the router did, as far as one can."""
    extra, span = float((paid - cheap).sum()), float((strong - cheap).sum())
    return min(1.0, max(0.0, extra / span)) if span > 0 and not np.isnan(extra) else None


def _blend(strong: Floats, cheap: Floats, share: float) -> Floats:
    return share * strong + (1 - share) * cheap


def _over_mix(
    ours: Requests, paid: Floats, strong: Requests, cheap: Requests, share: float
) -> Estimate:
    gains = ours.reward - _blend(strong.reward, cheap.reward, share)
    if 0 < share < 1:
        # The share comes from the same sample, so each rollout is charged for moving it. These
        # charges add up to nothing, and change only the interval.
        lead, premium = strong.reward - cheap.reward, strong.cost_usd - cheap.cost_usd
        reward_per_usd = lead.sum() / premium.sum()
        gains = gains - reward_per_usd * (paid - _blend(strong.cost_usd, cheap.cost_usd, share))
    return estimate(gains, ours.session)


def _strong_did_better(strong: Requests, cheap: Requests) -> np.typing.NDArray[np.bool_]:
    """Tell for each rollout whether the strong model won its task. A repeat's luck is unseen."""
    _, task_of = np.unique(strong.session, return_inverse=True)
    return np.bincount(task_of, strong.reward - cheap.reward)[task_of] > 0
