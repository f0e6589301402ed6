"""The verb that measures abreast itself."""

from typing import Annotated

import typer

import abreast
from abreast.cli import EXIT_FAILED
from abreast.cli.shell import Json, app, progress_line, show


@app.command()
def calibrate(
    lanes: Annotated[
        list[int] | None,
        typer.Option(help="Try this load instead of searching; may be repeated.", metavar="N"),
    ] = None,
    as_json: Json = False,
) -> None:
    """Measure this machine's timing error and load ceiling, in under 30 s.

    Exits with 1 if even the lightest load tried is not measured accurately.
    """
    from abreast.report.calibration_report import calibration_report

    with progress_line() as line:
        found = abreast.calibrate(lanes=lanes or (), listener=line)
    show(found, calibration_report(found), as_json)
    if found.ceiling_lanes is None:
        raise typer.Exit(EXIT_FAILED)
