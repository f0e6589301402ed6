"""A request that is ready to go, and the curl line that sends the same bytes."""

import json
import shlex
from dataclasses import dataclass, field, replace

from abreast.conformance import scripts
from abreast.conformance.conversation import Api, Ask, Json, Said
from abreast.conformance.dialects import DIALECTS
from abreast.recipe.placeholders import VARIABLE

# What curl prints: the reply with its headers, the arrival of each piece, or the time taken.
SHOW_REPLY = "-i"
SHOW_ARRIVALS = "-o /dev/null --trace-time --trace-ascii - | grep 'Recv data'"
SHOW_TIME = r"-o /dev/null -w '%{http_code} %{time_total} s\n'"

_FILLER, _GAP = "filler", "[filler]"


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


@dataclass(frozen=True)
class Outgoing:
    """A request. Its body is `head`, then `padding` bytes of filler, then `tail`."""

    endpoint: Endpoint
    ask: Ask
    nonce: str
    head: str
    padding: int
    tail: str

    @property
    def filler(self) -> str:
        """The text that brings the body to its size."""
        return (f"{_FILLER} " * (self.padding // len(_FILLER) + 1))[: self.padding]

    @property
    def body(self) -> bytes:
        """The bytes to send."""
        return f"{self.head}{self.filler}{self.tail}".encode()

    @property
    def shown_body(self) -> str:
        """The body, with a note in place of its filler."""
        return self.head + (f"[{self.padding:,} bytes]" if self.padding else "") + self.tail

    @property
    def headers(self) -> dict[str, str]:
        """The headers that are this request's own."""
        usual = {"content-type": "application/json", "accept-encoding": "identity"}
        return usual | self.ask.headers

    def curl(self, showing: str = SHOW_REPLY) -> str:
        """Return one line for a POSIX shell."""
        words = ["curl -sS -N", _with_variables(self.endpoint.shown_url)]
        if self.endpoint.shown_ca_file:
            words.append(f"--cacert {_with_variables(self.endpoint.shown_ca_file)}")
        for name, value in (self.endpoint.shown_headers | self.headers).items():
            words.append(f"-H {_with_variables(f'{name}: {value}')}")
        if not self.padding:
            return " ".join([*words, f"-d {shlex.quote(self.head + self.tail)}", showing])
        head, tail = (f"printf %s {shlex.quote(text)}" for text in (self.head, self.tail))
        filler = rf"yes {_FILLER} | head -c {self.padding} | tr '\n' ' '"
        body = f"{{ {head}; {filler}; {tail}; }} |"
        return " ".join([body, *words, "-H expect: --data-binary @-", showing])


def prepare(endpoint: Endpoint, ask: Ask, nonce: str) -> Outgoing:
    """Spell a request for an endpoint, with the script's marker as its first turn."""
    opening = scripts.marker(ask.script, nonce) + (f" {_GAP}." if ask.padded_to else "")
    turns = ask.turns
    if turns and isinstance(turns[0], Said) and turns[0].role == "user":
        opening, turns = f"{opening} {turns[0].text}", turns[1:]
    spelled = DIALECTS[endpoint.api].request(replace(ask, turns=(Said("user", opening), *turns)))
    fields: Json = {"model": endpoint.model} | spelled | ask.fields
    kept = {name: value for name, value in fields.items() if value is not None}
    text = json.dumps(kept, separators=(",", ":"))  # ASCII, which survives any terminal
    if not ask.padded_to:
        return Outgoing(endpoint, ask, nonce, text, 0, "")
    head, _, tail = text.rpartition(_GAP)
    return Outgoing(endpoint, ask, nonce, head, max(0, ask.padded_to - len(head + tail)), tail)


def _with_variables(template: str) -> str:
    """Quote text as one word, in which the shell fills each `${VARIABLE}`."""
    parts = VARIABLE.split(template)
    return "".join(
        f'"${part}"' if index % 2 else shlex.quote(part.replace("$${", "${"))
        for index, part in enumerate(parts)
        if part
    )
