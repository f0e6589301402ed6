"""Write a check's request in each API, and the curl line that sends the same bytes."""

import json
import secrets
import shlex
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from abreast.conformance.upstream import marker
from abreast.recipe.placeholders import VARIABLE
from abreast.recipe.proxies import AUTO, NONE, Proxy
from abreast.serving.neutral import Api, Json

# Small, in case a gateway sends the request to a model that is paid for.
OUTPUT_LIMIT = 16

# What curl prints: the reply with its headers, the arrival of each piece, or the time taken.
SHOW_REPLY = "-i"
SHOW_ARRIVALS = "-o /dev/null --trace-time --trace-ascii - | grep 'Recv data'"
SHOW_TIME = r"-o /dev/null -w '%{http_code} %{time_total} s\n'"

_FILLER, _GAP = "filler", "[abreast-filler]"


class Text(NamedTuple):
    """A turn of text."""

    role: Literal["system", "user", "assistant"]
    text: str


class Call(NamedTuple):
    """A call of a tool."""

    id: str
    name: str
    arguments: str


class Result(NamedTuple):
    """What a tool gave back."""

    call_id: str
    text: str


class Tool(NamedTuple):
    """A tool's definition."""

    name: str
    description: str
    parameters: Json


Turn = Text | Call | Result


@dataclass(frozen=True)
class Request:
    """A request. Its first turn is left to the sender, who names the script in it."""

    script: str = "text"
    stream: bool = False
    system: str = ""
    tools: tuple[Tool, ...] = ()
    turns: tuple[Turn, ...] = ()
    fields: Json = field(default_factory=dict)  # of the body; None takes one out
    headers: dict[str, str] = field(default_factory=dict)
    # Fields to add to a block, by its text, or by the name of its tool or the id of its call.
    marks: dict[str, Json] = field(default_factory=dict)
    padded_to: int = 0  # bytes of body

    def marked(self, block: Json, anchor: str) -> Json:
        """Return a block with the fields that belong on it."""
        return block | self.marks.get(anchor, {})

    def content(self, text: str, kind: str) -> str | list[Json]:
        """Return text as it is, or as a block of this kind if it has to carry a mark."""
        return [self.marked({"type": kind, "text": text}, text)] if text in self.marks else text


@dataclass(frozen=True)
class Endpoint:
    """Where one API is served. The `shown_` forms have `${VARIABLE}` in place of every secret."""

    api: Api
    model: str
    shown_url: str
    shown_headers: dict[str, str]
    url: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    ca_file: str | None = None
    shown_ca_file: str | None = None
    proxy: Proxy | None = None
    shown_proxy: str = AUTO  # curl reads the variables itself


