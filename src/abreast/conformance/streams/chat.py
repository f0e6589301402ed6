"""Chat completions: chunks of one id, a finish reason after the last delta, usage, `[DONE]`."""

from typing import Any

from abreast.conformance.paths import compact, text_at
from abreast.conformance.streams import grammar
from abreast.conformance.streams.grammar import Stream, field
from abreast.serving.neutral import Json

_CHUNK = "chat.completion.chunk"
_SAID_ONCE = ("role", "id", "name")
_IN_ORDER = ("role", "reasoning_content", "content")  # and then the calls
_DELTA_TYPES = {"role": str, "content": str, "reasoning_content": str, "tool_calls": list}


class ChatStream(Stream):
    """Deltas are merged field by field: strings are joined, and lists go by `index`."""

    def __init__(self) -> None:
        super().__init__()
        self._choices: dict[int, Json] = {}

    def _take(self, name: str, data: Json) -> None:
        if self._said_done:
            self.breach("a chunk follows `[DONE]`", grammar.SKIPPED)
        if data.get("object") != _CHUNK:
            if not (data.get("choices") or data.get("usage")):
                return  # such as Azure's results of its filters
            self.breach(f"a chunk's `object` is not `{_CHUNK}`", grammar.SKIPPED)
        if not self.reply:
            self.reply = data | {"object": "chat.completion", "choices": [], "usage": None}
        self._agree("a chunk's `id`", self.reply.get("id"), data.get("id"))
        if data.get("usage") is not None:
            self.reply["usage"] = field(data, "usage", dict, "a chunk")
        elif self.reply["usage"]:
            harm = "OpenAI's SDK keeps only the last chunk's usage, so the agent gets no counts."
            self.breach("a chunk without usage follows the usage", harm)
        for choice in field(data, "choices", list, "a chunk"):
            self._choice(choice)

    def _choice(self, data: Json) -> None:
        index = field(data, "index", int, "a choice")
        if index not in self._choices:
            if index != len(self._choices):
                self.breach(f"choice {len(self._choices)} has the index {index}", grammar.MISPLACED)
            self._choices[index] = {"index": index, "message": {}, "finish_reason": None}
            self.reply["choices"].append(self._choices[index])
        choice = self._choices[index]
        was_finished = choice["finish_reason"] is not None
        if reason := data.get("finish_reason"):
            if was_finished:
                self.breach("`finish_reason` is sent twice", grammar.REPEATED)
            choice["finish_reason"], self.ended = reason, True
        delta = field(data, "delta", dict, "a choice")
        for key, kind in _DELTA_TYPES.items():
            if delta.get(key) is not None and field(delta, key, kind, "a delta") and was_finished:
                self.breach(f"`{key}` follows the `finish_reason`", grammar.TOO_LATE)
        said = [(rank, key) for rank, key in enumerate(_IN_ORDER) if delta.get(key)]
        for call in delta.get("tool_calls") or ():
            number = field(call, "index", int, "a tool call")
            said.append((len(_IN_ORDER) + number, f"tool_calls[{number}]"))
        self.order += said[1:] if "role" in choice["message"] and delta.get("role") else said
        self._merge(choice["message"], delta)

    def _merge(self, whole: Json, delta: Json) -> None:
        for key, new in delta.items():
            old = whole.get(key)
            if isinstance(new, list) and isinstance(old, list | None):
                whole[key] = self._merged_list(key, old or [], new)
            elif old is None or (key in ("index", "type") and new is not None):
                whole[key] = new
            elif key in _SAID_ONCE and isinstance(new, str) and new and new == old:
                harm = f"OpenAI's SDK joins the two, and the agent sends back {compact(new * 2)}."
                self.breach(f"`{key}` is sent again in a later delta", harm)
            elif isinstance(old, dict) and isinstance(new, dict):
                self._merge(old, new)
            elif isinstance(old, str) and isinstance(new, str):
                whole[key] += new
            elif isinstance(old, str | dict | list) and new is not None:
                self.breach(f"`{key}` changes its type between deltas", grammar.MALFORMED)

    def _merged_list(self, key: str, entries: list[Any], new: list[Any]) -> list[Any]:
        has_objects = any(isinstance(entry, dict) for entry in entries)
        for entry in new:
            if not isinstance(entry, dict) or type(index := entry.get("index")) is not int:
                if has_objects:
                    harm = "The stream helper of OpenAI's SDK raises an error in mid-turn."
                    self.breach(f"`{key}` is continued by an entry without an `index`", harm)
                entries.append(entry)
            elif same := [e for e in entries if isinstance(e, dict) and e.get("index") == index]:
                self._merge(same[0], entry)
            else:
                if index != len(entries):
                    words = f"entry {len(entries)} of `{key}` has the index {index}"
                    self.breach(words, grammar.MISPLACED)
                if key == "tool_calls":
                    self._open_call(entry)
                entries.append(entry)
        return entries

    def _open_call(self, call: Json) -> None:
        for path in ("id", "type", "function.name"):
            if not text_at(call, path):
                self.breach(f"a tool call starts without its `{path}`", grammar.MALFORMED)

    def finish(self) -> None:
        """Note a missing finish reason or `[DONE]`."""
        if not self.ended:
            self.breach("the stream ends without a `finish_reason`", grammar.UNFINISHED)
        if not self._said_done:
            self.breach("the stream ends without `[DONE]`", grammar.UNFINISHED)
