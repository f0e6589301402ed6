"""The content of `summary.json`. Unknown is None, never 0."""

from decimal import Decimal
from typing import Literal

from msgspec import Struct, field

from abreast.evidence.layout import FORMAT
from abreast.recipe.model import RunClass

Verdict = Literal["pass", "fail", "invalid"]
LedgerSource = Literal["prometheus", "file", "provider"]


class Figures(Struct, frozen=True, kw_only=True):
    """A part of the summary."""


class Distribution(Figures, frozen=True, kw_only=True):
    """One metric over successful requests. p90 needs 10 of them and p99 needs 100."""

    count: int = 0
    mean: float | None = None
    p50: float | None = None
    p90: float | None = None
    p99: float | None = None
    max: float | None = None


class Spend(Figures, frozen=True, kw_only=True):
    """What some requests used. A failure without usage may be billed too, and is only counted."""

    requests: int
    failed: int
    requests_without_usage: int
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: Decimal | None


class Point(Figures, frozen=True, kw_only=True):
    """One model, arm and concurrency, without warm-up."""

    model: str
    arm: str
    concurrency: int
    rounds: int  # finished ones
    measured_s: float
    sessions: float  # a session of which half the requests were played counts as a half
    requests: int
    failed: int
    error_rate: float | None
    errors: dict[str, int]
    error_examples: dict[str, str]
    abandoned_turns: int
    failed_priming: int  # which leaves the turns after it a colder cache than planned
    playing_lanes: float | None  # on average, in a run of whole sessions
    served_models: dict[str, int]
    ttft_ms: Distribution
    tpot_ms: Distribution
    e2e_ms: Distribution
    longest_stall_ms: Distribution
    output_tokens_per_s: float | None
    output_tokens_per_s_per_user: float | None  # 1 / the median TPOT
    input_tokens: int | None
    cached_tokens: int | None
    output_tokens: int | None
    cache_read_share: float | None  # of input tokens
    cache_allowed_share: float | None  # what a perfect cache would have read
    requests_without_usage: int
    cost_usd: Decimal | None
    cost_is_upper_bound: bool  # cache reads were not reported, so all input is priced as fresh
    usd_per_million_tokens: float | None  # input plus output
    usd_per_session: float | None  # over the requests that succeeded on every arm
    usd_per_session_is_estimate: bool  # scaled up from parts of sessions
    claimed_cost_usd: Decimal | None
    throttled_s: float
    loop_lag_p90_ms: float | None  # abreast's own, in the worst round
    cpu_share: float | None


class Difference(Figures, frozen=True, kw_only=True):
    """Arm minus baseline over paired requests, with a 95% interval from two rounds on."""

    pairs: int = 0
    delta: float | None = None  # the median; the mean for cost
    low: float | None = None
    high: float | None = None
    mean_delta: float | None = None
    p90_delta: float | None = None
    p99_delta: float | None = None


class PromptSize(Figures, frozen=True, kw_only=True):
    """The overhead on prompts of at least `from_tokens` and under `to_tokens`."""

    from_tokens: int
    to_tokens: int | None
    ttft_ms: Difference
    e2e_ms: Difference


class Comparison(Figures, frozen=True, kw_only=True):
    """One arm against the baseline at one model and concurrency."""

    model: str
    arm: str
    baseline: str
    concurrency: int
    pairs: int  # gave a token on both arms
    failed_pairs: int  # sent on both, failed or empty on one or both
    unmatched: int  # sent on one arm only
    upstream_saturated: bool
    ttft_ms: Difference
    tpot_ms: Difference
    e2e_ms: Difference  # over pairs whose replies are equally long
    cost_usd: Difference  # per request
    by_prompt_size: list[PromptSize]


class Finding(Figures, frozen=True, kw_only=True):
    """A named diagnosis, with its evidence and a next step."""

    code: str
    model: str
    arm: str
    concurrency: int | None
    message: str
    next_step: str
    figures: dict[str, float | None] = {}


class Tallied(Figures, frozen=True, kw_only=True):
    """One figure, by the replies' own usage and by the meter."""

    seen: Decimal | None
    metered: Decimal | None


class LedgerCheck(Figures, frozen=True, kw_only=True):
    """One point against its counters or its provider, or one route against its export."""

    model: str
    arm: str
    concurrency: int | None
    source: LedgerSource
    matches: bool | None
    figures: dict[str, Tallied]
    confirms_cost: bool  # the meter charged what the replies' usage comes to
    usd_per_million_tokens: float | None  # by the meter's own cost and tokens
    models: list[str]  # who answered, where the meter says so
    differing_figures: list[str]
    rows: dict[str, int]  # how many are missing, duplicated and differing
    request_ids: dict[str, list[str]]  # the first few of each
    other_rows: int | None  # of no request in this run
    problem: str | None


class GateResult(Figures, frozen=True, kw_only=True):
    """One gate on one point or comparison. A failed gate on `evidence` makes the run invalid."""

    kind: Literal["evidence", "errors", "recipe"]
    name: str
    model: str | None = None
    arm: str | None = None
    concurrency: int | None = None
    passed: bool
    value: float | None = None
    message: str


class Summary(Figures, frozen=True, kw_only=True):
    """Everything that follows from a run's evidence."""

    format: int = FORMAT
    run_id: str
    name: str
    description: str | None
    recipe_digest: str
    run_class: RunClass = field(name="class")
    stamp: str | None
    verdict: Verdict
    reasons: list[str]  # for a verdict other than `pass`
    publishable: bool
    not_publishable_because: list[str]
    points: list[Point]
    comparisons: list[Comparison]
    ledgers: list[LedgerCheck]
    findings: list[Finding]
    gates: list[GateResult]
    warmup: Spend
    discarded: Spend  # rounds that were broken off and played again
    notes: list[str]
