"""Run the recipe's [checker] on one reply: briefly, with a small environment, leaving nothing."""

import asyncio
import hashlib
import os
import shutil
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path

from abreast.control import Stop
from abreast.recipe.grading import CHECKER
from abreast.recipe.model import Checker
from abreast.recipe.placeholders import fill
from abreast.recipe.places import SettingError
from abreast.services.environment import ESSENTIAL, inherit
from abreast.services.programs import run_program

_LARGEST_SCRIPT, _KEPT_OF_ERRORS = 1 << 20, 4096
# The supervisor keeps its own standard input, and joins the two outputs.
_REDIRECTED = 'input=$1 errors=$2; shift 2; exec "$@" <"$input" 2>"$errors"'


class CheckerError(Exception):
    """The program gave no result. The words quote nothing that it printed."""


class CheckerProgram:
    """The user's program. It runs in the recipe's folder."""

    def __init__(self, settings: Checker, folder: Path, variables: Mapping[str, str]) -> None:
        self._settings, self._folder, self._variables = settings, folder, variables

    def file_digests(self) -> dict[str, str]:
        """Check that the program exists, and digest its script: that is part of the benchmark."""
        words = self._command({})
        program = str(self._folder / words[0]) if "/" in words[0] else words[0]
        if not shutil.which(program, path=self._environment({}).get("PATH")):
            fix = 'Name one on the PATH or by its path, as in ["{python}", "check.py"].'
            raise SettingError((*CHECKER, "command"), f"`{words[0]}` is no program", fix)
        for path in (self._folder / word for word in words):
            is_small = os.path.isfile(path) and path.stat().st_size <= _LARGEST_SCRIPT  # noqa: PTH113
            if is_small and b"\0" not in (text := path.read_bytes()):
                return {path.name: hashlib.sha256(text.replace(b"\r\n", b"\n")).hexdigest()}
        return {}

    async def last_line(
        self, stdin: bytes, stop: Stop, on_errors: Callable[[str], None] | None
    ) -> str:
        """Run it, and return the last line that it prints. `on_errors` gets its standard error."""
        lines, limit_s = deque([""], maxlen=1), self._settings.timeout_s
        with (
            tempfile.TemporaryDirectory(prefix="abreast-") as scratch,
            tempfile.NamedTemporaryFile(prefix="abreast-") as errors,
        ):
            (input_path := Path(scratch, "input.json")).write_bytes(stdin)
            files = str(input_path), errors.name if on_errors else os.devnull
            blanks = {"scratch": scratch}
            try:
                async with asyncio.timeout(limit_s):
                    status = await run_program(
                        ["/bin/sh", "-c", _REDIRECTED, "checker", *files, *self._command(blanks)],
                        cwd=self._folder,
                        env=self._environment(blanks),
                        scratch=Path(scratch),
                        on_line=lines.append,
                        stop=stop,
                    )
            except TimeoutError:
                raise CheckerError(f"it did not end within {limit_s:g} s") from None
            except OSError as error:
                raise CheckerError(f"it could not be started ({error.strerror})") from None
            finally:
                if on_errors and (said := errors.read(_KEPT_OF_ERRORS).strip()):
                    on_errors(said.decode(errors="replace"))
        if status != 0:
            raise CheckerError(f"it exited with status {status}" if status else "the run stopped")
        return lines[0]

    def _fill(self, text: str, blanks: Mapping[str, str]) -> str:
        return fill(text, self._variables, {"python": sys.executable, **blanks}, CHECKER)

    def _command(self, blanks: Mapping[str, str]) -> list[str]:
        return [self._fill(word, blanks) for word in self._settings.command]

    def _environment(self, blanks: Mapping[str, str]) -> dict[str, str]:
        """It may run a model's code, so it gets less than a service does, and a home of its own."""
        homes = dict.fromkeys(("HOME", "TMPDIR"), blanks.get("scratch", ""))
        own = {name: self._fill(text, blanks) for name, text in self._settings.env.items()}
        return inherit(self._variables, ESSENTIAL) | homes | own
