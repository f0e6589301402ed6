"""What the upstream answers. A marker in the prompt names the script, so it needs no state."""

import re
from typing import Literal

from abreast.conformance.conversation import Answer, Part, Tool
from abreast.conformance.paths import compact

MARKER = re.compile(rb"abreast-check:(?P<script>[a-z-]+):(?P<nonce>\w+)")

PAUSE_S = 1.0
RETRY_AFTER_S = 2
# An error waits this long, so that requests sent together all arrive before a gateway sees one.
ERROR_DELAY_S = 0.3
ERROR_WORDS = "The scripted upstream failed on purpose."
SIGNATURE = "c2NyaXB0ZWQtc2lnbmF0dXJl"

# No two figures or sums of figures are alike, so a mix-up cannot pass.
FRESH, CACHE_READ, SHORT_WRITE, LONG_WRITE, OUTPUT, REASONING = 211, 1024, 256, 64, 13, 7
CACHE_WRITE = SHORT_WRITE + LONG_WRITE
INPUT = FRESH + CACHE_READ + CACHE_WRITE

WRITE_FILE = Tool(
    "write_file",
    "Write text to a file.",
    {
        "type": "object",
        "properties": {
            "text": {"type": "string", "description": "What to write."},
            "mode": {"type": "string", "enum": ["replace", "append"]},
            "lines": {"type": "array", "items": {"type": "integer", "minimum": 1}},
        },
        "required": ["text"],
        "additionalProperties": False,
    },
)
LIST_FILES = Tool(
    "list_files",
    "List a folder.",
    {"type": "object", "properties": {"folder": {"type": "string"}}},
)

_PIECES_BETWEEN_PAUSES = 8
_BULK = "bulk " * 2000


def marker(script: str, nonce: str) -> str:
    """Return the words that choose a script. The nonce tells one request from another."""
    return f"abreast-check:{script}:{nonce}"


def _words(count: int) -> tuple[str, ...]:
    return tuple(f"word{number} " for number in range(1, count + 1))


def _call(id: str, tool: Tool, arguments: dict[str, object]) -> Part:
    text = compact(arguments)
    return Part("call", tuple(text[at : at + 7] for at in range(0, len(text), 7)), id, tool.name)


def _paced(kind: Literal["text", "call"]) -> Answer:
    """Four runs of small pieces, each before a pause. 80 KB in the last overflows any block."""
    run = _PIECES_BETWEEN_PAUSES
    words = _words(4 * run + 1)
    pieces = (*words[: 3 * run], *[_BULK] * run, *words[3 * run :])
    pauses = (run, 2 * run, 3 * run, 5 * run)
    if kind == "text":
        return Answer((Part(kind, pieces),), gap_s=0.01, pauses_after=pauses)
    pieces = ('{"text":"' + pieces[0], *pieces[1:-1], pieces[-1] + '"}')
    call = Part(kind, pieces, "call_paced", WRITE_FILE.name)
    return Answer((call,), "tools", gap_s=0.01, pauses_after=pauses)


# White space at the edges, text outside ASCII, and words that look like the stream's own framing.
_TEXT = Part(
    "text", ("Scripted", " reply:", "\n\n", "  naïve 日本語 🙂", ' "a\\b" <i>', " data: [DONE] ")
)
_CALLS = (
    _call("call_first", WRITE_FILE, {"text": 'naïve "日本語"\n', "lines": [1, 20]}),
    _call("call_second", LIST_FILES, {"folder": "src"}),
)

SCRIPTS = {
    "text": Answer((_TEXT,)),
    "limit": Answer((_TEXT,), "limit"),
    "reasoning": Answer((Part("reasoning", ("Thinking", " it", " over.")), _TEXT)),
    "tools": Answer(_CALLS, "tools"),
    "paced-text": _paced("text"),
    "paced-tool": _paced("call"),
    "slow": Answer((Part("text", _words(50)),), gap_s=0.1),
    "stream-error": Answer((Part("text", _words(4)),), gap_s=0.1, breaks="error"),
    "stream-cut": Answer((Part("text", _words(4)),), gap_s=0.1, breaks="cut"),
    "server-error": Answer(status=500),
    "rate-limit": Answer(status=429),
}
