"""The tasks on which arms differ: a list that the page can filter, and a table elsewhere."""

from abreast.analysis.summary import DifferingTask, Summary, TaskOutcome
from abreast.levels import level_of
from abreast.report import document as doc
from abreast.report.document import Document

_MOST_ROWS, _LONGEST_NAME = 20, 40
_MARKS: dict[str, doc.Outcome] = {"won": "pass", "lost": "fail"}
_WITHOUT_REWARD = {"cut": "was cut", "ungraded": "is ungraded", "missing": "is missing"}


def differing_section(summary: Summary) -> Document:
    """List the tasks, by subject. Only the page quotes replies."""
    if not (differing := summary.differing) or not differing.tasks:
        return []
    tasks, baseline = differing.tasks, summary.points[0].arm
    rungs = {(point.model, point.concurrency) for point in summary.points}

    def run_of(task: DifferingTask) -> str:
        return f"{task.model}, {level_of(task).words}" * (len(rungs) > 1)

    def legend(shown: int) -> doc.Paragraph:
        words = f"{shown:,} of the {differing.count:,} tasks. " * (shown < differing.count)
        words += f"Each arm's reward, set against {baseline}'s, and the model that answered. "
        words += "For all of them as a spreadsheet: abreast report RUN --format tasks-csv."
        if not any(arm.reply is not None for task in tasks for arm in task.arms):
            words += " `keep_replies` and `keep_questions` (--keep-replies) keep their text."
        return doc.Paragraph(words, "quiet")

    table = doc.Table(["task", *(arm.arm for arm in tasks[0].arms)], group_column="subject")
    for task in tasks[:_MOST_ROWS]:
        group = ", ".join(filter(None, [task.subject, run_of(task)]))
        table.add(group, _short_name(task), *map(_cell, task.arms))
    entries = doc.Filtered([_entry(task, run_of(task)) for task in tasks], "tasks")
    return [
        doc.Heading("Tasks on which the arms differ"),
        doc.OnPage([legend(len(tasks)), entries], [table, legend(min(len(tasks), _MOST_ROWS))]),
    ]


def _short_name(task: DifferingTask) -> str:
    name = task.place or task.question or task.task
    return name if len(name) <= _LONGEST_NAME else f"...{name[3 - _LONGEST_NAME :]}"


def _cell(arm: TaskOutcome) -> str:
    words = arm.outcome if arm.reward is None else f"{round(arm.reward, 3):g}"
    words += f", chose {arm.answer}" * bool(arm.answer)
    words += f" ({', '.join(arm.models)})" * bool(arm.models)
    return doc.Mark(_MARKS[arm.outcome], words) if arm.outcome in _MARKS else words


def _entry(task: DifferingTask, run: str) -> doc.Entry:
    told = (arm for arm in task.arms if arm.outcome not in ("graded", "tied"))
    tags = {
        "Outcome": [f"{a.arm} {_WITHOUT_REWARD.get(a.outcome, a.outcome)}" for a in told],
        "Subject": [task.subject],
        "Answered by": [f"{arm.arm}: {model}" for arm in task.arms[1:] for model in arm.models],
        "Model and load": [run],
    }
    where = " · ".join(filter(None, [task.subject, task.place or task.task, run]))
    blocks: Document = [doc.Paragraph(where, "quiet")]
    blocks += [doc.Code(task.question)] if task.question else []
    blocks.append(doc.Items([(arm.arm, _cell(arm)) for arm in task.arms]))
    if any(arm.reply is not None for arm in task.arms):
        replies: Document = [
            doc.Code(arm.reply or "(empty)", arm.arm) for arm in task.arms if arm.reply is not None
        ]
        blocks.append(doc.Details("Replies", replies))
    return doc.Entry(tags, blocks)
