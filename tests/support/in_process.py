"""Run the `abreast` command inside the test's process, which saves the cost of a start."""

import contextlib
import io
import sys
from subprocess import CompletedProcess

import pytest

from abreast.cli import main


def command(*arguments, cwd="."):
    out, err = io.TextIOWrapper(io.BytesIO(), encoding="utf-8"), io.StringIO()
    with (
        pytest.MonkeyPatch.context() as patch,
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as ended,
    ):
        patch.chdir(cwd)
        patch.setattr(sys, "argv", ["abreast", *map(str, arguments)])
        main()
    out.seek(0)
    return CompletedProcess(arguments, ended.value.code, out.read(), err.getvalue())
