"""Responses: `response.created`, items that hold parts that hold deltas, and the whole again.

Whatever is added is also done, and its `done` event repeats what its deltas said.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from abreast.conformance.paths import at, list_at, text_at
from abreast.conformance.streams import grammar
from abreast.conformance.streams.grammar import Stream, field
from abreast.serving.neutral import Json


class _Channel(NamedTuple):
    """Where one kind of delta goes."""

    item_type: str
    holder: str | None  # the item's list of parts, or None for the item itself
    part_type: str | None
    key: str


_CHANNELS = {
    "output_text": _Channel("message", "content", "output_text", "text"),
    "refusal": _Channel("message", "content", "refusal", "refusal"),
    "reasoning_text": _Channel("reasoning", "content", "reasoning_text", "text"),
    "reasoning_summary_text": _Channel("reasoning", "summary", "summary_text", "text"),
    "function_call_arguments": _Channel("function_call", None, None, "arguments"),
}
_HOLDERS = {"content_part": "content", "reasoning_summary_part": "summary"}
_ENDINGS = ("completed", "incomplete", "failed")
_IDENTITY = {"message": ("role",), "function_call": ("call_id", "name")}


@dataclass
class _Opened:
    """An item, or a part of one."""

    name: str
    value: Json
    is_streaming: bool = False  # it has had deltas, and not yet their `done`
    is_filled: bool = False  # it has had that `done`
    is_done: bool = False


class ResponsesStream(Stream):
    """The reply's texts are those of the deltas, and `restated` is the last event's reply."""

    def __init__(self) -> None:
        super().__init__()
        self._output: list[Json] = []
        self._items: dict[int, _Opened] = {}
        self._parts: dict[tuple[int, str, int], _Opened] = {}
        self._has_started, self._id, self._number = False, None, -1
        self.reply = {"output": self._output}

    def _take(self, name: str, data: Json) -> None:
        kind = field(data, "type", str, "an event")
        if name not in ("", kind):
            self.breach(f"an event named `{name}` has the type `{kind}`", grammar.MALFORMED)
        if not self._has_started and kind != "response.created":
            self.breach("the stream does not begin with `response.created`", grammar.MALFORMED)
        if self.restated is not None:
            self.breach(f"`{kind}` follows the response's last event", grammar.TOO_LATE)
        elif self._said_done:
            self.breach("an event follows `[DONE]`", grammar.SKIPPED)
        subject, _, step = kind.removeprefix("response.").partition(".")
        if not kind.startswith("response."):
            return
        if subject in ("created", "queued", "in_progress", *_ENDINGS):
            self._response(subject, data)
        elif (subject, step) == ("output_item", "added"):
            self._add_item(data)
        elif (subject, step) == ("output_item", "done"):
            self._close_item(data)
        elif subject in _HOLDERS and step in ("added", "done"):
            self._part_event(_HOLDERS[subject], step, data)
        elif subject in _CHANNELS and step in ("delta", "done"):
            self._text_event(_CHANNELS[subject], step, data)
        if data.get("sequence_number") is not None:
            number = field(data, "sequence_number", int, "an event")
            if number <= self._number:
                harm = "A client that resumes or orders a stream by these numbers loses events."
                self.breach("`sequence_number` does not rise", harm)
            self._number = number

    def _response(self, stage: str, data: Json) -> None:
        event = f"`response.{stage}`"
        response = field(data, "response", dict, event)
        if stage == "created" and self._has_started:
            self.breach(f"{event} is sent twice", grammar.REPEATED)
        if not self._has_started:
            self._has_started, self._id = True, response.get("id")
        self._agree(f"the `id` of {event}", self._id, response.get("id"))
        if stage not in _ENDINGS:
            if self._output:
                self.breach(f"{event} follows an item", grammar.MISPLACED)
            if response.get("output"):
                self.breach(f"{event} already holds output", grammar.MISPLACED)
            return
        self.restated, self.reply = response, response | {"output": self._output}
        self.ended = stage != "failed"
        if response.get("status") != stage:
            words = f"{event} has the status `{response.get('status')}`"
            self.breach(words, grammar.CONTRADICTED)
        self._note_open_items()
        for item, again in zip(self._output, list_at(response, "output"), strict=False):
            self._same_item(item, again, event)

    def _add_item(self, data: Json) -> None:
        index = field(data, "output_index", int, event := "`response.output_item.added`")
        field(data, "item.type", str, event)
        if index in self._items:
            self.breach(f"item {index} is added twice", grammar.REPEATED)
            return
        if index != len(self._output):
            self.breach(f"item {len(self._output)} has the index {index}", grammar.MISPLACED)
        item = self._open_item(index, data["item"]).value
        if any(item.get(key) for key in ("content", "summary", "arguments")):
            self.breach(f"item {index} is not empty when it is added", grammar.CONTRADICTED)
        if item["type"] == "message":
            field(data, "item.content", list, event)
        elif item["type"] == "function_call":
            field(data, "item.arguments", str, event)

    def _open_item(self, index: int, item: Json) -> _Opened:
        self._output.append(item)
        self._items[index] = _Opened(f"item {index}", item)
        return self._items[index]

    def _item(self, data: Json, stand_in: Json) -> _Opened:
        index = field(data, "output_index", int, event := f"`{data['type']}`")
        if index not in self._items:
            self.breach(f"{event} is for item {index}, which was not added", grammar.MISPLACED)
            return self._open_item(index, stand_in)
        item = self._still_open(self._items[index], data)
        if "item" not in data:
            self._agree(f"the `item_id` of {event}", item.value.get("id"), data.get("item_id"))
        return item

    def _still_open(self, opened: _Opened, data: Json) -> _Opened:
        if opened.is_done:
            harm = grammar.REPEATED if data["type"].endswith(".done") else grammar.TOO_LATE
            self.breach(f"`{data['type']}` is for {opened.name}, which is done", harm)
        return opened

    def _close_item(self, data: Json) -> None:
        done = field(data, "item", dict, event := "`response.output_item.done`")
        item, index = self._item(data, dict(done)), data["output_index"]
        self._same_item(item.value, done, event)
        if earlier := [o.name for i, o in self._items.items() if i < index and not o.is_done]:
            harm = "An agent that keeps items as they are done sends them back in the wrong order."
            self.breach(f"{item.name} is done before {earlier[0]}", harm)
        for (owner, _, _), part in self._parts.items():
            if owner == index and not part.is_done:
                self.breach(f"{part.name} is left open", grammar.UNFINISHED)
        self._close(item)
        streamed = {k: v for k in ("content", "summary", "arguments") if (v := item.value.get(k))}
        for holder in _HOLDERS.values():
            said, again = _texts(item.value, holder), _texts(done, holder)
            self._agree(f"the {holder} of {item.name} in {event}", said, again)
        self._agree(f"`arguments` in {event}", item.value.get("arguments"), done.get("arguments"))
        item.value.clear()
        item.value |= done | streamed

    def _close(self, opened: _Opened) -> None:
        if opened.is_streaming:
            self.breach(f"the deltas of {opened.name} have no `done` event", grammar.UNFINISHED)
        opened.is_done = True

    def _same_item(self, item: Json, again: Any, event: str) -> None:
        for key in ("type", "id", *_IDENTITY.get(text_at(item, "type"), ())):
            self._agree(f"an item's `{key}` in {event}", item.get(key), at(again, key))

    def _part_event(self, holder: str, step: str, data: Json) -> None:
        kind = field(data, "part.type", str, event := f"`{data['type']}`")
        channel = next((c for c in _CHANNELS.values() if c.part_type == kind), None)
        if channel is None or channel.holder != holder:
            self.breach(f"{event} has a part of the type `{kind}`", grammar.MALFORMED)
            return
        part = self._target(channel, data, adds=step == "added")
        text = field(data, f"part.{channel.key}", str, event)
        if step == "done":
            self._agree(f"the text in {event}", part.value[channel.key], text)
            part.value |= data["part"] | {channel.key: part.value[channel.key]}
            self._close(part)
        elif text:
            self.breach(f"{part.name} is not empty when it is added", grammar.CONTRADICTED)

    def _text_event(self, channel: _Channel, step: str, data: Json) -> None:
        target, event = self._target(channel, data), f"`{data['type']}`"
        if target.is_filled:
            harm = grammar.REPEATED if step == "done" else grammar.TOO_LATE
            self.breach(f"{event} follows the `done` of the deltas of {target.name}", harm)
        so_far = text_at(target.value, channel.key)
        if step == "delta":
            target.value[channel.key] = so_far + field(data, "delta", str, event)
            target.is_streaming = not target.is_filled
            return
        text, target.is_filled = field(data, channel.key, str, event), True
        target.is_streaming = False
        self._agree(f"`{channel.key}` in {event}", so_far, text)
        if data.get("name") is not None:
            self._agree(f"`name` in {event}", target.value.get("name"), data["name"])

    def _target(self, channel: _Channel, data: Json, *, adds: bool = False) -> _Opened:
        """Return the item or part that an event is for, opening what should have been open."""
        event = f"`{data['type']}`"
        item = self._item(data, {"type": channel.item_type, "id": data.get("item_id")})
        if (kind := item.value.get("type")) != channel.item_type:
            self.breach(f"{event} is sent to a `{kind}` item", grammar.MISPLACED)
        if (holder := channel.holder) is None:
            return item
        if data.get(key := f"{holder}_index") is None:  # read on: most items have one part
            self.breach(f"`{key}` of {event} is missing", grammar.MALFORMED)
            data = data | {key: 0}
        index = field(data, key, int, event)
        place, name = (data["output_index"], holder, index), f"{holder} {index} of {item.name}"
        if part := self._parts.get(place):
            if adds:
                self.breach(f"{name} is added twice", grammar.REPEATED)
            if part.value.get("type") != channel.part_type:
                self.breach(f"{event} is sent to a `{part.value['type']}` part", grammar.MISPLACED)
            part.value.setdefault(channel.key, "")
            return self._still_open(part, data)
        parts = item.value[holder] = list_at(item.value, holder)
        if not adds:
            self.breach(f"{event} is for {name}, which was not added", grammar.MISPLACED)
        elif index != len(parts):
            words = f"{holder} {len(parts)} of {item.name} has the index {index}"
            self.breach(words, grammar.MISPLACED)
        parts.append({"type": channel.part_type, channel.key: ""})
        self._parts[place] = _Opened(name, parts[-1])
        return self._parts[place]

    def _note_open_items(self) -> None:
        for item in self._items.values():
            if not item.is_done:
                self.breach(f"{item.name} is left open", grammar.UNFINISHED)

    def finish(self) -> None:
        """Note open items, and a missing last event."""
        self._note_open_items()
        if self.restated is None:
            self.breach("the stream ends without `response.completed`", grammar.UNFINISHED)


def _texts(item: Json, holder: str) -> list[list[str]]:
    """Return the type and text of each of an item's parts that has any."""
    parts = list_at(item, holder)
    found = ([text_at(p, "type"), text_at(p, "text") or text_at(p, "refusal")] for p in parts)
    return [pair for pair in found if pair[1]]
