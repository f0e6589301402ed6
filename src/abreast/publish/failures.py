"""Turn what git says when it fails into one message, or a reason to try again."""

import base64
import re

from abreast.errors import AbreastError, EvidenceError, InputError
from abreast.evidence.redaction import Redactor
from abreast.publish.remote import Remote
from abreast.report.document import printable

TOKEN_USER = "abreast"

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


def explain(output: str, remote: Remote) -> AbreastError:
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


def _is_http(remote: Remote) -> bool:
    return remote.shown.lower().startswith(("http://", "https://"))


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
            return problem + " (401)" * _is_http(remote), fix
        case 403:
            fix = "Ask for write access to the repository, or use a token that has it."
            return "these credentials may not push here (403)", fix
        case 404:
            fix = (
                "Create it first, since a push does not create a repository. "
                "Check the address, with its .git suffix, and that you have access."
            )
            return "the repository was not found" + " (404)" * _is_http(remote), fix
        case 413:
            fix = "Raise the server's limit on a request's size, or push over ssh."
            return "the run is larger than the server accepts (413)", fix
    return None


def _quoted(output: str, remote: Remote) -> str:
    """Return git's words on one line. A server may echo the credentials that it got."""
    secrets = [remote.user] if remote.user else []
    if remote.token:
        basic = base64.b64encode(f"{TOKEN_USER}:{remote.token}".encode()).decode()
        secrets += [remote.token, basic]
    lines = Redactor(secrets).hide_secrets(output).splitlines()
    words = " ".join(line for line in lines if not line.startswith(("hint:", "warning:")))
    return printable(" ".join(words.split()))[:_LONGEST_QUOTE]
