"""What a check may conclude, and the report that `abreast check` makes of it."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from abreast.analysis.summary import Difference
from abreast.serving.neutral import Api

Outcome = Literal["pass", "fail", "not tested"]
Verdict = Literal["pass", "fail", "incomplete"]


class Defect(Struct, frozen=True, kw_only=True):
    """One thing that a comparison found wrong. Its texts are for people."""

    path: str  # in the request or reply, such as `tools[0].function.strict`
    problem: str  # such as "`tools[0].function.strict` was dropped"
    harm: str  # a sentence on what that does to an agent
    sent: str | None = None
    arrived: str | None = None


class Finding(NamedTuple):
    """A conclusion and its evidence. Redacted and named, it becomes a `CheckResult`."""

    outcome: Outcome = "not tested"
    reason: str = ""
    sent: str | None = None
    arrived: str | None = None
    curl: str | None = None
    applies: bool = True
    obstructed: bool = False
    added_ms: Difference | None = None
    streamed_added_ms: Difference | None = None
    harm: str | None = None
    defects: tuple[Defect, ...] = ()

    def passed(self, reason: str) -> "Finding":
        """Conclude from this evidence that the gateway is faithful."""
        return self._replace(outcome="pass", reason=reason)

    def failed(self, reason: str, harm: str | None = None) -> "Finding":
        """Conclude that it is not. Without a harm, the check's usual one is reported."""
        return self._replace(outcome="fail", reason=reason, harm=harm)

    def failed_by(self, defects: Sequence[Defect]) -> "Finding":
        """Conclude that it is not, for these defects. The curl line must show the first."""
        first, *rest = defects
        reason = first.problem + (f", and {len(rest)} more" if rest else "")
        return self.failed(reason, first.harm)._replace(defects=tuple(defects))

    def untested(self, reason: str) -> "Finding":
        """Conclude nothing from this evidence."""
        return self._replace(outcome="not tested", reason=reason)


class ConcludedError(Exception):
    """Ends a check early with its finding."""

    def __init__(self, finding: Finding) -> None:
        self.finding = finding


class ObstructedError(Exception):
    """A check could not be carried out, which says nothing about what it checks."""


class CheckResult(Struct, frozen=True, kw_only=True):
    """One check on one API."""

    name: str
    api: Api
    outcome: Outcome
    reason: str
    sent: str | None = None
    arrived: str | None = None
    curl: str | None = None
    applies: bool = True  # false where the API itself lacks the feature
    obstructed: bool = False  # it could not be carried out, which leaves the verdict incomplete
    waived: bool = False
    added_ms: Difference | None = None  # through the gateway minus direct, for `latency.*`
    streamed_added_ms: Difference | None = None  # the same to a first text, for `latency.1kb`
    harm: str | None = None  # what a failure does to an agent
    defects: tuple[Defect, ...] = ()  # all that a comparison found, the first being the `reason`

    @property
    def full_name(self) -> str:
        """The name with its API in front, as in `responses.request.ignore_eos`."""
        return f"{self.api}.{self.name}"


class ApiRoute(Struct, frozen=True, kw_only=True):
    """An API of a gateway, and the API that its requests reached the upstream in, if any."""

    api: Api
    url: str
    model: str
    upstream_api: Api | None
    proxy: str | None = None  # the variable or setting that put an HTTP proxy in the path
    inexpressible: list[str] = []  # what the upstream's API has no way to say, and was not sent


class GatewayResult(Struct, frozen=True, kw_only=True):
    """All checks of one gateway."""

    name: str
    version: str | None
    verdict: Verdict
    seconds: float
    routes: list[ApiRoute]
    checks: list[CheckResult]


class CheckReport(Struct, frozen=True, kw_only=True):
    """The result of `abreast.check`. Every text in it is redacted."""

    format: int = 1
    abreast_version: str
    started: str
    verdict: Verdict
    only: list[str]  # the patterns that chose the checks; empty if all were run
    unneeded_waivers: list[str]
    gateways: list[GatewayResult]
