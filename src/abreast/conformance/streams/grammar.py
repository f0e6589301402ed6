"""What the three streams share: JSON in events, fields of a type, and the harm of each breach."""

from abc import ABC, abstractmethod
from typing import Any

from abreast.conformance.paths import at, compact, parsed
from abreast.conformance.results import Defect
from abreast.serving.neutral import Json
from abreast.wire.framing import Event

MALFORMED = "A client raises an error on this event, or passes over what it holds."
SKIPPED = "The vendor's SDK passes over the event, so the agent never sees what it holds."
MISPLACED = "A client files what follows in the wrong place, or raises an error in mid-turn."
REPEATED = "A client starts afresh, or acts twice: it may run a tool or count the tokens again."
UNFINISHED = "A client that acts on the closing event never does: it loses the content, or retries."
TOO_LATE = "A client that has already acted on the closing event loses this."
CONTRADICTED = "What the agent shows, runs and sends back depends on which event its client reads."

_DONE = b"[DONE]"
_TYPE_NAMES = {str: "a string", int: "an integer", dict: "an object", list: "a list"}


class _UnreadableError(Exception):
    """Nothing more can be made of an event."""


class Stream(ABC):
    """Takes a stream's events in turn."""

    def __init__(self) -> None:
        self.reply: Json = {}  # so far, in the form of a reply that is not streamed
        self.restated: Json | None = None  # by a last event that repeats the whole reply
        self.order: list[tuple[int, str]] = []  # of deltas that no block holds: a rank and a name
        self.ended = False
        self.breaches: dict[str, Defect] = {}  # the first of each kind
        self._said_done = False
        self._count, self._event = 0, b""

    def take(self, event: Event) -> None:
        """Read the next event."""
        self._count, self._event = self._count + 1, event.data
        if event.data == _DONE:
            self._said_done = True
        elif isinstance(data := parsed(event.data), dict):
            try:
                self._take(event.name.decode(errors="replace"), data)
            except _UnreadableError as error:
                self.breach(str(error), MALFORMED)
        elif event.name != b"ping":
            self.breach("an event's data is not a JSON object", MALFORMED)

    @abstractmethod
    def _take(self, name: str, data: Json) -> None: ...

    @abstractmethod
    def finish(self) -> None:
        """Note what the stream still owed at its end."""

    def breach(self, problem: str, harm: str) -> None:
        """Note a breach of the grammar at the latest event."""
        if problem not in self.breaches:
            path, shown = f"event {self._count}", self._event.decode(errors="replace")
            defect = Defect(path=path, problem=f"{problem} ({path})", harm=harm, arrived=shown)
            self.breaches[problem] = defect

    def _agree(self, what: str, earlier: object, now: object) -> None:
        if earlier != now:
            words = f"{what} is {compact(now)}, where earlier events gave {compact(earlier)}"
            self.breach(words, CONTRADICTED)


def field(data: Json, path: str, kind: type, holder: str) -> Any:
    """Return a field that an event must have, or give the event up."""
    if type(value := at(data, path)) is not kind:
        fault = "is missing" if value is None else f"is not {_TYPE_NAMES[kind]}"
        raise _UnreadableError(f"`{path}` of {holder} {fault}")
    return value
