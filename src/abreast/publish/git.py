"""Run git, and turn its failures into one message or a reason to try again.

It never prompts, runs no hook, and gives the token to one host only.
"""

import base64
import contextlib
import os
import re
import signal
import subprocess
from pathlib import Path
from typing import IO

from abreast.errors import AbreastError, EvidenceError, InputError
from abreast.evidence.redaction import Redactor
from abreast.publish.remote import Remote
from abreast.report.document import printable

LONGEST_COMMAND_S = 3600

_TOKEN_USER = "abreast"
_TOKEN_VARIABLE = "ABREAST_GIT_TOKEN"
# The shell's own printf reads the variable, so the token is in no process's arguments.
_HELPER = (
    f'!f() {{ test "$1" != get || printf "username={_TOKEN_USER}\\npassword=%s\\n" '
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

_LONGEST_QUOTE = 400
_STATUS = re.compile(r"(?:returned error: |RPC failed; HTTP )([345]\d\d)")
# For these git, or ssh, gives words in place of a status.
_STATUS_IN_WORDS = {
    401: r"Authentication failed|could not read (Username|Password)|Permission denied \(",
    404: r"repository '.*' (not found|does not exist)|not appear to be a git repository",
}
_OVERTAKEN = (
    r"\[rejected\]|cannot lock ref|failed to (update ref|lock)|incorrect old value"
    r"|reference already exists"
)
_UNREACHABLE = r"Could not resolve|Failed to connect|Couldn't connect|connect to host"
_UNTRUSTED = r"Host key verification failed|certificate"
_BROKEN_OFF = r"RPC failed|Empty reply|hung up|unexpected disconnect|Connection reset|too slow"
_TOO_LEAN = r"shallow|promisor"  # a server may hang up on a clone that it cannot serve


class TransientError(EvidenceError):
    """A failure that another attempt may not meet."""


class UnexplainedError(EvidenceError):
    """A failure that only git's own words describe."""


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
            raise _explain(complaint.decode(errors="replace"), self.remote)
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


def _explain(output: str, remote: Remote) -> AbreastError:
    """Return the error for a git command's output."""
    place, said = remote.shown, _quoted(output, remote)
    status = _status_in(output)
    if refusal := _refusal(status, remote):
        return InputError(refusal[0], place=place, fix=refusal[1])
    if status in (408, 429) or status >= 500:
        return TransientError(f"the server answered {status}", place=place)
    if re.search(_OVERTAKEN, output):
        return TransientError("another push came first", place=place)
    if "[remote rejected]" in output:
        fix = "Use a bare repository whose default branch takes direct pushes."
        return InputError(f"the repository declined the push ({said})", place=place, fix=fix)
    if re.search(_UNREACHABLE, output):
        fix = "Check the host's name, the port and your network, then publish again."
        return EvidenceError(f"the host cannot be reached ({said})", place=place, fix=fix)
    if re.search(_UNTRUSTED, output):
        fix = "Add its key to ssh's known hosts, or its authority to git's http.sslCAInfo."
        return InputError(f"the host is not trusted ({said})", place=place, fix=fix)
    if re.search(_BROKEN_OFF, output) and not status and not re.search(_TOO_LEAN, output):
        return TransientError(f"the connection broke off ({said})", place=place)
    fix = "Check that `git clone` and `git push` work with this address."
    return UnexplainedError(f"git failed ({said})", place=place, fix=fix)


def _status_in(output: str) -> int:
    if match := _STATUS.search(output):
        return int(match[1])
    return next((code for code, words in _STATUS_IN_WORDS.items() if re.search(words, output)), 0)


def _refusal(status: int, remote: Remote) -> tuple[str, str] | None:
    """Return the problem and the fix for an answer that no retry changes."""
    match status:
        case 301 | 302 | 303 | 307 | 308 if remote.token:
            fix = "Give the repository's final URL, which usually ends in .git."
            return f"the server redirects ({status}), and a token does not follow redirects", fix
        case 401 if remote.token:
            return "the token was refused (401)", "Use a current token that may write to it."
        case 401:
            fix = "Name a token's variable with --token-env, or set up a git helper or an ssh key."
            problem = "the server wants credentials, and git has none that it accepts"
            return problem + " (401)" * remote.over_http, fix
        case 403:
            fix = "Ask for write access to the repository, or use a token that has it."
            return "these credentials may not push here (403)", fix
        case 404:
            fix = (
                "Create it first, since a push does not create a repository. "
                "Check the address, with its .git suffix, and that you have access."
            )
            return "the repository was not found" + " (404)" * remote.over_http, fix
        case 413:
            fix = "Raise the server's limit on a request's size, or push over ssh."
            return "the run is larger than the server accepts (413)", fix
    return None


def _quoted(output: str, remote: Remote) -> str:
    """Return git's words on one line. A server may echo the credentials that it got."""
    secrets = [remote.user] if remote.user else []
    if remote.token:
        basic = base64.b64encode(f"{_TOKEN_USER}:{remote.token}".encode()).decode()
        secrets += [remote.token, basic]
    lines = Redactor(secrets).hide_secrets(output).splitlines()
    words = " ".join(line for line in lines if not line.startswith(("hint:", "warning:")))
    return printable(" ".join(words.split()))[:_LONGEST_QUOTE]
