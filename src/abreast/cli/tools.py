"""The verbs that prepare a run."""

import json
import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

import abreast
from abreast.cli.shell import ClassOption, Json, RecipePath, app, complain, emit, show

traces = typer.Typer(help="Work with Weka traces.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(traces, name="traces")


@app.command()
def init(
    path: Annotated[Path, typer.Argument(help="The file to write.")] = Path("recipe.toml"),
    as_json: Json = False,
) -> None:
    """Write a commented recipe to start from."""
    written = abreast.init(path)
    next_step = shlex.join(["abreast", "plan", str(written)])
    complain(f"Wrote {written}. Edit it, then preview it with: {next_step}")
    if as_json:
        _print_line({"recipe": str(written)})


@app.command()
def plan(recipe: RecipePath, run_class: ClassOption = None, as_json: Json = False) -> None:
    """Validate a recipe and preview its requests, time and cost. Nothing is sent."""
    from abreast.report.previews import plan_report

    planned = abreast.plan(recipe, run_class=run_class)
    show(planned, plan_report(planned), as_json)


@app.command()
def simulate(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 0,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    slots: Annotated[int, typer.Option(min=1, help="Requests that a model runs at once.")] = 8,
    gateway_delay_ms: Annotated[
        float, typer.Option(min=0, help="What each gateway waits before it forwards.")
    ] = 8.0,
    as_json: Json = False,
) -> None:
    """Serve a simulated model server, and gateways in front of it. Prints its base URL."""

    def announce(url: str) -> None:
        _print_line({"url": url} if as_json else url)
        complain(
            "Simulated models sim-small and sim-large: direct at /v1, and through gateways at "
            "/streaming/v1, /buffering/v1, /blocks/v1 and /cache-breaking/v1."
        )

    abreast.simulate(
        port=port, host=host, slots=slots, gateway_delay_ms=gateway_delay_ms, on_ready=announce
    )


@traces.command()
def stats(
    path: Annotated[str, typer.Argument(help="A file or folder of Weka traces.")],
    scale: Annotated[int, typer.Option(min=1, help="Divide lengths by this.")] = 1,
    max_context: Annotated[
        int | None, typer.Option(min=1, help="Leave out traces with a larger request.")
    ] = None,
    subagent_time: Annotated[
        Literal["auto", "relative", "absolute"],
        typer.Option(help="What a subagent's times count from."),
    ] = "auto",
    as_json: Json = False,
) -> None:
    """Validate and describe a corpus."""
    from abreast.report.previews import corpus_report

    described = abreast.trace_stats(
        path, scale=scale, max_context=max_context, subagent_time=subagent_time
    )
    show(described, corpus_report(path, described), as_json)


def _print_line(value: str | dict[str, str]) -> None:
    emit(f"{value if isinstance(value, str) else json.dumps(value)}\n".encode())
