"""What all verbs share: the application, common options, output and exit statuses."""

import contextlib
import errno
import os
import stat
import sys
from collections.abc import Callable, Iterator
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import typer
from typer.core import TyperGroup

from abreast.cli import EXIT_FAILED, EXIT_INVALID
from abreast.errors import EvidenceError, UntrustedError

if TYPE_CHECKING:
    from abreast.analysis.diff import Diff
    from abreast.report.document import Document
    from abreast.report.progress import ProgressLine
    from abreast.runner.run import RunResult

T = TypeVar("T")

EXIT_BY_VERDICT = {"pass": 0, "fail": EXIT_FAILED, "invalid": EXIT_INVALID}

Json = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]
Out = Annotated[
    Path | None, typer.Option(help="The run folder. Default: a new one in runs/.", metavar="DIR")
]
RecipePath = Annotated[Path, typer.Argument(help="A recipe file.", metavar="RECIPE")]
RunPath = Annotated[Path, typer.Argument(help="A run folder.", metavar="RUN")]
ClassOption = Annotated[
    Literal["smoke", "fast", "canonical"] | None,
    typer.Option("--class", help="Run in a lower class than the recipe's, which shortens it."),
]

SessionsPerMonth = Annotated[
    float | None,
    typer.Option(
        help="Gives dollars a month. Default: the pace of imported logs.", metavar="NUMBER"
    ),
]
ModelNames = Annotated[
    list[str] | None,
    typer.Option(help="Call a model this in the traces; may be repeated.", metavar="OLD=NEW"),
]

Trust = Annotated[
    bool,
    typer.Option(
        "--trust", help="Let a run folder from elsewhere start its commands and use your variables."
    ),
]

_RATES = ("input", "output", "cached_input", "cache_write", "long_cache_write")
_IN_ORDER_OF_USE = (
    "demo",
    "league",
    "compare",
    "capacity",
    "check",
    "init",
    "plan",
    "run",
    "report",
    "verify",
    "reproduce",
    "diff",
    "publish",
    "sync",
)


class _Verbs(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(dict.fromkeys([*_IN_ORDER_OF_USE, *self.commands]))


# Rich tracebacks would print local variables, and with them keys.
app = typer.Typer(
    cls=_Verbs,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"abreast {version('abreast')}")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Measure what the hop between a coding agent and its model really costs.

    Exit status: 0 passed, 1 a gate failed, 2 bad usage or input, 3 evidence invalid or
    incomplete, 130 interrupted.
    """


def parse_prices(items: list[str] | None, unnamed: str = "") -> dict[str, dict[str, Decimal]]:
    """Return each name's price as a recipe gives it. One without a name is that of `unnamed`."""
    prices = {}
    for item in items or ():
        name, _, numbers = item.rpartition("=")
        name = name or unnamed
        try:
            rates = [Decimal(number) for number in numbers.split(",")]
        except InvalidOperation:
            rates = []
        if not (
            name and 2 <= len(rates) <= len(_RATES) and all(r.is_finite() and r >= 0 for r in rates)
        ):
            form = "[ARM=]" if unnamed else "MODEL="
            words = f"write it as {form}IN,OUT[,CACHED[,WRITTEN]], such as small=0.15,0.50,0.03"
            raise typer.BadParameter(words, param_hint="--price")
        if name in prices:
            raise typer.BadParameter(f"`{name}` has two prices", param_hint="--price")
        prices[name] = dict(zip(_RATES, rates, strict=False))
    return prices


def parse_price(numbers: str) -> dict[str, Decimal]:
    """Return a price that holds for every arm."""
    if "=" in numbers:
        raise typer.BadParameter("one price holds for all gateways", param_hint="--price")
    return parse_prices([numbers], unnamed="all")["all"]


def parse_model_names(items: list[str] | None) -> dict[str, str]:
    """Return the name in traces for each logged one."""
    names = dict(item.rpartition("=")[::2] for item in items or ())
    if not all((*names, *names.values())):
        words = "write it as OLD=NEW, such as our-coder=claude-sonnet-4-5"
        raise typer.BadParameter(words, param_hint="--model-name")
    return names


def show(value: object, document: "Document", as_json: bool) -> None:
    """Print a result on standard output, for programs or for people."""
    if as_json:
        emit_json(value)
    else:
        _print(document)


def _print(document: "Document") -> None:
    from abreast.report.terminal import print_document

    with _printing():
        print_document(document, sys.stdout)


def show_run(result: "RunResult", as_json: bool, repeat: "Diff | None" = None) -> None:
    """Print a run's summary for programs, or one screen of it for people."""
    if as_json:
        emit_json(result.summary)
        return
    from abreast.report.screen import screen
    from abreast.report.terminal import width_of

    _print(screen(result.summary, result.folder, width_of(sys.stdout), repeat))


def emit_json(value: object) -> None:
    """Write a value to standard output as JSON, with its control characters escaped."""
    from abreast.evidence.exact_json import pretty_json
    from abreast.report.document import printable_json

    emit(printable_json(pretty_json(value)).encode())


def emit(data: bytes) -> None:
    """Write to standard output as it is, whatever the terminal's encoding."""
    with _printing():
        sys.stdout.buffer.write(data)


@contextlib.contextmanager
def _printing() -> Iterator[None]:
    """Let a reader such as `head`, or a closing terminal, leave without changing the status."""
    try:
        yield
        sys.stdout.flush()
    except OSError as error:
        is_device = stat.S_ISCHR(os.fstat(sys.stdout.fileno()).st_mode)
        if not (isinstance(error, BrokenPipeError) or (is_device and error.errno == errno.EIO)):
            problem, fix = f"cannot be written ({error.strerror})", "Send it somewhere else."
            raise EvidenceError(problem, place="standard output", fix=fix) from None


def complain(words: str) -> None:
    """Print a line on standard error."""
    from abreast.report.document import printable

    with contextlib.suppress(OSError):
        print(printable(words), file=sys.stderr, flush=True)


def with_trust(start: Callable[..., T], trust: bool) -> T:
    """Call `start`. If it wants trust for a run from elsewhere, show what for, and ask."""
    try:
        return start(trust=trust)
    except UntrustedError as error:
        complain(f"{error.place} was not made here. It would:")
        for action in error.actions:
            complain(f"  - {action}")
        if not (os.isatty(0) and os.isatty(2)):
            raise
        complain("Go on? [y/N]")
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise
    return start(trust=True)


def say_where(*results: "RunResult") -> None:
    """Name the runs' folders, and the page to open first."""
    from abreast.evidence.layout import HTML

    complain(f"Saved in {' and '.join(str(result.folder) for result in results)}")
    complain(f"Report: {results[0].folder / HTML}")


@contextlib.contextmanager
def progress_line() -> Iterator["ProgressLine"]:
    """Show progress on standard error inside the block."""
    from abreast.report.progress import ProgressLine

    line = ProgressLine(sys.stderr)
    try:
        yield line
    finally:
        line.clear()
