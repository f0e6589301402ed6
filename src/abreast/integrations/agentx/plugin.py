"""The plugin that runs inside the harness. `inputs.py` copies it there; abreast never imports it.

It leaves the harness's requests and clocks alone, and writes the raw export in the harness's
stead. The stock one holds every prompt, and lacks the requests that are cancelled at the end.
"""
# mypy: disable-error-code="import-not-found, misc"

import asyncio
import json
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orjson
import zstandard
from aiperf.dataset.loader.semianalysis_cc_traces_weka import SemiAnalysisCCTracesWekaLoader
from aiperf.transports.aiohttp_transport import AioHttpTransport

_OUTPUT_LIMIT = re.compile(rb'"max_(?:completion_)?tokens":(\d+)')
_CUT_OFF = {"type": "RequestCancellationError", "message": "still running when the harness ended"}
_LONGEST_ERROR = 4096
_ECHO_LENGTH = 32  # this many characters of a prompt in a row are no coincidence
_IDENTITY = (
    "x_request_id",
    "x_correlation_id",
    "root_correlation_id",
    "conversation_id",
    "turn_index",
    "source_trace_id",
    "credit_issued_ns",
)


class WitnessTransport(AioHttpTransport):
    """The stock transport, which also writes a row for every request that leaves.

    While a request is in flight its row lies in a file of its own, in case the harness is killed.
    """

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
        self._rows = os.open(os.environ["ABREAST_ROWS"], flags, 0o600)
        self._in_flight = Path(os.environ["ABREAST_IN_FLIGHT"])
        self._compressor = zstandard.ZstdCompressor(level=1)

    def get_transport_headers(self, request_info: Any) -> dict[str, str]:
        """Tell the relay, and nobody else, whether a request is part of the warm-up."""
        headers: dict[str, str] = super().get_transport_headers(request_info)
        if name := os.environ.get("ABREAST_PHASE_HEADER"):
            headers[name] = str(request_info.credit_phase)
        return headers

    async def send_request(self, request_info: Any, payload: bytes, **options: Any) -> Any:
        """Send as usual. All writing lies outside the time that the harness measures."""
        row = _cut_off_row(request_info, payload)
        pending = self._in_flight / request_info.x_request_id
        pending.write_bytes(orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE))
        try:
            record = await super().send_request(request_info, payload, **options)
        except asyncio.CancelledError:
            row["metadata"]["request_end_ns"] = time.time_ns()
            self._settle(row, pending)
            raise
        if record.error:  # before the harness copies it into its own files
            record.error.message = _without_echo(record.error.message, payload)
        self._settle(_completed(row, record, payload), pending)
        return record

    def _settle(self, row: dict[str, Any], pending: Path) -> None:
        # One frame in one write, so that the rows of several workers cannot mix.
        line = orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE)
        os.write(self._rows, self._compressor.compress(line))
        pending.unlink()


class PinnedCorpusLoader(SemiAnalysisCCTracesWekaLoader):
    """The stock loader of a published corpus, reading the revision that abreast has checked."""

    def _load_hf_dataset(self) -> "_Traces":
        return _Traces(sorted(Path("traces").iterdir()))


class _Traces:
    def __init__(self, files: list[Path]) -> None:
        self._files = files

    def __len__(self) -> int:
        return len(self._files)

    def __iter__(self) -> Iterator[Any]:
        return (orjson.loads(file.read_bytes()) for file in self._files)


def _cut_off_row(request_info: Any, payload: bytes) -> dict[str, Any]:
    """Return the row of a request that has left and is never answered."""
    now, limit = time.time_ns(), _OUTPUT_LIMIT.search(payload)
    metadata = {name: getattr(request_info, name) for name in _IDENTITY} | {
        "session_num": request_info.credit_num,
        "benchmark_phase": str(request_info.credit_phase),
        "request_start_ns": now,
        "request_end_ns": now,
    }
    return {
        "metadata": metadata,
        "payload": {"stream": True, "max_tokens": limit and int(limit[1])},
        "start_perf_ns": 0,
        "responses": [],
        "error": _CUT_OFF,
    }


def _completed(row: dict[str, Any], record: Any, payload: bytes) -> dict[str, Any]:
    def wall_ns(perf_ns: int | None) -> int | None:
        return perf_ns and record.timestamp_ns + perf_ns - record.start_perf_ns

    times = {
        "request_start_ns": record.timestamp_ns,
        "request_ack_ns": wall_ns(record.recv_start_perf_ns),
        "request_end_ns": wall_ns(record.end_perf_ns) or time.time_ns(),
    }
    responses = orjson.dumps(record.responses, default=repr)
    if b'\\"error\\"' in responses:
        responses = orjson.dumps(_without_echoes(orjson.loads(responses), payload))
    error = record.error
    return row | {
        "metadata": row["metadata"] | times,
        "start_perf_ns": record.start_perf_ns,
        "responses": orjson.Fragment(responses),
        "status": record.status,
        "response_headers": {
            str(name): value.encode(errors="replace").decode()
            for name, value in (getattr(record.trace_data, "response_headers", None) or {}).items()
        },
        "error": error and {"code": error.code, "type": error.type, "message": error.message},
    }


def _without_echoes(responses: list[dict[str, Any]], payload: bytes) -> list[dict[str, Any]]:
    for response in responses:
        for holder in (response, *response.get("packets", ())):
            key = "value" if "value" in holder else "text"
            if '"error"' in (holder.get(key) or ""):
                holder[key] = _without_echo(holder[key], payload)
    return responses


def _without_echo(text: str, payload: bytes) -> str:
    """Take out of a server's error whatever it repeats of the request's messages."""
    if len(text) < _ECHO_LENGTH:
        return text
    prompt = "\n".join(message["content"] for message in orjson.loads(payload)["messages"])

    def cleaned(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: cleaned(item) for key, item in value.items()}
        if isinstance(value, list):
            return [cleaned(item) for item in value[:_ECHO_LENGTH]]
        return _elided(value[:_LONGEST_ERROR], prompt) if isinstance(value, str) else value

    try:
        parsed = orjson.loads(text)
    except orjson.JSONDecodeError:
        parsed = text
    if (clean := cleaned(parsed)) == parsed:
        return text
    return clean if isinstance(clean, str) else json.dumps(clean)


def _elided(text: str, prompt: str) -> str:
    """Keep the words before an echo begins. Servers quote as it is, as JSON or as Python does."""
    if len(text) < _ECHO_LENGTH:
        return text
    spellings = (prompt, json.dumps(prompt), repr(prompt))

    def echoes(start: int, end: int) -> bool:
        return any(text[start:end] in spelling for spelling in spellings)

    for end in range(_ECHO_LENGTH, len(text) + 1, _ECHO_LENGTH):
        if echoes(start := end - _ECHO_LENGTH, end):
            while start and echoes(start - 1, end):
                start -= 1
            return f"{text[:start]}[prompt]"
    return text
