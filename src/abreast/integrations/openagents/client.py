"""Where the service is, and the account's JSON API: its calls, threads and failures."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import quote, urlsplit

import httpx
import msgspec
from msgspec import Meta

from abreast.errors import EvidenceError, InputError
from abreast.evidence.exact_json import compact_json
from abreast.evidence.redaction import Redactor
from abreast.recipe.model import Count, Name, ProxySetting, Settings, Text, Variable
from abreast.recipe.placeholders import fill, variable
from abreast.recipe.places import SettingError
from abreast.recipe.proxies import AUTO, Proxy, proxy_for
from abreast.recipe.routes import is_loopback
from abreast.recipe.rules import check_url
from abreast.services.pages import httpx_options, why_unread

DEFAULT_ORIGIN = "https://openagents.com"
ORIGIN_VARIABLE = "OPENAGENTS_ORIGIN"
PREFIX_VARIABLE = "OPENAGENTS_API_PREFIX"  # goes before the recipe, which cannot change once stored
PROXY_PATH = "/api/inference/proxy"
TIMEOUT_S = 10.0
PAUSES_BETWEEN_TRIES_S = (0.2, 1.0)
PAGE = 50

_LONGEST_WORDS = 300
_LONGEST_REPORT = 32_768

Deployment = Literal["buffered", "streamed"]
Dollars = Annotated[str, Meta(pattern=r"^-?\d{1,15}(\.\d{1,15})?\Z")]
T = TypeVar("T")


class OpenAgentsSettings(Settings, frozen=True, kw_only=True):
    """Where the service is, and what to run through it."""

    origin: str | None = None  # default: $OPENAGENTS_ORIGIN, or else the public service
    api_prefix: Annotated[
        str, Meta(pattern=r"^(/[\w.-]+)+\Z", description='a path such as "/api/v1"')
    ] = "/api/v1"
    token_env: Variable = "OPENAGENTS_TOKEN"
    arm: Name = "proxy"
    models: Annotated[
        tuple[Name, ...], Meta(description="a list of catalog ids; leave it out for all")
    ] = ()
    proxy: ProxySetting = AUTO  # for these calls: each arm has its own
    repo: str | None = None
    # For the key API:
    workspace: Annotated[str, Meta(pattern=r"^[\w.-]+\Z", description="its id")] | None = None
    upstreams: dict[str, Text] = msgspec.field(default_factory=dict)  # by model
    privacy: Literal["strict", "standard"] = "strict"
    # For the grant API:
    deployment: Deployment | None = None  # default: told by the first reply
    buffered_output_cap: Count = 4096
    visibility: Literal["dark", "ledger"] = "dark"


class OutageError(EvidenceError):
    """No usable answer came. The call may or may not have taken effect."""


class RefusalError(InputError):
    """The service answered no."""

    status: int
    code: str


class _Envelope(msgspec.Struct):
    code: str = ""
    message: str = ""
    error: Any = None
    errors: dict[str, Any] = {}


class Thread(msgspec.Struct, frozen=True, kw_only=True):
    """A thread, as far as we need it."""

    id: str
    status: str
    repository: str | None = None

    @property
    def path(self) -> str:
        """Its route."""
        return f"/threads/{quote(self.id, safe='')}"


class GrantUsage(msgspec.Struct, frozen=True, kw_only=True):
    """A grant's running totals. The cost is absent if it is unpriced."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    served_model: str | None = None
    estimated_cost_microusd: int | None = None


class Grant(msgspec.Struct, frozen=True, kw_only=True):
    """The right to call the proxy. Its token is shown once, when it is minted."""

    token: str | None = None
    call_count: int | None = None
    usage: GrantUsage = GrantUsage()
    limits: dict[str, int | None] = {}


class Granted(msgspec.Struct, frozen=True, kw_only=True):
    """A thread and its newest grant."""

    thread: Thread
    grant: Grant | None = None


class _Listing(msgspec.Struct):
    threads: list[Thread]


