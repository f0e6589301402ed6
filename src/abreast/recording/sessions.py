"""Tell which session a call belongs to, and which of its agents made it.

Some agents say so in their headers. Otherwise a call continues the dialogue that it starts with.
One that opens a new dialogue is placed by where its words came from.
"""

import itertools
import re
from collections import deque
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from abreast.recording.prompts import Prompt, prefix_keys
from abreast.recording.recent import Recent
from abreast.wire.reply import Reply
from abreast.wire.values import decode_json

# The header that names a call's agent, and the one that names its parent or its session.
_HEADERS = (
    ("x-claude-code-agent-id", "x-claude-code-session-id"),
    ("thread-id", "session-id"),  # Codex
    ("x-opencode-session-id", "x-parent-session-id"),
)
_ARGUMENT = re.compile(r'":\s*("(?:[^"\\]|\\.)*+")')
_SHORTEST_TASK, _SHORTEST_SUMMARY = 32, 200  # characters; anything shorter may recur by chance
_WRAPPING = 256  # characters that an agent may put around a subagent's task
_TITLE_WITHIN_S, _TASK_WITHIN_S = 30, 600
_MOST_KEYS, _MOST_TEXTS = 2**16, 256


class Agent(NamedTuple):
    """A session's main agent, which has the number 0, or one of its subagents."""

    session: int
    number: int = 0


class _Speaker(NamedTuple):
    agent: Agent
    is_proven: bool  # the reply follows a prompt that was recorded


class _Said(NamedTuple):
    text: str
    agent: Agent
    at_s: float


class Sessions:
    """Places calls, in the order in which they end."""

    def __init__(self) -> None:
        self._sessions, self._subagents = itertools.count(1), itertools.count(1)
        self._named = Recent[str, Agent](_MOST_KEYS)
        self._speakers = Recent[bytes, _Speaker](_MOST_KEYS)  # by a dialogue up to a reply
        self._waiting = Recent[bytes, list[Agent]](_MOST_KEYS)  # by one that has had no reply yet
        self._arguments, self._answers, self._requests, self._side_calls = (
            deque[_Said](maxlen=_MOST_TEXTS) for _ in range(4)
        )

    def agent_of(
        self,
        prompt: Prompt,
        headers: Mapping[str, str],
        reply: Reply,
        start_s: float,
        stored_as: Iterable[str] = (),
    ) -> Agent:
        """Place a call. A later one may continue it by a name in `stored_as`."""
        agent = (
            self._by_headers(headers)
            or self._named.get(prompt.continues or "")
            or self._by_dialogue(prompt, start_s)
        )
        for name in stored_as:
            self._named[name] = agent
        said = "".join(reply.text)
        if reply.finish_reason == "tool_calls":
            texts = (
                decode_json(quoted.encode(errors="replace")) or ""
                for quoted in _ARGUMENT.findall(said)
            )
            tasks = (text.strip() for text in texts if len(text.strip()) >= _SHORTEST_TASK)
            self._arguments.extend(_Said(task, agent, start_s) for task in tasks)
        elif len(said := said.strip()) >= _SHORTEST_SUMMARY:
            self._answers.append(_Said(said, agent, start_s))
        return agent

    def _by_headers(self, headers: Mapping[str, str]) -> Agent | None:
        for own_header, parent_header in _HEADERS:
            own, parent = headers.get(own_header), headers.get(parent_header)
            if name := own or parent:
                above = self._name(parent, None) if parent and parent != name else None
                return self._name(name, above)
        return None

    def _name(self, name: str, parent: Agent | None) -> Agent:
        self._named[name] = agent = self._named.get(name) or self._new(parent)
        return agent

    def _new(self, parent: Agent | None) -> Agent:
        if parent is None:
            return Agent(next(self._sessions))
        return Agent(parent.session, next(self._subagents))

    def _by_dialogue(self, prompt: Prompt, start_s: float) -> Agent:
        dialogue = prompt.dialogue
        keys = prefix_keys([message.content for message in dialogue])
        replies = [at for at, message in enumerate(dialogue) if at and message.role == "assistant"]
        agent = self._continued(keys, replies) or self._by_origin(prompt, start_s)
        for key in (keys[at] for at in replies):
            self._speakers[key] = self._speakers.get(key, _Speaker(agent, is_proven=False))
        if keys:
            self._waiting[keys[-1]] = [*self._waiting.get(keys[-1], ())[-_MOST_TEXTS:], agent]
        return agent

    def _continued(self, keys: list[bytes], replies: list[int]) -> Agent | None:
        """Sessions may open alike, even with canned replies. So only a real one joins calls."""
        has_new_reply = bool(replies) and keys[replies[-1]] not in self._speakers
        for at in reversed(replies):
            speaker = self._speakers.get(keys[at])
            if speaker and (speaker.is_proven or has_new_reply):
                return speaker.agent
            if waiting := self._waiting.get(keys[at - 1]):
                self._speakers[keys[at]] = _Speaker(agent := waiting.pop(0), is_proven=True)
                return agent
        return None

    def _by_origin(self, prompt: Prompt, start_s: float) -> Agent:
        texts = [text.strip() for message in prompt.dialogue for text in message.texts]
        whole = "\n".join(texts)
        for task in reversed(self._arguments):  # a subagent gets what a tool call said
            room = 2 * len(task.text) + _WRAPPING
            is_task = any(len(text) <= room and task.text in text for text in texts)
            if is_task and start_s - task.at_s < _TASK_WITHIN_S:
                return self._new(task.agent)
        for summary in reversed(self._answers):  # a compacted dialogue opens with one
            if summary.text in whole:
                return summary.agent
        # A request for a title has no tools, and quotes the user's. Either may end first.
        if prompt.has_tools:
            text, own = texts[-1] if texts else "", self._requests
            others = (side for side in self._side_calls if text and text in side.text)
        else:
            text, own = whole, self._side_calls
            others = (asked for asked in self._requests if asked.text and asked.text in text)
        other = next((each for each in others if abs(each.at_s - start_s) < _TITLE_WITHIN_S), None)
        if other:
            if prompt.has_tools:  # it was for this session, and for no other that opens alike
                self._side_calls.remove(other)
            return other.agent
        own.append(_Said(text, agent := self._new(None), start_s))
        return agent
