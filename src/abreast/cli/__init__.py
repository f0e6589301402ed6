"""The command line: arguments and exit statuses only. Heavy imports wait until a verb runs."""

import io
import sys

from abreast.errors import AbreastError, InputError

EXIT_FAILED, EXIT_BAD_INPUT, EXIT_INVALID, EXIT_INTERRUPTED = 1, 2, 3, 130


def main() -> None:
    """Run `abreast`."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _run_verb()
    except KeyboardInterrupt:
        sys.exit(EXIT_INTERRUPTED)


def _run_verb() -> None:
    # Importing these registers their verbs.
    from abreast.cli import (  # noqa: F401
        calibrating,
        checking,
        importing,
        inspecting,
        publishing,
        running,
        tools,
    )
    from abreast.cli.shell import app, complain

    try:
        app(prog_name="abreast")
    except AbreastError as error:
        complain(f"error: {error}")
        sys.exit(EXIT_BAD_INPUT if isinstance(error, InputError) else EXIT_INVALID)