class Client:
    """Calls the routes under the API prefix with the account token."""

    def __init__(self, settings: OpenAgentsSettings, variables: Mapping[str, str]) -> None:
        self.settings, self._variables = settings, variables
        keys = ("provider", "origin")
        written = settings.origin or variables.get(ORIGIN_VARIABLE) or DEFAULT_ORIGIN
        self.origin = fill(written.rstrip("/"), variables, {}, keys)
        self.written_origin = (settings.origin or self.origin).rstrip("/")  # with its blanks
        self.prefix = variables.get(PREFIX_VARIABLE) or settings.api_prefix
        check_url(self.origin, keys)
        parts = urlsplit(self.origin)
        if parts.path or parts.query or parts.username or not parts.hostname:
            fix = f"Write it like {DEFAULT_ORIGIN}, without a path or a last slash."
            raise SettingError(keys, "this is not an origin", fix)
        if parts.scheme != "https" and not is_loopback(parts.hostname):
            raise SettingError(keys, "the token would travel unencrypted", "Use https://.")

    @property
    def proxy(self) -> Proxy | None:
        """The HTTP proxy that calls go through."""
        keys = ("provider", "proxy")
        return proxy_for(self.origin, self.settings.proxy, keys, self._variables, {})

    @property
    def token(self) -> str:
        """The account token. Only a call needs it, so a dry run works without one."""
        keys = ("provider", "token_env")
        token = variable(self.settings.token_env, self._variables, keys)
        if not (token.isascii() and token.isprintable()):
            problem = "the token holds a line break or a character that is not ASCII"
            raise SettingError(keys, problem, "Check that it was pasted whole and alone.")
        return token

    @property
    def secrets(self) -> set[str]:
        """What must never be written."""
        return {self.token, *(self.proxy.secrets if self.proxy else ())}

    def call(self, method: str, path: str, answer: type[T], body: object = None) -> T:
        """Make one call. Raises `RefusalError` or `OutageError`, and never tries again."""
        place = f"{method} {self.prefix}{path.partition('?')[0]} at {self.origin}"
        headers = {"authorization": f"Bearer {self.token}", "content-type": "application/json"}
        if self.settings.workspace:
            headers["x-workspace-id"] = self.settings.workspace
        try:
            response = httpx.request(
                method,
                self.origin + self.prefix + path,
                content=None if body is None else compact_json(body),
                headers=headers,
                timeout=TIMEOUT_S,
                **httpx_options(self.origin, proxy := self.proxy),
            )
        except httpx.HTTPError as error:
            through = f" through {proxy}" if proxy else ""
            problem = f"no answer{through} ({self._quoted(why_unread(error))})"
            fix = "Check `origin` and the provider's `proxy`, or try later."
            raise OutageError(problem, place=place, fix=fix) from None
        if not response.is_success:
            raise self._failure(response, place, path)
        try:
            return msgspec.json.decode(response.content, type=answer)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            problem = f"the answer is not what this route gives ({self._quoted(str(error))})"
            raise OutageError(problem, place=place, fix="Check `api_prefix`.") from None

    def threads_labelled(self, label: str) -> list[Thread]:
        """Return the newest threads with a label, strays from a lost answer included."""
        path = f"/threads?limit={PAGE}&repository={quote(label, safe='')}"
        # A service that ignored the filter must not get us to close others' threads.
        return [t for t in self.call("GET", path, _Listing).threads if t.repository == label]

    def close_thread(
        self, thread: Thread, report: str, failure: tuple[str, str] | None
    ) -> Grant | None:
        """End a thread, and return the grant that this revokes. `failure`: a status and a code."""
        body = {"status": "succeeded", "report": within_bytes(report, _LONGEST_REPORT)}
        if failure:
            body["status"], body["error_code"] = failure
        try:
            return self.call("POST", f"{thread.path}/report", Granted, body).grant
        except RefusalError as refusal:
            if refusal.status == 404:  # a revision without reports, which can only say "cancelled"
                return self.call("DELETE", thread.path, Granted).grant
            if refusal.code != "thread_terminal":
                raise
        return None

    def _failure(self, response: httpx.Response, place: str, path: str) -> Exception:
        try:
            envelope = msgspec.json.decode(response.content, type=_Envelope)
        except (msgspec.DecodeError, UnicodeDecodeError):
            envelope = _Envelope(message=response.text)
        if isinstance(inner := envelope.error, dict):  # the key API's
            envelope = _Envelope(code=str(inner.get("type")), message=str(inner.get("message")))
        status = response.status_code
        code = envelope.code or (envelope.error if isinstance(envelope.error, str) else "")
        fields = (f"{name} {reasons}" for name, reasons in envelope.errors.items())
        words = " ".join(filter(None, [code, envelope.message, *fields]))
        problem = f"HTTP {status} {self._quoted(words)}"
        if status >= 500 and code != "model_unavailable":
            return OutageError(problem, place=place, fix="Try again later.")
        scope = "forge:write" if path.startswith("/gym") else "chat:account"
        fixes = {
            "thread_quota_reached": "Close some of the account's open threads.",
            "model_unavailable": "Leave this model out with the provider's `models`.",
            401: f"The token in {self.settings.token_env} is wrong, has expired, or lacks the "
            f"scope {scope}: make a new one at {self.origin}/settings/api-tokens.",
            402: "Add credit to the account.",
            403: "The token is fine, but its account is not an operator: ask to be made one.",
            404: f"Check `api_prefix`, or set {PREFIX_VARIABLE}: /api/v1 and /api/v3 both exist.",
            422: "Change what it names in the recipe; the service's rules may have moved on.",
        }
        if isinstance(inner, dict):
            fixes = {
                400: "If the key has several workspaces, name one as the provider's `workspace`.",
                401: f"Put an API key, which starts with oak_, in {self.settings.token_env}.",
            }
        if status == 404 and path.startswith("/gym"):
            fixes[404] = f"{fixes.get(404, '')} The key API has no Gym: pass --repo-only.".strip()
        fix = fixes.get(code) or fixes.get(status, "Check `origin` and `api_prefix`.")
        refusal = RefusalError(problem, place=place, fix=fix)
        refusal.status, refusal.code = status, code
        return refusal

    def _quoted(self, words: str) -> str:
        return Redactor(self.secrets).hide_secrets(words)[:_LONGEST_WORDS]


def within_bytes(text: str, limit: int) -> str:
    """Cut text to a number of bytes, between characters."""
    return text.encode()[:limit].decode(errors="ignore")


def patiently(step: Callable[[], T], pauses_s: Sequence[float] | None = None) -> T:
    """Repeat a step through a short outage. It must be safe to repeat."""
    for pause_s in pauses_s or PAUSES_BETWEEN_TRIES_S:
        try:
            return step()
        except OutageError:
            time.sleep(pause_s)
    return step()
