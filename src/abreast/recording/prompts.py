"""Read a request of any API as the texts that a model gets, without what changes between calls."""

import hashlib
import json
import re
from collections.abc import Iterator
from itertools import accumulate
from typing import Any, NamedTuple

_FRAMING = frozenset(
    {"role", "type", "id", "status", "cache_control", "prompt_cache_breakpoint", "phase"}
)
_HOLDS_PARTS = ("content", "output", "text")
_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_BILLING_HEADER = "x-anthropic-billing-header"  # Claude Code's, which is new with each call
_BASE64 = re.compile(rb"[\w+/=-]{512,}")


class Message(NamedTuple):
    """A message or item. Definitions of tools have the role `tools`, and results `tool`."""

    role: str
    texts: list[str]

    @property
    def content(self) -> bytes:
        """Its role and texts. An image or a signature has far fewer tokens than its bytes."""
        text = " ".join([self.role, *self.texts]).encode(errors="replace")
        return _BASE64.sub(lambda found: digest(found[0]), text)


class Prompt(NamedTuple):
    """What a request sends, in the order in which providers cache it."""

    model: str
    messages: list[Message]
    continues: str | None  # the stored response or conversation that comes before it

    @property
    def has_tools(self) -> bool:
        """Whether the model may call any."""
        return any(message.role == "tools" for message in self.messages)

    @property
    def dialogue(self) -> list[Message]:
        """Its messages without tools and instructions, which an agent may change midway."""
        return [message for message in self.messages if message.role not in ("tools", "system")]


def read_prompt(request: dict[str, Any]) -> Prompt:
    """Take any JSON object: the upstream has accepted it, so nothing is for us to refuse."""
    items = request.get("messages", request.get("input"))
    messages = [
        Message("tools", list(_texts(request.get("tools")))),
        Message("system", list(_texts([request.get("system"), request.get("instructions")]))),
        *(
            Message(_role(item), list(_texts(item)))
            for item in (items if isinstance(items, list) else [items])
        ),
    ]
    earlier = request.get("previous_response_id") or request.get("conversation")
    earlier = earlier.get("id") if isinstance(earlier, dict) else earlier
    return Prompt(
        model=str(request.get("model") or ""),
        messages=[message for message in messages if message.texts],
        continues=str(earlier) if earlier else None,
    )


def digest(data: bytes) -> bytes:
    """Return a key for use in memory. It could confirm a guess, so it is never written."""
    return hashlib.sha256(data).digest()[:16]


def prefix_keys(pieces: list[bytes], before: bytes = b"") -> list[bytes]:
    """Return a key for each piece with all that comes before it."""
    return list(accumulate(pieces, lambda key, piece: digest(key + piece), initial=before))[1:]


def _role(item: Any) -> str:
    match item:
        case {"type": "additional_tools"}:
            return "tools"
        case {"role": str(role)}:
            return _ROLES.get(role, "tool")
        case {"type": str(kind)} if kind == "reasoning" or kind.endswith("_call"):
            return "assistant"
        case {"type": str(kind)} if kind.endswith("_output"):
            return "tool"
    return "user"


def _texts(value: Any) -> Iterator[str]:
    """A string and a list of one text part give the same, as agents switch between the two."""
    if isinstance(value, list):
        for item in value:
            yield from _texts(item)
    elif isinstance(value, dict):
        for key, item in sorted(value.items()):
            if key in _HOLDS_PARTS or (isinstance(item, str) and key not in _FRAMING):
                yield from _texts(item)
            elif item and key not in _FRAMING:
                yield json.dumps(item, ensure_ascii=False)
    elif value and not str(value).startswith(_BILLING_HEADER):
        yield str(value)
