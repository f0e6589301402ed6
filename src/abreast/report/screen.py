"""A run on one screen. What does not fit is counted, and `abreast report` has it all."""

import shlex
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from abreast.analysis.diff import Diff
from abreast.analysis.summary import Finding, Point, Summary
from abreast.analysis.table import key_of
from abreast.errors import first_few
from abreast.levels import level_of
from abreast.report import document as doc
from abreast.report.answer import Answer, headlines, route_answers
from abreast.report.document import Document
from abreast.report.sections.capacity import capacity_opening
from abreast.report.sections.glance import glance
from abreast.report.sections.grouping import models_of, rungs_of
from abreast.report.sections.league import league_opening, setup_items, unranked_items
from abreast.report.sections.opening import opening
from abreast.report.sections.remarks import failed_gates, gate_words, remarks
from abreast.report.terminal import lines_of

MOST_LINES = 47  # standard error adds up to three, on where the run is and how to go on
_LONGEST_ERROR = 120

Item = tuple[str, str]


def screen(summary: Summary, folder: Path, width: int, repeat: Diff | None = None) -> Document:
    """Lay out as much of a run as fits, and of how a `repeat` of it went."""
    parts = _Parts(summary, folder, repeat)

    def fits(shown: dict[str, int]) -> bool:
        return len(lines_of(parts.document(shown), width)) <= MOST_LINES

    if fits(parts.sizes):
        return parts.document(parts.sizes)
    shown = dict.fromkeys(parts.sizes, 0) | {
        "gates": 1,
        "answers": 1,
        "standings": 1,
        "capacities": 1,
    }
    for part, wanted in parts.by_importance():
        while shown[part] < min(wanted, parts.sizes[part]):
            if not fits(more := shown | {part: shown[part] + 1}):
                break
            shown = more
    return parts.document(shown)


class _Parts:
    """The lists that a screen is made of, each with what matters most first."""

    def __init__(self, summary: Summary, folder: Path, repeat: Diff | None) -> None:
        self._summary, self._folder, self._repeat = summary, folder, repeat
        league = summary.league
        has_table = league or summary.capacity  # which takes the place of the answers and the rungs
        self._in_order = [] if has_table else route_answers(summary)
        self._answers = _each_arm_first(self._in_order)
        self._rungs = [] if has_table else _rungs(summary, [each.model for each in self._answers])
        self._findings = _alike_findings(summary, [f for a in self._answers for f in a.harms])
        steps = {alike[0].next_step: alike[0].code for alike in self._findings}
        self._items: dict[str, list[Item]] = {
            "gates": [*_gates(summary)],
            "unranked": [*unranked_items(league)] if league else [],
            "setups": [*setup_items(league)] if league else [],
            "findings": [_finding(summary, alike) for alike in self._findings],
            "errors": [*_errors(summary)],
            "steps": [(code, step) for step, code in steps.items()],
            "notes": [("", words) for words in (summary.notes if has_table else remarks(summary))],
            "changes": [*_changes(repeat)] if repeat else [],
        }
        self.sizes = {part: len(items) for part, items in self._items.items()}
        self.sizes |= {"answers": len(self._answers), "rungs": len(self._rungs), "description": 1}
        self.sizes["standings"] = len(league.standings) if league else 0
        self.sizes |= dict.fromkeys(("capacities", "limits"), len(summary.capacity))

    def by_importance(self) -> list[tuple[str, int]]:
        """Return the order in which the parts get room, and up to how many entries each time."""
        arms, every = len({answer.arm for answer in self._answers}), MOST_LINES
        summary, why_invalid = self._summary, [("errors", 1), ("findings", 1)]
        # The first note says why a run stopped early, or that it fell short of its precision.
        may_fall_short = summary.verdict == "invalid" or (
            summary.receipt and summary.receipt.precision_ms
        )
        return [
            ("gates", 3),
            ("notes", 1 if may_fall_short else 0),
            *(why_invalid if summary.verdict == "invalid" else []),
            ("standings", every),
            ("capacities", every),
            ("limits", every),
            ("unranked", every),
            ("findings", 1 if summary.league else 0),
            ("setups", every),
            ("answers", arms),
            ("rungs", 1),
            ("gates", every),
            ("description", 1),
            ("findings", 3),
            ("changes", 2),
            ("errors", 1),
            ("answers", every),
            ("findings", 6),
            ("rungs", 2),
            *(
                (part, every)
                for part in ("findings", "errors", "changes", "rungs", "steps", "notes")
            ),
        ]

    def document(self, shown: dict[str, int]) -> Document:
        """Lay out so many entries of each part."""
        summary, items = self._summary, {k: v[: shown[k]] for k, v in self._items.items()}
        answers = [a for a in self._in_order if a in self._answers[: shown["answers"]]]
        points = {key_of(point) for rung in self._rungs[: shown["rungs"]] for point in rung}
        description = summary.description if shown["description"] else None
        if summary.league:
            document = league_opening(summary, summary.league, shown["standings"])
            document += [doc.Paragraph(description, "quiet")] if description else []
        elif summary.capacity:
            document = capacity_opening(summary, shown["capacities"], shown["limits"])
        else:
            document = opening(summary, answers, description)
        document += _section("Failed gates", items["gates"])
        document += _section("Not ranked", items["unranked"])
        document += _section("Versions, and what is switched on", items["setups"])
        document += glance(summary, [p for p in summary.points if key_of(p) in points])
        document += _section("Findings", items["findings"] + items["errors"])
        document += _section("Next steps", items["steps"]) + _section("Notes", items["notes"])
        if self._repeat:
            document += _section(
                "Reproduction", [("", _agreement(self._repeat)), *items["changes"]]
            )
        rest = f"Everything: abreast report {shlex.quote(str(self._folder))}"
        return [*document, doc.Paragraph(self._left_out(shown) + rest)]

    def _left_out(self, shown: dict[str, int]) -> str:
        left = {part: size - shown[part] for part, size in self.sizes.items()}
        codes = dict.fromkeys(alike[0].code for alike in self._findings[shown["findings"] :])
        counts = [
            (left["gates"], "failed gate", ""),
            (left["standings"], "gateway", ""),
            (left["capacities"], "route", ""),
            (left["limits"], "reason", " for a limit"),
            (left["unranked"], "reason", " for no rank"),
            (left["setups"], "version", ""),
            (left["answers"], "answer", ""),
            (sum(map(len, self._rungs[shown["rungs"] :])), "row", ""),
            (left["findings"], "finding", f" ({first_few([*codes])})"),
            (left["errors"], "error", ""),
            (left["steps"], "next step", ""),
            (left["notes"] + left["description"] * bool(self._summary.description), "note", ""),
            (left["changes"], "changed figure", ""),
        ]
        words = [f"{n:,} {noun}{'s' * (n > 1)}{which}" for n, noun, which in counts if n > 0]
        return f"Not shown: {', '.join(words)}. " if words else ""


