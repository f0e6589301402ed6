"""The built-in tasks: arithmetic of our own, the same on every machine."""

import itertools
import math
from collections.abc import Iterator

from abreast.errors import InputError, suggest
from abreast.workload.dice import Dice
from abreast.workload.tasks.model import LETTERS, Question

_OPERATORS = {"addition": "+", "subtraction": "-", "mixed_arithmetic": "*+-"}
_EASY, _HARD = 12, 8  # of each subject


def builtin_questions(name: str) -> list[Question]:
    """Return the questions of `builtin:NAME`."""
    if name != "routing":
        problem = f"there are no built-in tasks `{name}`"
        raise InputError(problem, place="workload.tasks", fix=suggest(name, ["routing"]))
    return [
        question
        for subject in _OPERATORS
        for count, is_hard in ((_EASY, False), (_HARD, True))
        for question in itertools.islice(_questions(subject, is_hard=is_hard), count)
    ]


def _questions(subject: str, *, is_hard: bool) -> Iterator[Question]:
    """Easy ones have one or two operators, and hard ones five or six."""
    dice, operators = Dice(f"{subject} {is_hard}"), _OPERATORS[subject]
    for right in itertools.cycle(range(4)):
        value = -1
        while value < 30:  # so that no option is negative
            count = dice.between(5, 6) if is_hard else dice.between(1, 2)
            expression = str(dice.between(2, 999 if is_hard else 99))
            for operator in itertools.islice(itertools.cycle(operators), count):
                expression += f" {operator} {dice.between(2, 199 if is_hard else 49)}"
            value = _value(expression)
        wrong = [value + miss for miss in (dice.between(1, 9), -dice.between(1, 9))]
        wrong.append(value + (10 if dice.between(0, 1) else -10))
        options = tuple(map(str, [*wrong[:right], value, *wrong[right:]]))
        yield Question(f"What is {expression}?", options, LETTERS[right], subject)


def _value(expression: str) -> int:
    terms = expression.replace(" - ", " + -").split(" + ")
    return sum(math.prod(map(int, term.split(" * "))) for term in terms)
