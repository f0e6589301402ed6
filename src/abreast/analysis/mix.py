"""Does a router beat tossing a coin between its two models, for the same money?"""

import dataclasses
import functools

import numpy as np
from msgspec.structs import replace

from abreast.analysis.routing import has_classifier
from abreast.analysis.statistics import Floats, Mask, estimate, mean, tidy
from abreast.analysis.summary import Estimate, Mix, Point
from abreast.analysis.table import Requests
from abreast.analysis.view import ArmView


def with_mix(arm: ArmView, rung: list[ArmView]) -> ArmView:
    """Set a routed arm beside the baseline and another arm, if each has one model of its own."""
    baseline, used = rung[0], arm.point.served_models
    taken = baseline.point.served_models.keys()
    others = [a for a in rung[1:] if not _is_routed(a) and a.point.served_models.keys() - taken]
    if not (arm.comparison and _is_routed(arm) and others) or _is_routed(baseline):
        return arm
    # Among several, the one whose model the router used most.
    other = max(others, key=lambda a: sum(used.get(name, 0) for name in a.point.served_models))
    comparison = replace(arm.comparison, mix=_mix(arm, baseline, other))
    return dataclasses.replace(arm, comparison=comparison)


def _is_routed(arm: ArmView) -> bool:
    """Tell whether an arm chose between models, or paid a classifier to."""
    return has_classifier(arm.point) or len(arm.point.served_models) > 1


def _mix(router: ArmView, first: ArmView, second: ArmView) -> Mix | None:
    ours, strong, cheap = _in_common(*(arm.requests.graded() for arm in (router, first, second)))
    if not ours:
        return None
    names = first.name, second.name
    if cheap.cost_usd.sum() > strong.cost_usd.sum():
        strong, cheap, names = cheap, strong, names[::-1]
    paid = ours.cost_usd + _classifier_usd_per_rollout(router.point)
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


def _in_common(*sides: Requests) -> list[Requests]:
    """Return the rollouts that completed on every arm, row by row."""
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


def _strong_did_better(strong: Requests, cheap: Requests) -> Mask:
    """Tell for each rollout whether the strong model won its task. A repeat's luck is unseen."""
    _, task_of = np.unique(strong.session, return_inverse=True)
    return np.bincount(task_of, strong.reward - cheap.reward)[task_of] > 0
