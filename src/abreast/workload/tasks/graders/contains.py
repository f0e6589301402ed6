"""`contains`: the answer anywhere in the reply."""

import unicodedata

from abreast.workload.tasks.graders.seam import Attempt, Grader
from abreast.workload.tasks.model import Grade, Task

# Models write the curly kinds where people type the straight ones.
_TYPED = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2011\u2212", "''\"\"---")


def grade(task: Task, attempt: Attempt) -> Grade:
    """Reward a reply that holds an answer, in any case and with any spacing between its words."""
    reply, keys = _folded(attempt.whole), map(_folded, (task.answer, *task.other_answers))
    return attempt.earns(any(key and key in reply for key in keys))


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text.casefold()).translate(_TYPED).split())


GRADER = Grader(at_once=grade)
