"""The sections of a report that graded tasks add."""

from abreast.analysis.summary import Summary, points_beside
from abreast.report.document import Document, Heading, Paragraph, Table
from abreast.report.numbers import count, dollars, number, percent, score, score_with_interval
from abreast.report.quality_answer import marked_cost, per_correct


def coverage_section(summary: Summary) -> Document:
    """Account for every rollout, before any figure that rests on them."""
    table = Table(["arm", "conc", "expected", "completed", "failed", "missing", "unpaired"])
    for point in summary.points:
        if c := point.coverage:
            counts = map(count, (c.expected, c.completed, c.failed, c.missing, c.unpaired))
            table.add(point.model, point.arm, str(point.concurrency), *counts)
    return [Heading("Coverage"), table] if table.groups else []


def reward_section(summary: Summary) -> Document:
    """Show each arm's reward and cost, and the paired differences."""
    if summary.workload != "tasks":
        return []
    columns = ["arm", "conc", "reward", "no answer", "answer tok", "classifier tok", "mean ms"]
    arms = Table([*columns, "per correct"])
    for p in summary.points:
        arms.add(
            p.model,
            p.arm,
            str(p.concurrency),
            score(p.mean_reward),
            count(p.unanswered),
            count(p.answer_tokens),
            count(p.routing.classifier_tokens if p.routing else None),
            number(p.e2e_ms.mean),
            per_correct(p),
        )
    legend = (
        "Means over completed rollouts. Per correct: all that the arm cost, its classifier "
        "included, over its correct answers. A dash is unknown or undefined."
    )
    return [Heading("Reward and cost"), arms, Paragraph(legend, "quiet"), *_differences(summary)]


def _differences(summary: Summary) -> Document:
    table = Table(["arm", "conc", "pairs", "tasks", "win/tie/loss", "reward", "with the missing"])
    for c in summary.comparisons:
        if r := c.reward:
            extremes = dict.fromkeys(score(x, signed=True) for x in (r.worst_case, r.best_case))
            table.add(
                c.model,
                c.arm,
                str(c.concurrency),
                count(r.pairs),
                count(r.tasks),
                f"{r.wins}/{r.ties}/{r.losses}",
                score_with_interval(r),
                " to ".join(extremes),
            )
    if not table.groups:
        return []
    legend = (
        "Mean of paired differences [95% interval], with a task's repeats as one draw. With the "
        "missing: if every failed or missing rollout had gone the worst way, and the best."
    )
    heading = Heading(f"Reward against {summary.comparisons[0].baseline}")
    return [heading, table, Paragraph(legend, "quiet")]


def mix_section(summary: Summary) -> Document:
    """Set each router beside its two models, a random mix of them, and perfect routing."""
    document: Document = []
    for c in summary.comparisons:
        if (mix := c.mix) is None:
            continue
        points = points_beside(c, summary.points)
        table = Table(["policy", "reward", "cost per rollout", "difference"])
        random = "random mix"
        if mix.strong_share is not None:
            random = f"random, {percent(mix.strong_share)} {mix.strong}"
        for policy, reward, usd, difference in (
            (mix.strong, mix.strong_reward, mix.strong_usd_per_rollout, ""),
            (mix.cheap, mix.cheap_reward, mix.cheap_usd_per_rollout, ""),
            (random, mix.mix_reward, mix.mix_usd_per_rollout, ""),
            (
                c.arm,
                mix.reward,
                mix.usd_per_rollout,
                f"{score_with_interval(mix.over_mix)} over random",
            ),
            (
                "perfect routing",
                mix.perfect_reward,
                mix.perfect_usd_per_rollout,
                f"{score_with_interval(mix.below_perfect)} over {c.arm}",
            ),
        ):
            cost = marked_cost(usd, points[policy]) if policy in points else dollars(usd)
            table.add("", policy, score(reward), cost, difference)
        legend = (
            f"Over the {mix.rollouts:,} rollouts that completed on all three arms. Perfect routing "
            "sends each task to the model that did better on it, lucky guesses included."
        )
        title = f"Does routing pay? {c.model}, {c.arm}, concurrency {c.concurrency}"
        document += [Heading(title), table, Paragraph(legend, "quiet")]
    return document


def subject_section(summary: Summary) -> Document:
    """Show the reward on each subject."""
    columns = ["subject", "arm", "conc", "pairs", "baseline", "reward", "difference"]
    table = Table(columns, labels=2)
    rows = [(each, c) for c in summary.comparisons for each in c.by_subject]
    for each, c in sorted(rows, key=lambda row: row[0].subject):
        r = each.reward
        cells = count(r.pairs), score(r.baseline_mean), score(r.arm_mean), score_with_interval(r)
        table.add(c.model, each.subject, c.arm, str(c.concurrency), *cells)
    if not summary.comparisons:
        table = Table(["subject", "conc", "reward"])
        for p in summary.points:
            for subject, reward in p.reward_by_subject.items():
                table.add(p.model, subject, str(p.concurrency), score(reward))
    several = any(len(point.reward_by_subject) > 1 for point in summary.points)
    return [Heading("Reward by subject"), table] if several else []
