"""The command line: arguments and exit statuses only. Heavy imports wait until a verb runs."""

import io
import sys

from abreast.cli import inspecting, running, tools
from abreast.cli.shell import EXIT_BAD_INPUT, EXIT_INVALID, app, complain
from abreast.errors import AbreastError, InputError

__all__ = ["inspecting", "main", "running", "tools"]


def main() -> None:
    """Run `abreast`."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="abreast")
    except AbreastError as error:
        complain(f"error: {error}")
        sys.exit(EXIT_BAD_INPUT if isinstance(error, InputError) else EXIT_INVALID)
