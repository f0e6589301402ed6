"""Findings about what the replies say: their length, their ending and their author."""

from collections.abc import Iterator

import numpy as np

from abreast.analysis.chance import beyond_chance
from abreast.analysis.endings import HIDDEN_FAILURE, TELLING_FAILURES, stops_short
from abreast.analysis.routing import has_classifier
from abreast.analysis.statistics import median
from abreast.analysis.summary import Finding
from abreast.analysis.table import Pairs, lengths_differ
from abreast.analysis.view import ArmView, RungView
from abreast.errors import first_few
from abreast.recipe.routes import Route, who_answered

NOTABLE_SHARE = 0.1
UNLIKE_LENGTH_FACTOR = 1.5


def find_reply_faults(rung: RungView) -> Iterator[Finding]:
    """Yield what is wrong with each arm's replies."""
    for arm in rung.arms:
        yield from () if _may_choose(arm, rung) else _substitution(arm, rung.routes)
        yield from _hidden_failures(arm, rung)
        yield from _unknown_endings(arm)
        yield from _wrong_lengths(arm, same_model_pairs(arm, rung))


def same_model_pairs(arm: ArmView, rung: RungView) -> Pairs | None:
    """Return an arm's pairs, unless it may choose who answers, and so differ in its counts too."""
    return None if _may_choose(arm, rung) else arm.pairs


def _may_choose(arm: ArmView, rung: RungView) -> bool:
    return rung.graded or has_classifier(arm.point)


def find_unpriced_models(rung: RungView) -> Iterator[Finding]:
    """Tell where a run has prices, but none for a model that an arm chose by itself."""
    if not any(arm.data.price or arm.point.cost_usd is not None for arm in rung.arms):
        return
    for arm in rung.arms:
        route, called = arm.data.route, (each.model for each in arm.point.by_model if each.calls)
        names = [
            f"`{name}`"
            for name in sorted({*arm.data.served_models, *filter(None, called)})
            if not (route.asked_for(name) or rung.prices.price(*route.key, name))
            and (_may_choose(arm, rung) or who_answered(route, name, rung.routes))  # else a swap
        ]
        if listed := first_few(names, 4):
            yield arm.finding(
                "model_unpriced",
                f"has an unknown cost, for want of a price of {listed}",
                f"`{arm.name}` was asked for `{route.requested_model}` and used {listed}. No price "
                "is given under that name, so its cost is unknown.",
                "Price each model under the name that replies give: in `[prices]`, or with "
                "`--price NAME=IN,OUT` on tasks.",
            )


def find_missing_answers(rung: RungView) -> Iterator[Finding]:
    """Tell where many replies hold nothing that the grader could read as an answer."""
    for arm in rung.arms:
        unanswered, coverage = arm.point.unanswered, arm.point.coverage
        if coverage and unanswered and unanswered > NOTABLE_SHARE * coverage.completed:
            short = arm.data.cut_short
            cut = f" ({short:,} stopped at the output limit)" if short else ""
            yield arm.finding(
                "answers_not_found",
                f"gives no readable answer in {unanswered:,} of {coverage.completed:,} replies",
                f"On `{arm.name}`, {unanswered:,} of {coverage.completed:,} replies hold no answer "
                f"that the grader accepts{cut}. Each scores 0, so the reward measures format too.",
                "Set `keep_replies` and read some; then change `prompt` or `max_output_tokens`.",
                requests=unanswered,
            )


def find_open_grades(rung: RungView) -> Iterator[Finding]:
    """Tell where replies have no reward, because they were cut or their grader failed."""
    apart = "They are in no mean, and intervals and gates allow for any grade that they could have."
    for arm in rung.arms:
        coverage, sent = arm.point.coverage, arm.point.requests
        if coverage and coverage.cut:
            yield arm.finding(
                "replies_cut",
                f"is cut at the output limit, unanswered, in {coverage.cut:,} of {sent:,} replies",
                f"On `{arm.name}`, {coverage.cut:,} of {sent:,} replies reached the output limit "
                f"before they had answered. {apart}",
                "Raise `max_output_tokens`. If that limit is the one that you will really use, "
                'set `cut_replies = "wrong"`.',
                requests=coverage.cut,
            )
        if coverage and coverage.ungraded:
            why = "".join(f" (as in: {words})" for words, _ in arm.data.ungraded.most_common(1))
            yield arm.finding(
                "grades_unknown",
                f"has {coverage.ungraded:,} of {sent:,} replies that could not be graded",
                f"On `{arm.name}`, the grader failed on {coverage.ungraded:,} of {sent:,} "
                f"replies{why}. {apart}",
                "Mend the judge or the command: `ungraded`, in the records, says what went wrong.",
                requests=coverage.ungraded,
            )


