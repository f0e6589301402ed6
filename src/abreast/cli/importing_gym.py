"""The verb that compares NeMo Gym's result folders."""

from typing import Annotated

import typer

import abreast
from abreast.cli.importing import (
    ArmFolders,
    NewRun,
    PriceOption,
    importers,
    parse_folders,
    parse_prices,
    show_import,
)
from abreast.cli.shell import Json


@importers.command()
def gym(
    folders: ArmFolders,
    out: NewRun,
    max_missing: Annotated[
        float,
        typer.Option(help="The share of rollouts that may fail or be absent.", metavar="0..1"),
    ] = 0.0,
    price: PriceOption = None,
    as_json: Json = False,
) -> None:
    """Compare result folders of NeMo Gym: a fixed model, a router, and perhaps the cheap model."""
    result = abreast.import_gym(
        parse_folders(folders), out=out, max_missing=max_missing, prices=parse_prices(price)
    )
    show_import(result, as_json)
