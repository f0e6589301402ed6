"""OpenTelemetry's GenAI spans, as OTLP JSON. A span is exported before its parent."""

import functools
import sqlite3
from collections.abc import Iterator, Sequence

import msgspec
from msgspec import Struct, field

from abreast.workload.traces.calls import LoggedCall, cache_use
from abreast.workload.traces.logs.files import LogFile, Skip
from abreast.workload.traces.logs.spool import Found, temporary_database
from abreast.workload.traces.logs.threads import ancestry

MARK = rb'"resourceSpans"\s*:'

_OPERATIONS = {
    *("chat", "text_completion", "generate_content"),
    # LiteLLM writes its own names. Emitters that are older than the attribute write none.
    *("acompletion", "atext_completion", "anthropic_messages", "responses", "aresponses", None),
}


class _Value(Struct, rename="camel"):
    string_value: str | None = None
    int_value: int | None = None
    double_value: float | None = None


class _Attribute(Struct):
    key: str
    value: _Value = field(default_factory=_Value)


class _Span(Struct, rename="camel"):
    trace_id: str
    span_id: str
    parent_span_id: str | None = None
    start_time_unix_nano: int = 0
    end_time_unix_nano: int = 0
    attributes: list[_Attribute] = []


class _Scope(Struct):
    spans: list[_Span] = []


class _Resource(Struct, rename="camel"):
    scope_spans: list[_Scope] = []


class _Export(Struct, rename="camel"):
    resource_spans: list[_Resource] | None = None


class _GenAI(dict[str, _Value]):
    """A span's attributes, by their names after `gen_ai.`."""

    def text(self, name: str) -> str | None:
        return self[name].string_value if name in self else None

    def tokens(self, *names: str) -> int | None:
        for value in filter(None, (self.get(f"usage.{name}") for name in names)):
            for number in (value.int_value, value.double_value, value.string_value):
                if (digits := str(number).removesuffix(".0")).isdecimal():
                    return int(digits[:20])
        return None


def read(logs: Sequence[LogFile]) -> Iterator[Found]:
    """Yield the spans of model calls. An agent's span repeats their sums, and only groups them."""
    with temporary_database() as held:
        held.execute("CREATE TABLE spans (id PRIMARY KEY, parent, conversation, is_agent)")
        held.execute("CREATE TABLE calls (id, parent, response, call)")
        for log in logs:
            for export in log.records(_Export):
                if export.resource_spans is None:
                    log.skip(Skip.UNKNOWN)
                for resource in export.resource_spans or ():
                    for span in (span for scope in resource.scope_spans for span in scope.spans):
                        _hold(span, log, held)

        @functools.lru_cache(4096)
        def row(name: str) -> tuple[str | None, str | None, bool]:
            query = "SELECT parent, conversation, is_agent FROM spans WHERE id = ?"
            return held.execute(query, (name,)).fetchone() or (None, None, False)

        # A framework's span around its client's own is the same call, so the inner one stands.
        wrappers = "SELECT parent FROM calls WHERE parent NOTNULL"
        query = f"SELECT id, response, call, id IN ({wrappers}) FROM calls"
        for name, response, text, is_wrapper in held.execute(query):
            if is_wrapper:
                logs[0].tally.add(Skip.REPEATED)
                continue
            call = msgspec.json.decode(text, type=LoggedCall)
            line = ancestry(name, lambda each: row(each)[0])
            agents = [each for each in line if row(each)[2]]
            conversations = (row(each)[1] for each in reversed(line))
            call.session = next(filter(None, conversations), call.session)
            call.agent = agents[0] if len(agents) > 1 else ""
            tokens = f"{call.input_tokens} {call.output_tokens}"
            yield Found(f"{response} {tokens}" if response else name, call)


def _hold(span: _Span, log: LogFile, held: sqlite3.Connection) -> None:
    about = _GenAI({a.key[7:]: a.value for a in span.attributes if a.key.startswith("gen_ai.")})
    name, operation = f"{span.trace_id} {span.span_id}", about.text("operation.name")
    parent = f"{span.trace_id} {span.parent_span_id}" if span.parent_span_id else None
    row = name, parent, about.text("conversation.id"), operation == "invoke_agent"
    held.execute("INSERT OR IGNORE INTO spans VALUES (?, ?, ?, ?)", row)
    if operation not in _OPERATIONS:
        return
    tokens = about.tokens("input_tokens", "prompt_tokens")
    output_tokens = about.tokens("output_tokens", "completion_tokens")
    if not tokens or output_tokens is None:
        if operation:
            log.skip(Skip.NO_USAGE)
        return
    call = LoggedCall(
        session=span.trace_id,
        start_s=span.start_time_unix_nano / 10**9,
        end_s=span.end_time_unix_nano / 10**9,
        model=about.text("response.model") or about.text("request.model") or "",
        input_tokens=tokens,
        output_tokens=output_tokens,
        interleaved=True,
        cache=cache_use(
            about.tokens("cache_read.input_tokens", "cache_read_input_tokens"),
            about.tokens("cache_creation.input_tokens", "cache_creation_input_tokens"),
        ),
    )
    values = name, parent, about.text("response.id"), msgspec.json.encode(call)
    held.execute("INSERT INTO calls VALUES (?, ?, ?, ?)", values)
