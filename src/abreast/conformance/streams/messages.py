"""Messages: `message_start`, blocks in turn from index 0, `message_delta`, `message_stop`."""

from abreast.conformance.paths import parsed, text_at
from abreast.conformance.streams import grammar
from abreast.conformance.streams.grammar import Stream, field
from abreast.serving.neutral import Json

# A delta's type: the type of its block, its field, and the block's field that it fills.
_DELTAS = {
    "text_delta": ("text", "text", "text"),
    "thinking_delta": ("thinking", "thinking", "thinking"),
    "signature_delta": ("thinking", "signature", "signature"),
    "input_json_delta": ("tool_use", "partial_json", "input"),
}
_ENDING = ("stop_reason", "stop_sequence", "stop_details")
_FILLED = {"text": ("text", str), "thinking": ("thinking", str), "tool_use": ("input", dict)}
# The counts that Anthropic's SDK takes from `message_delta`. It keeps the rest from the start.
_LATE_COUNTS = (
    "input_tokens",
    "output_tokens",
    "cache_creation_input_tokens",
    "cache_read_input_tokens",
    "output_tokens_details",
)


class MessagesStream(Stream):
    """A call's `input` is the text of its JSON until its block stops."""

    def __init__(self) -> None:
        super().__init__()
        self._content: list[Json] = []
        self._blocks: dict[int, Json] = {}
        self._open: set[int] = set()
        self._has_started = self._has_stop_reason = False
        self.reply = {"content": self._content, "usage": {}}

    def _take(self, name: str, data: Json) -> None:
        kind = field(data, "type", str, "an event")
        if not name:
            self.breach("events have no `event:` line", grammar.SKIPPED)
        elif name != kind:
            self.breach(f"an event named `{name}` has the type `{kind}`", grammar.MALFORMED)
        if kind == "ping":
            return
        if self.ended:
            self.breach(f"`{kind}` follows `message_stop`", grammar.TOO_LATE)
        elif self._has_stop_reason and kind.startswith("content_block_"):
            self.breach(f"`{kind}` follows `message_delta`", grammar.TOO_LATE)
        if not self._has_started and kind != "message_start":
            self.breach("the stream does not begin with `message_start`", grammar.MALFORMED)
        match kind:
            case "message_start":
                self._start(data)
            case "content_block_start":
                self._start_block(data)
            case "content_block_delta":
                self._add_to_block(data)
            case "content_block_stop":
                self._stop_block(data)
            case "message_delta":
                self._end(data)
            case "message_stop":
                self.ended = True
                if not self._has_stop_reason:
                    self.breach("no `message_delta` precedes `message_stop`", grammar.UNFINISHED)

    def _start(self, data: Json) -> None:
        if self._has_started:
            self.breach("`message_start` is sent twice", grammar.REPEATED)
            return
        self._has_started = True
        self.reply |= field(data, "message", dict, "`message_start`")
        self.reply |= {"content": self._content, "usage": {}}
        self.reply["usage"] |= field(data, "message.usage", dict, "`message_start`")
        if field(data, "message.content", list, "`message_start`"):
            self.breach("`message_start` already holds content", grammar.MISPLACED)

    def _start_block(self, data: Json) -> None:
        index = field(data, "index", int, "`content_block_start`")
        kind = field(data, "content_block.type", str, "`content_block_start`")
        if index in self._blocks:
            self.breach(f"block {index} starts twice", grammar.REPEATED)
        elif index != len(self._content):
            self.breach(f"block {len(self._content)} has the index {index}", grammar.MISPLACED)
        elif self._open:
            words = f"block {index} starts before block {min(self._open)} has stopped"
            self.breach(words, grammar.MISPLACED)
        self._blocks[index] = block = data["content_block"]
        self._content.append(block)
        self._open.add(index)
        if kind in _FILLED and field(block, *_FILLED[kind], f"a starting `{kind}` block"):
            self.breach(f"a `{kind}` block is not empty when it starts", grammar.CONTRADICTED)

    def _block(self, data: Json) -> Json:
        index = field(data, "index", int, event := f"`{data['type']}`")
        if index not in self._blocks:
            self.breach(f"{event} is for block {index}, which has not started", grammar.MISPLACED)
        elif index not in self._open:
            harm = grammar.REPEATED if data["type"] == "content_block_stop" else grammar.TOO_LATE
            self.breach(f"{event} is for block {index}, which has stopped", harm)
        return self._blocks.get(index, {})

    def _add_to_block(self, data: Json) -> None:
        block, kind = self._block(data), field(data, "delta.type", str, "`content_block_delta`")
        if kind not in _DELTAS or not block:  # the API may gain others
            return
        block_type, source, target = _DELTAS[kind]
        piece = field(data["delta"], source, str, f"a `{kind}`")
        if block["type"] != block_type:
            harm = "Anthropic's SDK drops the delta without a word, and stricter clients give up."
            self.breach(f"a `{kind}` is sent to a `{block['type']}` block", harm)
        elif piece and block.get("signature"):
            self.breach(f"a `{kind}` follows the block's signature", grammar.CONTRADICTED)
        if piece and block["type"] == block_type:
            block[target] = piece if target == "signature" else text_at(block, target) + piece

    def _stop_block(self, data: Json) -> None:
        block = self._block(data)
        self._open.discard(data["index"])
        if isinstance(arguments := parsed(text_at(block, "input")), dict):
            block["input"] = arguments

    def _end(self, data: Json) -> None:
        self._has_stop_reason = True
        self._note_open_blocks()
        delta = field(data, "delta", dict, "`message_delta`")
        self.reply |= {name: delta.get(name) for name in _ENDING}
        counts = field(data, "usage", dict, "`message_delta`")
        self.reply["usage"] |= {n: counts[n] for n in _LATE_COUNTS if counts.get(n) is not None}
        field(data, "usage.output_tokens", int, "`message_delta`")

    def _note_open_blocks(self) -> None:
        for index in sorted(self._open):
            self.breach(f"block {index} is left open", grammar.UNFINISHED)

    def finish(self) -> None:
        """Note open blocks, and a missing `message_stop`."""
        self._note_open_blocks()
        if not self.ended:
            self.breach("the stream ends without `message_stop`", grammar.UNFINISHED)
