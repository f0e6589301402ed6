"""Keep those rows of a usage export that belong to a run."""

from collections.abc import Callable
from decimal import Decimal
from pathlib import Path

import msgspec

from abreast.errors import InputError, suggest
from abreast.evidence import layout
from abreast.evidence.exports import read_export
from abreast.evidence.folder import pretty_json
from abreast.evidence.stored import StoredRun, read_json
from abreast.files.compression import locate
from abreast.recipe.ledgers import named_figures
from abreast.recipe.load import RecipeFile
from abreast.recipe.routes import Route, routes_of


class Export(msgspec.Struct, frozen=True, kw_only=True):
    """An export's rows for one route, under our own request ids. Other rows are only counted."""

    model: str
    arm: str
    rows: dict[str, list[dict[str, Decimal | None]]] = {}
    other_rows: int | None = None
    problem: str | None = None


def join_export(run: StoredRun, route: Route, path: Path) -> Export:
    """Match an export's rows to a route's requests, by our id, the reply's or the gateway's."""
    ours: dict[str, str | None] = {}
    for record in run.records():
        measured = record.phase == "measure" and (record.model, record.arm) == route.key
        for known_as in (record.request_id, record.response_id, record.gateway_request_id):
            if known_as and (measured or known_as not in ours):
                ours[known_as] = record.request_id if measured else None
    ledger = route.arm.ledger
    named = named_figures(ledger) if ledger and ledger.file else {}
    if ledger and ledger.request_id:
        named["request_id"] = ledger.request_id
    rows: dict[str, list[dict[str, Decimal | None]]] = {}
    other_rows = 0
    for their_id, figures in read_export(path, named):
        if request_id := ours.get(their_id):
            rows.setdefault(request_id, []).append(figures)
        other_rows += their_id not in ours
    return Export(model=route.key[0], arm=route.key[1], rows=rows, other_rows=other_rows)


def join_exports(run: StoredRun, arm: str, path: Path) -> list[Export]:
    """Match an export that was made after the run to every route of an arm."""
    routes = [route for route in routes_of(run.recipe) if route.arm.name == arm]
    if not routes:
        fix = suggest(arm, (arm.name for arm in run.recipe.arms))
        raise InputError(f"the run has no arm `{arm}`", place="--ledger", fix=fix)
    return [join_export(run, route, path) for route in routes]


def save_exports(run: StoredRun, source: RecipeFile, clean: Callable[[str], str]) -> None:
    """Copy the recipe's file ledgers into the evidence. One that cannot be read costs no run."""
    exports = []
    for route in routes_of(run.recipe):
        if route.arm.ledger and (file := route.arm.ledger.file):
            try:
                exports.append(join_export(run, route, source.path(file, route.keys_of("ledger"))))
            except InputError as error:
                model, arm = route.key
                exports.append(Export(model=model, arm=arm, problem=clean(str(error))))
    if exports:
        layout.write_atomically(run.folder / layout.LEDGERS, pretty_json(exports))


def stored_exports(run: StoredRun) -> list[Export]:
    """Return the exports that a run's evidence holds."""
    has_any = locate(run.folder, layout.LEDGERS)
    return read_json(run.folder, layout.LEDGERS, list[Export]) if has_any else []
