"""The calls of a recording, a line each as they end, so that a kill loses none that had ended."""

import io
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import msgspec
from msgspec.structs import replace

from abreast.workload.traces.calls import LoggedCall, whole_days_s
from abreast.workload.traces.model_names import ModelNames, is_hidden
from abreast.workload.traces.trace import Document, TraceFile
from abreast.workload.traces.writer import TraceWriter

_DECODER = msgspec.json.Decoder(LoggedCall)


class Journal:
    """Makes calls anonymous, one at a time. Their block ids must be counted, not hashed."""

    def __init__(self, origin_s: float, model_names: Mapping[str, str] | None = None) -> None:
        self.models = ModelNames(model_names)
        self._origin_s = origin_s  # when the recording began, on the clock of its calls
        self._numbers: dict[str, str] = {"": ""}

    def line(self, call: LoggedCall) -> bytes:
        """Return what to append to the file."""
        anonymous = replace(
            call,
            session=self._numbers.setdefault(call.session, str(len(self._numbers))),
            agent=self._numbers.setdefault(call.agent, str(len(self._numbers))),
            start_s=round(call.start_s - self._origin_s, 3),
            end_s=None if call.end_s is None else round(call.end_s - self._origin_s, 3),
            model=self.models(call.model),
        )
        return msgspec.json.encode(anonymous) + b"\n"


def recognises(head: bytes) -> bool:
    """Look for the fields of a call in the first line."""
    line = head.lstrip().partition(b"\n")[0]
    return all(field in line for field in (b'"session"', b'"start_s"', b'"input_tokens"'))


def read(files: Sequence[TraceFile]) -> Iterator[Document | str]:
    """Yield a trace for each session. Each file is a recording of its own."""
    recordings: list[tuple[str, list[LoggedCall]]] = []
    for file in files:
        recordings.append((file.name, calls := []))
        for number, line in enumerate(io.BytesIO(b"".join(file.chunks)), 1):
            try:
                calls.append(_DECODER.decode(line))
            except msgspec.DecodeError:
                if line.strip():
                    yield f"Left out, as it is not a whole call: {file.name}, line {number}."
    recordings = [(name, calls) for name, calls in recordings if calls]
    if len(recordings) > 1:
        yield "Recordings hold no dates, so the period that several cover together is unknown."
    for number, (_, calls) in enumerate(recordings[1:], 2):
        for call in calls:  # each recording numbers its hidden models from 1
            call.model += f".{number}" * is_hidden(call.model)
    writer = TraceWriter({call.model: call.model for _, calls in recordings for call in calls})
    for name, calls in recordings:
        sessions = defaultdict(list)
        for call in calls:
            sessions[call.session].append(call)
        last_s = max(call.end_s or call.start_s for call in calls)
        span_s = whole_days_s(last_s) if len(recordings) == 1 else None
        for session in sessions.values():
            yield from (Document(text, name, 1) for text in writer.session(session, span_s))
