"""The harness's own account of a run, `profile_export_aiperf.json`: its figures and its config."""

import codecs
import re
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec
from msgspec import Struct

from abreast.errors import InputError
from abreast.files.compression import READ_ERRORS, open_bytes
from abreast.integrations.agentx.config_reader import joined_url

UNREADABLE = (*READ_ERRORS, msgspec.DecodeError, UnicodeDecodeError, RecursionError)
RESTORE = "Use the file as the harness wrote it."

_OFFICIAL_CORPUS = re.compile(
    r"semianalysisai/cc-traces-weka-062126|semianalysis_cc_traces_weka_(with_subagents|\d{6})\w*"
)


class _Figure(Struct, frozen=True):
    avg: float | None = None

    @property
    def count(self) -> int:
        return round(self.avg or 0)  # a counter is left out until it has counted something


class _Submission(Struct, frozen=True):
    """Whether the run kept its scenario's rules."""

    scenario: str | None = None
    submission_valid: bool | None = None  # None without a scenario
    submission_invalid_reasons: tuple[str, ...] = ()


class _RunInfo(Struct, frozen=True):
    random_seed: int | None = None


class HarnessSummary(Struct, frozen=True):
    """The file, under its own names. Its counts leave out warm-up."""

    aiperf_version: str | None = None
    benchmark_id: str | None = None
    was_cancelled: bool | None = None
    input_config: dict[str, Any] = {}  # holds paths, and may hold secrets
    run_info: _RunInfo = _RunInfo()
    metadata: _Submission = _Submission()
    request_count: _Figure = _Figure()
    error_request_count: _Figure = _Figure()
    skipped_context_overflow_count: _Figure = _Figure()  # in neither count above, and in no row
    output_token_throughput: _Figure = _Figure()  # over the phase's wall time, idle waits included
    theoretical_prefix_cache_hit: _Figure = _Figure()  # in percent


def read_summary(path: Path) -> HarnessSummary:
    """Read a summary file."""
    try:
        with open_bytes(path) as file:
            data = file.read().removeprefix(codecs.BOM_UTF8)
        fields = msgspec.json.decode(data, type=dict).items()
        return msgspec.convert({k: v for k, v in fields if v is not None}, HarnessSummary)
    except UNREADABLE as error:
        problem = f"is not a harness summary ({error})"
        raise InputError(problem, place=str(path), fix=RESTORE) from None


class _Model(Struct, frozen=True):
    name: str


class _Models(Struct, frozen=True):
    items: list[_Model] = []


class _Endpoint(Struct, frozen=True):
    """Where requests went, and in what form."""

    urls: list[str] = []
    path: str | None = None
    type: str = "chat"
    streaming: bool = False
    extra: Any = None


class Phase(Struct, frozen=True):
    """A stretch of load, which ends at whichever of its limits comes first."""

    name: str = "profiling"
    kind: str | None = None
    type: str = "concurrency"
    concurrency: int | None = None
    rate: float | None = None
    duration: float | None = None
    sessions: int | None = None
    requests: int | None = None
    timing_mode: str | None = None
    trajectory_start_min_ratio: float | None = None
    trajectory_start_max_ratio: float | None = None
    system_idle_gap_cap_seconds: float | None = None

    @property
    def timed_s(self) -> float | None:
        """Its length, if nothing else could end it."""
        return None if self.sessions or self.requests else self.duration


class Config(Struct, frozen=True):
    """What the run was asked to do. The harness leaves out every setting that is at its default."""

    models: _Models = _Models()
    endpoint: _Endpoint = _Endpoint()
    datasets: list[dict[str, Any]] = []
    phases: list[Phase] = []
    scenario: str | None = None

    @property
    def model(self) -> str | None:
        """The model that was asked for. The harness may take turns among several."""
        return "+".join(item.name for item in self.models.items) or None

    @property
    def url(self) -> str | None:
        """The first address. The harness may take turns among several."""
        try:
            return joined_url(self.endpoint.urls[0], self.endpoint.path)
        except (IndexError, ValueError):
            return None

    @property
    def measured_phases(self) -> list[Phase]:
        """The phases other than warm-up."""
        return [phase for phase in self.phases if (phase.kind or phase.name) != "warmup"]

    @property
    def phase(self) -> Phase:
        """The measured phase."""
        return next(iter(self.measured_phases), Phase())

    @property
    def concurrency(self) -> int | None:
        """The limit on simultaneous sessions, which a phase at a fixed rate may not have."""
        is_closed_loop = bool(self.phases) and self.phase.type == "concurrency"
        return self.phase.concurrency or (1 if is_closed_loop else None)

    @property
    def dataset(self) -> dict[str, Any]:
        """The settings that decide what is sent, without those that depend on the machine."""
        first: dict[str, Any] = next(iter(self.datasets), {})
        return {
            key: PurePosixPath(value).name if _is_path(key, value) else value
            for key, value in first.items()
            if key not in ("name", "cache_bust", "headers", "extra")
        }

    @property
    def dataset_name(self) -> str:
        """A short name for the data set."""
        names = map(self.dataset.get, ("path", "file", "hf_weka_dataset", "dataset", "type"))
        return str(next(filter(None, names), "unknown"))

    @property
    def has_official_corpus(self) -> bool:
        """Whether the data set is named as one that InferenceX's scenario accepts."""
        name = self.dataset_name if self.dataset.get("type") == "public" else ""
        return _OFFICIAL_CORPUS.fullmatch(name) is not None

    @property
    def busts_cache(self) -> bool:
        """Whether prompts carry a marker that is new in every run."""
        setting = next(iter(self.datasets), {}).get("cache_bust")
        target = setting.get("target") if isinstance(setting, dict) else setting
        return bool(self.scenario) or target not in (None, "none")


def config_of(summary: HarnessSummary, place: str) -> Config:
    """Return a run's config."""
    try:
        config = msgspec.convert(_in_current_form(summary.input_config), Config)
    except msgspec.ValidationError as error:
        raise InputError(f"its config cannot be read ({error})", place=place, fix=RESTORE) from None
    if len(config.measured_phases) > 1:
        problem = f"this run has {len(config.measured_phases)} profiling phases, and an arm has one"
        raise InputError(problem, place=place, fix="Run each phase into a folder of its own.")
    return config


def _in_current_form(config: dict[str, Any]) -> dict[str, Any]:
    """AIPerf's earlier releases had one load generator, and the models under `endpoint`."""
    endpoint = config.get("endpoint")
    if not (isinstance(endpoint, dict) and isinstance(endpoint.get("model_names"), list)):
        return config
    load = config["loadgen"] if isinstance(config.get("loadgen"), dict) else {}
    phase = {
        "type": "rate" if load.get("request_rate") else "concurrency",
        "rate": load.get("request_rate"),
        "concurrency": load.get("concurrency"),
        "duration": load.get("benchmark_duration"),
        "requests": load.get("request_count"),
    }
    return {
        "models": {"items": [{"name": name} for name in endpoint["model_names"]]},
        "endpoint": ({"urls": [endpoint["url"]]} if "url" in endpoint else {}) | endpoint,
        "datasets": [config.get("input") or {}],
        "phases": [phase],
    }


def _is_path(key: str, value: Any) -> bool:
    on_the_hub = key == "hf_weka_dataset" and not str(value).startswith((".", "/"))
    return isinstance(value, str) and key in ("path", "file", "hf_weka_dataset") and not on_the_hub
