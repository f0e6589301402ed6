"""Mooncake's traces: requests with real hash ids, and no sessions, models or durations."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from abreast.workload.traces import blocks
from abreast.workload.traces.calls import BLOCK_SIZE, LoggedCall
from abreast.workload.traces.logs.files import LogFile, Skip, Tokens
from abreast.workload.traces.logs.spool import Found

MARK = rb'"input_length"\s*:'

_BLOCK_TOKENS = 512
_SPLIT = _BLOCK_TOKENS // BLOCK_SIZE


class _Request(Struct):
    timestamp: float  # milliseconds from the start of the file
    input_length: Tokens
    output_length: Tokens
    hash_ids: list[int] = []


def read(logs: Sequence[LogFile]) -> Iterator[Found]:
    """Yield the requests. Those that share more than the first block, as all do, are a session."""
    for file, log in enumerate(logs):
        for number, request in enumerate(log.records(_Request)):
            ids, tokens = request.hash_ids, request.input_length
            if ids and len(ids) not in (tokens // _BLOCK_TOKENS, -(-tokens // _BLOCK_TOKENS)):
                log.skip(Skip.OTHER_BLOCKS)
                continue
            runs = tuple((first * _SPLIT, stop * _SPLIT) for first, stop in blocks.extend((), ids))
            call = LoggedCall(
                session=f"{file} {ids[:2] if len(ids) > 1 else number}",
                start_s=request.timestamp / 1000,
                input_tokens=tokens,
                output_tokens=request.output_length,
                blocks=blocks.head(runs, tokens // BLOCK_SIZE),
            )
            # Equal lines are separate calls, unless they have the same place in a copy of the file.
            yield Found(f"{number} {request.timestamp} {tokens} {call.output_tokens}", call)
