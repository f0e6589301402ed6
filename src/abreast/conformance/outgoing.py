"""Write a check's request in each API, and the curl line that sends the same bytes."""

import json
import secrets
import shlex
from dataclasses import dataclass, field
from typing import NamedTuple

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

OPENING = "[abreast-opening]"  # stands in a body for the words that choose the script

_FIRST_TURN = [{"role": "user", "content": OPENING}]
_FILLER, _GAP = "filler", "[abreast-filler]"


class Call(NamedTuple):
    """A call of a tool."""

    id: str
    name: str
    arguments: str


class Tool(NamedTuple):
    """A tool's definition."""

    name: str
    description: str
    parameters: Json


@dataclass(frozen=True)
class Request:
    """A request. Unless its fields say otherwise, it has one turn, which is `OPENING`."""

    script: str = "text"
    stream: bool = False
    tools: tuple[Tool, ...] = ()
    fields: Json = field(default_factory=dict)  # of the body; None takes one out
    headers: dict[str, str] = field(default_factory=dict)
    padded_to: int = 0  # bytes of body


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
    written = _WRITERS[endpoint.api](request) | {"stream": request.stream or None}
    fields: Json = {"model": endpoint.model} | written | request.fields
    kept = {name: value for name, value in fields.items() if value is not None}
    body = json.dumps(kept, separators=(",", ":"))  # ASCII, which survives any terminal
    return body.replace(OPENING, opening)


def _with_variables(template: str) -> str:
    """Quote text as one word, in which the shell fills each `${VARIABLE}`."""
    parts = VARIABLE.split(template)
    return "".join(
        f'"${part}"' if index % 2 else shlex.quote(part.replace("$${", "${"))
        for index, part in enumerate(parts)
        if part
    )


def _chat(request: Request) -> Json:
    tools = [{"type": "function", "function": tool._asdict()} for tool in request.tools]
    return {
        "messages": _FIRST_TURN,
        "tools": tools or None,
        "stream_options": {"include_usage": True} if request.stream else None,
        "max_completion_tokens": OUTPUT_LIMIT,
    }


def _responses(request: Request) -> Json:
    tools = [{"type": "function"} | tool._asdict() for tool in request.tools]
    return {"input": _FIRST_TURN, "tools": tools or None, "max_output_tokens": OUTPUT_LIMIT}


def _messages(request: Request) -> Json:
    tools = [
        {"name": name, "description": description, "input_schema": schema}
        for name, description, schema in request.tools
    ]
    return {"messages": _FIRST_TURN, "tools": tools or None, "max_tokens": OUTPUT_LIMIT}


# Each returns a body without its model. A field that is None is left out.
_WRITERS = {"chat": _chat, "responses": _responses, "messages": _messages}