class Outgoing:
    """A request, written for an endpoint. A new nonce keeps it out of any cache of replies."""

    def __init__(self, endpoint: Endpoint, request: Request, nonce: str | None = None) -> None:
        self.endpoint, self.request, self.nonce = endpoint, request, nonce or secrets.token_hex(6)
        usual = {"content-type": "application/json", "accept-encoding": "identity"}
        self.headers = usual | request.headers
        head, _, tail = _written(endpoint, request, self.nonce).partition(_GAP)
        padding = max(0, request.padded_to - len(head + tail))
        self.filler = (f"{_FILLER} " * (padding // len(_FILLER) + 1))[:padding]
        self.body = f"{head}{self.filler}{tail}".encode()
        self.shown_body = head + (f"[{padding:,} bytes]" if padding else "") + tail
        self._around_filler = head, tail

    def curl(self, showing: str = SHOW_REPLY) -> str:
        """Return one line for a POSIX shell."""
        words = ["curl -sS -N", _with_variables(self.endpoint.shown_url)]
        if self.endpoint.shown_ca_file:
            words.append(f"--cacert {_with_variables(self.endpoint.shown_ca_file)}")
        if (proxy := self.endpoint.shown_proxy) != AUTO:
            through = f"'' --proxy {_with_variables(proxy)}"
            words.append("--noproxy " + ("'*'" if proxy == NONE else through))
        for name, value in (self.endpoint.shown_headers | self.headers).items():
            words.append(f"-H {_with_variables(f'{name}: {value}')}")
        if not self.filler:
            return " ".join([*words, f"-d {shlex.quote(self.shown_body)}", showing])
        head, tail = (f"printf %s {shlex.quote(text)}" for text in self._around_filler)
        filler = rf"yes {_FILLER} | head -c {len(self.filler)} | tr '\n' ' '"
        body = f"{{ {head}; {filler}; {tail}; }} |"
        return " ".join([body, *words, "-H expect: --data-binary @-", showing])


def _written(endpoint: Endpoint, request: Request, nonce: str) -> str:
    """Return a body, with the script's marker as its first turn."""
    opening = marker(request.script, nonce) + (f" {_GAP}." if request.padded_to else "")
    turns = request.turns
    if turns and isinstance(turns[0], Text) and turns[0].role == "user":
        opening, turns = f"{opening} {turns[0].text}", turns[1:]
    written = _WRITERS[endpoint.api](replace(request, turns=(Text("user", opening), *turns)))
    fields: Json = {"model": endpoint.model} | written | request.fields
    kept = {name: value for name, value in fields.items() if value is not None}
    return json.dumps(kept, separators=(",", ":"))  # ASCII, which survives any terminal


def _with_variables(template: str) -> str:
    """Quote text as one word, in which the shell fills each `${VARIABLE}`."""
    parts = VARIABLE.split(template)
    return "".join(
        f'"${part}"' if index % 2 else shlex.quote(part.replace("$${", "${"))
        for index, part in enumerate(parts)
        if part
    )


def _chat(request: Request) -> Json:
    def message(turn: Turn) -> Json:
        if isinstance(turn, Call):
            function = {"name": turn.name, "arguments": turn.arguments}
            call = {"id": turn.id, "type": "function", "function": function}
            calls = [request.marked(call, turn.id)]
            return {"role": "assistant", "content": None, "tool_calls": calls}
        content = request.content(turn.text, "text")
        if isinstance(turn, Result):
            return {"role": "tool", "tool_call_id": turn.call_id, "content": content}
        return {"role": turn.role, "content": content}

    system = [Text("system", request.system)] if request.system else []
    tools = [
        request.marked({"type": "function", "function": t._asdict()}, t.name) for t in request.tools
    ]
    return {
        "messages": list(map(message, (*system, *request.turns))),
        "tools": tools or None,
        "stream": request.stream or None,
        "stream_options": {"include_usage": True} if request.stream else None,
        "max_completion_tokens": OUTPUT_LIMIT,
    }


def _responses(request: Request) -> Json:
    def item(turn: Turn) -> Json:
        if isinstance(turn, Call):
            called = {"call_id": turn.id, "name": turn.name, "arguments": turn.arguments}
            return {"type": "function_call"} | called
        content = request.content(turn.text, "input_text")
        if isinstance(turn, Result):
            return {"type": "function_call_output", "call_id": turn.call_id, "output": content}
        return {"role": turn.role, "content": content}

    # `instructions` is plain text, and takes no mark.
    system = [Text("system", request.system)] if request.system in request.marks else []
    return {
        "input": list(map(item, (*system, *request.turns))),
        "instructions": None if system else request.system or None,
        "tools": [{"type": "function"} | tool._asdict() for tool in request.tools] or None,
        "stream": request.stream or None,
        "max_output_tokens": OUTPUT_LIMIT,
    }


def _messages(request: Request) -> Json:
    def message(turn: Turn) -> Json:
        if isinstance(turn, Call):
            use = {"type": "tool_use", "id": turn.id, "name": turn.name}
            use["input"] = json.loads(turn.arguments)
            return {"role": "assistant", "content": [request.marked(use, turn.id)]}
        if isinstance(turn, Result):
            result = {"type": "tool_result", "tool_use_id": turn.call_id, "content": turn.text}
            return {"role": "user", "content": [request.marked(result, turn.text)]}
        return {"role": turn.role, "content": request.content(turn.text, "text")}

    tools = [
        request.marked({"name": name, "description": description, "input_schema": schema}, name)
        for name, description, schema in request.tools
    ]
    return {
        "messages": list(map(message, request.turns)),
        "system": request.content(request.system, "text") or None,
        "tools": tools or None,
        "stream": request.stream or None,
        "max_tokens": OUTPUT_LIMIT,
    }


# Each returns a body without its model. A field that is None is left out.
_WRITERS = {"chat": _chat, "responses": _responses, "messages": _messages}