def _section(title: str, items: list[Item]) -> Document:
    return [doc.Heading(title), doc.Items(items)] if items else []


def _each_arm_first(answers: list[Answer]) -> list[Answer]:
    """Put each arm's most harmed model before any arm's second."""
    ranked = sorted(answers, key=lambda answer: answer.worst, reverse=True)
    worst = {answer.arm: answer for answer in reversed(ranked)}
    return sorted(ranked, key=lambda answer: answer is not worst[answer.arm])


def _rungs(summary: Summary, models: list[str]) -> list[list[Point]]:
    """Return the points by rung: those that the answers speak of, and then the heaviest.

    Among equals, the order of `models` decides.
    """
    rungs: dict[tuple[str, int], list[Point]] = {}
    for point in summary.points:
        rungs.setdefault((point.model, point.concurrency), []).append(point)
    spoken = {(c.model, c.concurrency) for c in headlines(summary)}
    spoken = spoken or {(model, rungs_of(summary)[0].concurrency) for model in models_of(summary)}
    order = sorted(rungs, key=lambda key: (key not in spoken, -key[1], models.index(key[0])))
    return [rungs[key] for key in order]


def _gates(summary: Summary) -> Iterator[Item]:
    """Yield each failed gate once, with the first place where it failed."""
    failed = failed_gates(summary)
    for name in dict.fromkeys(gate.name for gate in failed):
        first, *others = (gate for gate in failed if gate.name == name)
        words = gate_words(first)
        if others:
            arms = first_few([*dict.fromkeys(gate.arm or "" for gate in others)], 5)
            words += f". It also fails at {len(others):,} more ({arms})"
        yield name, f"{words}."


def _alike_findings(summary: Summary, told: list[Finding]) -> list[list[Finding]]:
    """Group the findings by code and arm. What the answers have told comes last."""
    groups: dict[tuple[str, str], list[Finding]] = {}
    for finding in [*told, *(finding for finding in summary.findings if finding not in told)]:
        groups.setdefault((finding.code, finding.arm), []).append(finding)
    # One code on many arms must not crowd the other codes out.
    firsts = {alike[0].code: alike for alike in reversed(groups.values())}
    return sorted(
        groups.values(), key=lambda alike: (alike[0] in told, alike is not firsts[alike[0].code])
    )


def _finding(summary: Summary, alike: list[Finding]) -> Item:
    first = alike[0]
    words = f"{first.arm} {first.gist}" if first.gist else first.message.rstrip(".")
    places = [first.model] * (len(models_of(summary)) > 1)
    places += [level_of(first).tag] * bool(first.concurrency and len(rungs_of(summary)) > 1)
    places += [f"+{len(alike) - 1:,} more"] * (len(alike) > 1)
    return first.code, words.replace("`", "") + f" ({', '.join(places)})" * bool(places)


def _errors(summary: Summary) -> Iterator[Item]:
    """Yield each kind of failure once, the commonest first, with an example."""
    kinds: dict[str, list[Point]] = {}
    for point in summary.points:
        for kind in point.errors:
            kinds.setdefault(kind, []).append(point)
    times = {kind: sum(point.errors[kind] for point in points) for kind, points in kinds.items()}
    for kind in sorted(kinds, key=lambda kind: -times[kind]):
        arms = first_few([*dict.fromkeys(point.arm for point in kinds[kind])])
        example = kinds[kind][0].error_examples[kind]
        cut = "..." * (len(example) > _LONGEST_ERROR)
        yield f"{times[kind]:,} × {kind} on {arms}", example[:_LONGEST_ERROR] + cut


def _agreement(repeat: Diff) -> str:
    tally = Counter(figure.agreement for figure in repeat.figures)
    other = "" if repeat.same_recipe else " The recipes are not the same."
    return (
        f"Between the two runs, {tally['agree']:,} figures agree, {tally['differ']:,} differ and "
        f"{tally['cannot tell']:,} cannot tell.{other} `abreast diff` lists them."
    )


def _changes(repeat: Diff) -> Iterator[Item]:
    for figure in repeat.figures:
        if figure.agreement == "differ":
            where = f"{figure.model}, {figure.arm}, {level_of(figure).words}"
            both = ("unknown" if n is None else f"{n:,.4g}" for n in (figure.first, figure.second))
            yield figure.metric, f"{', then '.join(both)} ({where})"
