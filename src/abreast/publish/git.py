"""Run git so that it never prompts, runs no hook, and gives the token to one host only."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path
from typing import IO

from abreast.errors import EvidenceError, InputError
from abreast.publish.failures import TOKEN_USER, explain
from abreast.publish.remote import Remote

LONGEST_COMMAND_S = 3600

_TOKEN_VARIABLE = "ABREAST_GIT_TOKEN"
# The shell's own printf reads the variable, so the token is in no process's arguments.
_HELPER = (
    f'!f() {{ test "$1" != get || printf "username={TOKEN_USER}\\npassword=%s\\n" '
    f'"${_TOKEN_VARIABLE}"; }}; f'
)
_SETTINGS = (
    f"core.hooksPath={os.devnull}",
    "clone.defaultRemoteName=origin",
    "init.defaultBranch=main",  # for an empty remote that does not name its own
    "gc.auto=0",
    "maintenance.auto=false",
    "http.lowSpeedLimit=1",
    "http.lowSpeedTime=300",
    "user.useConfigOnly=true",  # a guessed identity would publish this machine's name
)
# Git's other variables point it at another repository, or make it trace what it sends.
_INHERITED = (
    "GIT_ALLOW_PROTOCOL",
    "GIT_AUTHOR_",
    "GIT_COMMITTER_",
    "GIT_CONFIG_",
    "GIT_EXEC_PATH",
    "GIT_HTTP_",
    "GIT_PROXY_",
    "GIT_SSH",
    "GIT_SSL_",
)
_UNATTENDED = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "LC_ALL": "C",  # failures are told apart by their words
}


class Git:
    """Git, set up for one remote and one bare repository."""

    def __init__(self, remote: Remote, folder: Path) -> None:
        self.remote, self.folder = remote, folder
        self._settings = list(_SETTINGS)
        self._environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("GIT_") or name.startswith(_INHERITED)
        } | _UNATTENDED
        if remote.loopback:  # a proxy would see the token in the clear
            self._environment |= {"no_proxy": "*", "NO_PROXY": "*"}
        if remote.token:
            self._environment[_TOKEN_VARIABLE] = remote.token
            self._settings += [
                "credential.helper=",  # drops the user's helpers, which would store the token
                f"credential.{remote.token_scope}.helper={_HELPER}",
                f"http.{remote.address}.followRedirects=false",
            ]

    def run(self, *arguments: str, stdin: IO[bytes] | None = None) -> bytes:
        """Return a command's output, or raise the error that explains its failure."""
        status, output, complaint = self._finish(arguments, stdin)
        if status:
            raise explain(complaint.decode(errors="replace"), self.remote)
        return output

    def ask(self, *arguments: str) -> str | None:
        """Return the line that a local query prints, or None if it has no answer."""
        status, output, _ = self._finish(arguments, None)
        return None if status else os.fsdecode(output).strip()

    def _finish(
        self, arguments: tuple[str, ...], stdin: IO[bytes] | None
    ) -> tuple[int, bytes, bytes]:
        settings = [word for setting in self._settings for word in ("-c", setting)]
        try:
            process = subprocess.Popen(
                ["git", f"--git-dir={self.folder}", *settings, *arguments],
                stdin=stdin or subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=self._environment,
                start_new_session=True,  # without a terminal, ssh cannot prompt either
            )
        except OSError as error:
            fix = "Install git and put it on the PATH."
            raise InputError(f"git cannot be started ({error.strerror})", fix=fix) from None
        with process:
            try:
                output, complaint = process.communicate(timeout=LONGEST_COMMAND_S)
            except subprocess.TimeoutExpired:
                problem = f"git {arguments[0]} did not end within {LONGEST_COMMAND_S} s"
                fix = "Check your network, then publish again."
                raise EvidenceError(problem, place=self.remote.shown, fix=fix) from None
            finally:
                if process.returncode is None:  # Ctrl-C does not reach another session
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
        return process.returncode, output, complaint