def _substitution(arm: ArmView, routes: list[Route]) -> Iterator[Finding]:
    route, served = arm.data.route, arm.data.served_models
    others = [
        (name, count)
        for name, count in served.most_common()
        if not route.asked_for(name) and who_answered(route, name, routes) != route.model.name
    ]
    if requests := sum(count for _, count in others):
        listed = first_few([f"`{name}` ({count:,})" for name, count in others], 4)
        yield arm.finding(
            "model_substituted",
            f"answers {requests:,} of {served.total():,} requests with another model",
            f"`{arm.name}` was asked for `{route.requested_model}`, but {requests:,} of "
            f"{served.total():,} replies came from {listed}. Each is priced as the model "
            "that answered, or not at all.",
            "If that is another name for the same model, add it to the model's `aliases`; "
            "otherwise check the route's fallbacks.",
            requests=requests,
        )
    elif requests := arm.data.notes["refused_substitute"]:
        yield arm.finding(
            "model_substituted",
            f"fails {requests:,} requests because another model answered",
            f"`{arm.name}` failed {requests:,} requests because another model answered them. They "
            "may be billed all the same.",
            "Check the route's fallbacks.",
            requests=requests,
        )


def _hidden_failures(arm: ArmView, rung: RungView) -> Iterator[Finding]:
    witness = max(rung.arms, key=lambda other: other.requests.ended_badly.sum())
    shown, good = int(witness.requests.ended_badly.sum()), arm.requests.succeeded()
    next_step = "Read the upstream's log. LiteLLM, for one, rewrites such finish reasons to `stop`."
    if count := arm.data.errors[HIDDEN_FAILURE]:
        yield arm.finding(
            "failures_hidden",
            f"passes {count:,} failed replies off as finished",
            f"On `{arm.name}`, {count:,} replies claim a good ending, but stop early just as those "
            "do that another arm says were refused or aborted. They count as failures.",
            next_step,
            requests=count,
        )
    elif (
        shown >= TELLING_FAILURES
        and not arm.point.failed
        and arm.point.served_models.keys() == witness.point.served_models.keys()
        and (stops_short(good) | np.isnan(good.planned_output_tokens)).sum() >= shown
    ):
        yield arm.finding(
            "unlike_endings",
            f"reports no bad ending, where `{witness.name}` reports {shown:,}",
            f"`{witness.name}` says that {shown:,} replies were refused or aborted, and "
            f"`{arm.name}` says so of none. Its replies do not show whether it had none or "
            "does not report them.",
            next_step,
        )


def _unknown_endings(arm: ArmView) -> Iterator[Finding]:
    if count := arm.data.unknown_endings.total():
        listed = ", ".join(f"`{reason}`" for reason, _ in arm.data.unknown_endings.most_common(4))
        yield arm.finding(
            "unknown_ending",
            f"ends {count:,} replies for a reason that abreast does not know",
            f"On `{arm.name}`, {count:,} replies ended with {listed}. They count as successes.",
            "Look the reason up: if it is a failure, the arm's error rate is too low.",
            requests=count,
        )


def _wrong_lengths(arm: ArmView, pairs: Pairs | None) -> Iterator[Finding]:
    """Replies should be as long as planned, and where no length is, at least alike on the arms."""
    good = arm.requests.succeeded()
    good = good.take(~np.isnan(good.output_tokens + good.planned_output_tokens))
    wrong = int(lengths_differ(good.output_tokens, good.planned_output_tokens).sum())
    if wrong > NOTABLE_SHARE * len(good):
        actual, planned = good.output_tokens.sum(), good.planned_output_tokens.sum()
        or_else = ", or try the other `output_limit_field`" * (arm.data.route.arm.api == "chat")
        if actual > planned:
            next_step = f"Check that the route passes the output limit on{or_else}."
        elif pairs and (median(pairs.deltas("output_tokens")) or 0) < 0:
            next_step = "The baseline writes more: check whether the route lowers the output limit."
        else:
            next_step = (
                "Set `extra_body = { ignore_eos = true }` (for `compare`, --ignore-eos) if the "
                "server knows it, and check that the route passes it on."
            )
        yield arm.finding(
            "output_length_ignored",
            f"writes {actual:,.0f} tokens where the trace asks for {planned:,.0f}",
            f"On `{arm.name}`, {wrong:,} of {len(good):,} replies were not as long as the trace "
            f"asks: {actual:,.0f} tokens against {planned:,.0f} planned. Its throughput and cost "
            "describe other work, and end-to-end overhead uses only equally long pairs.",
            next_step,
            planned_tokens=planned,
            output_tokens=actual,
        )
    elif pairs and (factor := _unlike_length_factor(pairs, arm.data.run_points)):
        yield arm.finding(
            "output_length_ignored",
            f"writes replies {factor:.2g} times as long as the baseline's",
            f"On `{arm.name}`, a typical reply is {factor:.2g} times as long as the "
            "baseline's. The arms did not do the same work, so their throughput and cost "
            "cannot be compared.",
            "Check that both routes give the model the same output cap.",
        )


def _unlike_length_factor(pairs: Pairs, tries: int) -> float | None:
    """A model that samples writes replies of any length, so a few pairs may differ by chance."""
    factors = np.maximum(pairs.arm.output_tokens, 1) / np.maximum(pairs.baseline.output_tokens, 1)
    factor = median(factors[np.isnan(pairs.arm.planned_output_tokens)])
    if factor is None or 1 / UNLIKE_LENGTH_FACTOR < factor < UNLIKE_LENGTH_FACTOR:
        return None
    that_way = np.sign(factor - 1) * np.log(factors)
    plain = np.log(UNLIKE_LENGTH_FACTOR)
    return factor if beyond_chance(that_way, pairs.arm.round, plain, 2 * tries) else None
