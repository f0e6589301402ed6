"""What the harness's own summary, `profile_export_aiperf.json`, says about a run."""

import codecs
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from abreast.errors import InputError
from abreast.files.compression import READ_ERRORS, open_bytes


class _Figure(Struct, frozen=True):
    avg: float | None = None


class _Submission(Struct, frozen=True):
    scenario: str | None = None
    submission_valid: bool | None = None
    submission_invalid_reasons: tuple[str, ...] = ()


class _RunInfo(Struct, frozen=True):
    random_seed: int | None = None


class _Document(Struct, frozen=True):
    aiperf_version: str | None = None
    benchmark_id: str | None = None
    was_cancelled: bool | None = None
    input_config: dict[str, Any] = {}
    run_info: _RunInfo | None = None
    metadata: _Submission | None = None
    request_count: _Figure = _Figure()
    error_request_count: _Figure = _Figure()
    context_overflow_count: _Figure = _Figure()
    skipped_context_overflow_count: _Figure = _Figure()
    output_token_throughput: _Figure = _Figure()
    theoretical_prefix_cache_hit: _Figure = _Figure()


class HarnessSummary(Struct, frozen=True, kw_only=True):
    """The harness's own account of a run. Its counts leave out warm-up."""

    version: str | None
    benchmark_id: str | None
    config: dict[str, Any]  # holds paths, and may hold secrets
    seed: int | None
    scenario: str | None
    submission_valid: bool | None  # None without a scenario
    submission_invalid_reasons: tuple[str, ...]
    cancelled: bool
    succeeded: int
    failed: int
    context_overflows: int
    skipped_overflows: int  # those of them that have no row, and are not among the failed
    output_tokens_per_s: float | None  # over the phase's wall time, idle waits included
    ideal_cache_hit_rate: float | None  # from 0 to 1


def read_summary(path: Path) -> HarnessSummary:
    """Read a summary file."""
    try:
        with open_bytes(path) as file:
            found = msgspec.json.decode(file.read().removeprefix(codecs.BOM_UTF8), type=_Document)
    except (*READ_ERRORS, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        problem, fix = (
            f"is not a harness summary ({error})",
            "Use the file as the harness wrote it.",
        )
        raise InputError(problem, place=str(path), fix=fix) from None
    submission, hit_percent = (
        found.metadata or _Submission(),
        found.theoretical_prefix_cache_hit.avg,
    )
    return HarnessSummary(
        version=found.aiperf_version,
        benchmark_id=found.benchmark_id,
        config=found.input_config,
        seed=found.run_info.random_seed if found.run_info else None,
        scenario=submission.scenario,
        submission_valid=submission.submission_valid,
        submission_invalid_reasons=submission.submission_invalid_reasons,
        cancelled=bool(found.was_cancelled),
        succeeded=_count(found.request_count),
        failed=_count(found.error_request_count),
        context_overflows=_count(found.context_overflow_count),
        skipped_overflows=_count(found.skipped_context_overflow_count),
        output_tokens_per_s=found.output_token_throughput.avg,
        ideal_cache_hit_rate=None if hit_percent is None else hit_percent / 100,
    )


def _count(figure: _Figure) -> int:
    return round(figure.avg or 0)  # the harness leaves a counter out until it has counted something
