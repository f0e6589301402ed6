"""The JSONL files of a NeMo Gym result folder, as typed rows."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Annotated, Any, NamedTuple, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from abreast.errors import EvidenceError
from abreast.files.compression import READ_ERRORS, locate, open_bytes

INPUTS = "rollouts_materialized_inputs.jsonl"
ROLLOUTS = "rollouts.jsonl"
FAILURES = "rollouts_failures.jsonl"
CAPTURES = "model-calls"
CONDITION = "switchyard-condition.json"

RESTORE = "Restore the file as NeMo Gym wrote it, or run that condition again."

Whole = Annotated[int, Meta(ge=0, lt=2**40)]
Time = Annotated[float, Meta(ge=0, lt=2**33)]

T = TypeVar("T")


class Key(NamedTuple):
    """A rollout's identity."""

    task: int
    repeat: int

    def __str__(self) -> str:
        return f"task {self.task}, repeat {self.repeat}"


class Keyed(Struct, kw_only=True):
    """What every row has. `attempt` rises when `gym eval run --resume` tries a failure again."""

    task: Whole = field(name="_ng_task_index")
    repeat: Whole = field(name="_ng_rollout_index")
    attempt: Whole = field(name="_ng_attempt_index", default=0)

    @property
    def key(self) -> Key:
        """The task and the repeat."""
        return Key(self.task, self.repeat)

    @property
    def rollout_id(self) -> str:
        """The name of this attempt's capture file, and its session id at Switchyard."""
        return f"{self.task}-{self.repeat}" + (f"-a{self.attempt}" if self.attempt else "")


class Call(Struct, kw_only=True):
    """One model call, as Gym's capture middleware saw it. Its retries lie inside it."""

    status_code: Whole | None = None
    started_at: Time | None = None
    model: str | None = None
    response_id: str | None = None
    finish_reason: str | None = None


class FailedCall(Call, kw_only=True):
    """A line of a capture file, which is all that tells a failure's true status."""

    latency_ms: Time | None = None
    response_raw: str | None = None


class Totals(Struct, kw_only=True):
    """The sums over a rollout's calls."""

    tokens_in: Whole | None = None
    tokens_out: Whole | None = None
    tokens_reasoning: Whole | None = None
    cached_tokens: Whole | None = None
    latency_total_ms: Time | None = None


class Capture(Struct, kw_only=True):
    """What Gym adds to a rollout when observability is on."""

    metrics: Totals = field(default_factory=Totals)
    calls: list[Call] = []


class Rollout(Keyed, kw_only=True):
    """A row of the rollouts or of the failure sidecar."""

    reward: float | None = None
    mask_sample: bool = False
    extracted_answer: Any = msgspec.UNSET  # not every benchmark has one
    responses_create_params: Any = None
    response: dict[str, Any] | None = None
    capture: Capture = field(name="ng_model_call_capture", default_factory=Capture)
    failure_class: str | None = field(name="_ng_failure_class", default=None)
    failure_type: str | None = field(name="_ng_failure_type", default=None)

    @property
    def failed(self) -> bool:
        """Whether it has no reward that counts. Gym masks one that it does not trust itself."""
        return self.failure_class is not None or self.mask_sample


@contextlib.contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """Open one of a folder's files, and refuse the folder if reading it fails."""
    try:
        with open_bytes(path) as file:
            yield file
    except READ_ERRORS as error:
        problem = f"cannot be read ({getattr(error, 'strerror', None) or error})"
        raise EvidenceError(problem, place=str(path), fix=RESTORE) from None


def objects_in(folder: Path, name: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each line's place and JSON object. A file that is absent has none."""
    if path := locate(folder, name):
        with opened(path) as file:
            for number, line in enumerate(file, 1):
                if line.strip():
                    yield (place := f"{path}:{number}"), object_in(line, place)


def object_in(data: bytes, place: str) -> dict[str, Any]:
    """Decode a JSON object. NaN gets through, so that a refusal can name the field it is in."""
    try:
        value = json.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise EvidenceError("this is not UTF-8 text", place=place, fix=RESTORE) from None
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise EvidenceError("this is not a JSON object", place=place, fix=RESTORE)
    return value


def typed(value: dict[str, Any], kind: type[T], place: str) -> T:
    """Check an object's fields, and refuse it if one is not what Gym writes."""
    try:
        return msgspec.convert(value, kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        problem = f"this is not as NeMo Gym writes it ({error})"
        raise EvidenceError(problem, place=place, fix=RESTORE) from None
