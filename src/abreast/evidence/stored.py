"""Read a run folder, or a published copy whose files may be compressed."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from abreast.errors import EvidenceError, InputError
from abreast.evidence import layout
from abreast.evidence.journal import Event, History, RoundFinished
from abreast.evidence.prices import PriceBook
from abreast.evidence.receipt import Receipt
from abreast.files.compression import READ_ERRORS, locate, open_bytes
from abreast.recipe.classes import lowered
from abreast.recipe.expansion import expanded
from abreast.recipe.load import parse_recipe
from abreast.recipe.routes import routes_of
from abreast.records import Record

T = TypeVar("T")

JSON_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

_DAMAGE_FIX = "The file is damaged: restore it from a copy."


def read_whole(folder: Path, name: str) -> bytes:
    """Return the content of one of a run's small files."""
    path = locate(folder, name)
    if path is None:
        raise EvidenceError("is missing", place=str(folder / name), fix="Restore it from a copy.")
    try:
        with open_bytes(path) as file:
            return file.read()
    except READ_ERRORS as error:
        raise _damaged(str(path), error) from None


class Lines(Generic[T]):
    """The typed lines of a JSONL file. A torn last line, as a crash leaves one, is passed over."""

    def __init__(self, path: Path | None, kind: Any) -> None:
        self._path, self._decoder = path, msgspec.json.Decoder(kind)
        self.whole_bytes = 0  # known once the lines are read
        self.torn = False

    def __iter__(self) -> Iterator[T]:
        if self._path is None:
            return
        self.whole_bytes = number = 0
        try:
            with open_bytes(self._path) as file:
                for number, line in enumerate(file, 1):  # noqa: B007
                    if not line.endswith(b"\n"):
                        self.torn = True
                        return
                    self.whole_bytes += len(line)
                    yield self._decoder.decode(line)
        except (*READ_ERRORS, *JSON_ERRORS) as error:
            raise _damaged(f"{self._path}:{number}", error) from None


class StoredRun:
    """A run on disk. Its records are read on demand."""

    def __init__(self, folder: Path) -> None:
        if not any(
            locate(folder, name) for name in (layout.RECEIPT, layout.RECIPE, layout.DIGESTS)
        ):
            fix = "Name a folder that `abreast run` wrote."
            raise InputError("this is not a run folder", place=str(folder), fix=fix)
        self.folder = folder
        self.receipt = _read_receipt(folder)
        self.recipe_text = read_whole(folder, layout.RECIPE).decode(errors="replace")
        name = str(folder / layout.RECIPE)
        try:
            self.declared = parse_recipe(self.recipe_text, name=name, folder=folder, stored=True)
            recipe = lowered(self.declared.recipe, self.receipt.run_class)
            self.recipe = expanded(recipe, self.receipt.expansion)
            routes_of(self.recipe)
        except InputError as error:
            raise EvidenceError(error.problem, place=error.place, fix=_DAMAGE_FIX) from None
        self.history = History()
        self.journal: Lines[Event] = Lines(locate(folder, layout.JOURNAL), Event)
        for event in self.journal:
            self.history.add(event)
        self.prices = PriceBook(self.recipe, [*self.receipt.prices, *self.history.quotes])

    def records(self) -> Lines[Record]:
        """Return the records that count."""
        return Lines(locate(self.folder, layout.RECORDS), Record)

    def finished_rounds(self) -> list[RoundFinished]:
        """Return the rounds that the journal vouches for, less any whose records were cut short."""
        path = self.folder / layout.RECORDS
        if locate(self.folder, layout.RECORDS) not in (None, path):
            return self.history.rounds  # a compressed copy, whose size says nothing
        return self.history.rounds_within(path.stat().st_size if path.exists() else 0)

    def discarded_records(self) -> Iterator[Record]:
        """Yield the records of rounds that were broken off and played again."""
        for path in sorted((self.folder / layout.DISCARDED).glob("[!.]*.jsonl*")):
            yield from Lines[Record](path, Record)


class _Versioned(msgspec.Struct):
    format: int


def _read_receipt(folder: Path) -> Receipt:
    data, place = read_whole(folder, layout.RECEIPT), str(folder / layout.RECEIPT)
    try:
        found = msgspec.json.decode(data, type=_Versioned).format
        if found != layout.FORMAT:
            problem = f"the run has format {found}, and this abreast reads format {layout.FORMAT}"
            raise EvidenceError(problem, place=place, fix="Upgrade abreast.")
        return msgspec.json.decode(data, type=Receipt)
    except JSON_ERRORS as error:
        raise _damaged(place, error) from None


def _damaged(place: str, error: Exception) -> EvidenceError:
    return EvidenceError(f"cannot be read ({error})", place=place, fix=_DAMAGE_FIX)
