"""A run as InferenceX's aggregate JSON: one object for each point."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import asdict

from abreast.analysis.aggregate import request_metrics
from abreast.analysis.arranged import Analysis
from abreast.analysis.statistics import total
from abreast.analysis.summary import Point, Summary
from abreast.analysis.table import PointKey
from abreast.report.answer import findings_on

_Size = Annotated[int, Meta(ge=1, le=10**12)]


class Deployment(Struct, frozen=True, kw_only=True):
    """What an aggregate says about the server. No request shows it, so the user has to."""

    hw: str | None = None
    image: str | None = None
    infmax_model_prefix: str | None = None
    framework: str | None = None
    precision: str | None = None
    spec_decoding: str | None = None
    disagg: bool | None = None
    is_multinode: bool | None = None
    num_gpus: _Size | None = None
    tp: _Size | None = None
    pp: _Size | None = None
    ep: _Size | None = None
    dcp_size: _Size | None = None
    pcp_size: _Size | None = None
    dp_attention: str | None = None
    kv_offloading: str | None = None
    kv_offload_backend: str | None = None
    allocated_cpu_dram_gb: Annotated[int, Meta(ge=0, le=10**12)] | None = None
    kv_cache_pool_tokens: _Size | None = None


def to_inferencex(
    analysis: Analysis, summary: Summary, deployment: Deployment
) -> list[dict[str, Any]]:
    """Return an aggregate for each point of the summary."""
    records, warmup = Counter[PointKey](), Counter[PointKey]()
    errors: dict[PointKey, Counter[str]] = defaultdict(Counter)
    for record in analysis.run.records():
        key = PointKey(record.model, record.arm, record.concurrency)
        records[key] += 1
        warmup[key] += record.phase == "warmup"
        if not record.ok:
            errors[key][record.error_kind or "unknown"] += 1
    aggregates = []
    for point in summary.points:
        key = PointKey(point.model, point.arm, point.concurrency)
        good = analysis.points[key].measured.succeeded()
        aggregate = {
            "model": point.model,
            "arm": point.arm,
            "conc": point.concurrency,
            "scenario_type": "agentic-coding" if summary.workload == "traces" else "graded-tasks",
            "recipe_fingerprint": summary.recipe_digest,
            **asdict(deployment),
            "num_requests_total": records[key],
            "num_requests_successful": len(good),
            "request_accounting": {
                "records_total": records[key],
                "records_profiled": len(good),
                "records_dropped_total": records[key] - len(good),
                "records_warmup_dropped": warmup[key],
                "records_error_dropped": errors[key].total(),
                "error_categories": dict(errors[key]),
            },
            "request_metrics": request_metrics(good, _ideal_hit_rate(point), deployment.num_gpus),
            "server_metrics": {
                "present": False,
                "tokens": {
                    "prompt_total": total(good.input_tokens),
                    "generation_total": total(good.output_tokens),
                    "requests_completed": len(good),
                },
            },
            "warnings": list(_warnings(summary, point)),
            "abreast": {
                "run_id": summary.run_id,
                "engine": summary.engine,
                "verdict": summary.verdict,
                "publishable": summary.publishable,
                "stamp": summary.stamp,
            },
        }
        aggregates.append(aggregate)
    return aggregates


def _ideal_hit_rate(point: Point) -> float | None:
    theirs = point.harness.theoretical_cache_hit_rate if point.harness else None
    return point.cache_allowed_share if theirs is None else theirs


def _warnings(summary: Summary, point: Point) -> Iterator[str]:
    yield "Exported by abreast, with no server metrics. This is not an InferenceX submission."
    if summary.verdict == "invalid":
        yield f"The run is invalid: {', '.join(summary.reasons)}."
    for finding in findings_on(summary, point):
        yield f"{finding.code}: {finding.message}"
        if finding.code == "buffering":
            yield "`itl`, `tpot` and `intvty` count tokens that were held back as fast ones."
