"""Read a question's options: from a cell each, from one cell, or from right and wrong answers."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from abreast.errors import InputError
from abreast.workload.tasks.cells import is_empty, structure_of, text_of
from abreast.workload.tasks.model import LETTERS

_AS_A_LIST = 'Write them as ["first", "second"], or in columns named A, B and so on.'
_LABEL_KEYS, _TEXT_KEYS = ("label", "key", "letter", "id"), ("text", "value", "content")


class Options(NamedTuple):
    """The options in their order, and the labels that their own row gives them, if any."""

    texts: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()


def options_in_cells(cells: Sequence[Any], place: str) -> Options:
    """Return options that have a cell each. A question may leave the last ones empty."""
    options = [text_of(cell, place) for cell in cells]
    while options and not options[-1]:
        options.pop()
    if "" in options:
        problem = f"option {LETTERS[options.index('')]} is empty, but a later one is not"
        raise InputError(problem, place=place, fix="Fill it in.")
    return _counted(options, place)


def options_in_list(cell: Any, place: str, *, may_be_bare: bool = False) -> Options:
    """Return the options in one cell: a list, a mapping from labels, or either written as text.

    With `may_be_bare`, commas or else spaces may separate them, as in inspect_ai's CSV.
    """
    if not isinstance(cell, list | dict):
        text = text_of(cell, place)
        cell = structure_of(text, as_written=True) if text else []
        if cell is None and may_be_bare and not text.startswith(("[", "{")):
            cell = [item for item in text.split("," if "," in text else None) if item.strip()]
        if cell is None:
            problem = f"the options {text[:50]!r} are not a list"
            raise InputError(problem, place=place, fix=_AS_A_LIST)
    if isinstance(cell, list) and cell and all(isinstance(item, dict) for item in cell):
        cell = _merged(cell, place)
    if isinstance(cell, dict):
        return _labelled(cell, place)
    return _counted([text_of(item, place) for item in cell], place)


def wrong_answers(cells: dict[str, Any], place: str) -> list[str]:
    """Return the wrong answers in some columns. One with a plural name holds several."""
    found: list[Any] = []
    for name, cell in cells.items():
        if isinstance(cell, str) and name.rstrip().lower().endswith("s"):
            listed = structure_of(cell, as_written=True)
            found += listed if isinstance(listed, list) else cell.split(";")
        else:
            found += cell if isinstance(cell, list) else [cell]
    return [text_of(each, place) for each in found if not is_empty(each)]


def shuffled(question: str, answers: Sequence[str], place: str) -> Options:
    """Return answers in an order that follows from their words, and not from which is right."""

    def rank(answer: str) -> bytes:
        return hashlib.sha256(f"{question}\n{answer}".encode()).digest()

    return _counted(sorted(set(answers), key=rank), place)


def bare_label(label: object) -> str:
    """Return a label such as `(b)` or `B.` as `B`."""
    return str(label).strip(" ().:").upper()


def _label_and_text(item: dict[Any, Any]) -> tuple[Any, Any] | None:
    label = next((key for key in _LABEL_KEYS if key in item), None)
    text = next((key for key in _TEXT_KEYS if key in item), None)
    return (item[label], item[text]) if label and text else None


def _merged(items: list[dict[Any, Any]], place: str) -> dict[Any, Any]:
    """Join objects with a label and a text, or NeMo Gym's, which have one key each."""
    pairs: list[tuple[Any, Any]] = []
    for item in items:
        if found := _label_and_text(item):
            pairs.append((str(found[0]), found[1]))
        else:
            pairs.extend(pair for pair in item.items() if pair[1] is not None)
    if len(dict(pairs)) < len(pairs):
        raise InputError("two options have the same label", place=place, fix=_AS_A_LIST)
    return dict(pairs)


def _labelled(cell: dict[Any, Any], place: str) -> Options:
    if (pair := _label_and_text(cell)) and all(isinstance(each, list) for each in pair):
        if len(set(map(str, pair[0]))) != len(pair[1]):
            raise InputError("the options lack a label each", place=place, fix=_AS_A_LIST)
        cell = dict(zip(map(str, pair[0]), pair[1], strict=False))
    found = {bare_label(label): text for label, text in cell.items()}
    count = len(cell)
    for series in (LETTERS[:count], range(count), range(1, count + 1)):
        if set(labels := tuple(map(str, series))) == set(found):
            texts = options_in_cells([found[label] for label in labels], place).texts
            return Options(texts, labels[: len(texts)])
    problem = f"the options are labelled {', '.join(found)[:60]}, not A, B, C and so on"
    raise InputError(problem, place=place, fix=_AS_A_LIST)


def _counted(options: list[str], place: str) -> Options:
    if len(options) == 1 or len(options) > len(LETTERS):
        problem = f"a question needs 2 to {len(LETTERS)} options, and this has {len(options)}"
        raise InputError(problem, place=place, fix=_AS_A_LIST)
    return Options(tuple(options))
