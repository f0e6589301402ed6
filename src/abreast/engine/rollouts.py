"""Ask one arm its share of the tasks in a round. `runner/grading.py` grades the replies."""

import asyncio
import functools
import hashlib
import itertools
from collections.abc import Iterator
from time import monotonic
from typing import Any

import msgspec

from abreast.engine.measuring import SharePlayer, sleep_until
from abreast.engine.outcome import Planned
from abreast.engine.sender import Prompt, Sender, Sent
from abreast.recipe.model import Arm
from abreast.records import TASK_STREAM
from abreast.wire.ask import Function
from abreast.workload.arrivals import arrival_s
from abreast.workload.protocol import Share
from abreast.workload.tasks.loading import TaskShare
from abreast.workload.tasks.model import Task
from abreast.workload.traces.prompts import Kind


class Rollouts(SharePlayer):
    """One process's rollouts of one arm in one round. A free lane takes the next.

    There is no warm-up: a question that was asked before could be answered from a cache.
    """

    def __init__(self, share: TaskShare, sender: Sender) -> None:
        super().__init__(share, sender)
        self._share = share

    async def _send_measured(self) -> None:
        share = self._share
        every = ((task, n) for n in range(self._workload.repeats) for task in share.tasks)
        # Dealt like the lanes, so that both sides of a pair leave from the same worker.
        is_ours = itertools.cycle(lane in share.lanes for lane in range(self._key.concurrency))
        queue = itertools.compress(every, is_ours)
        async with asyncio.TaskGroup() as group:
            for lane in share.lanes:
                group.create_task(self._run_lane(lane, queue))

    async def _run_lane(self, lane: int, queue: Iterator[tuple[Task, int]]) -> None:
        for task, repeat in queue:
            await asyncio.wait([self._launch(task, repeat, lane, monotonic())])

    def _launch(self, task: Task, repeat: int, lane: int, due: float) -> asyncio.Task[Sent]:
        planned = Planned(
            key=self._key,
            phase="measure",
            session=task.id,
            stream=TASK_STREAM,
            turn=repeat,
            lane=lane,
            origin=self._origin,
            due=due,
            input_tokens=None,
            output_tokens=self._workload.max_output_tokens,
            limit_is_cap=True,
        )
        prompt = functools.partial(self._prompt, task, repeat)
        return self._sender.launch(planned, prompt)

    def _prompt(self, task: Task, repeat: int) -> Prompt:
        fields = task_fields(self._share, self._sender.route.arm, f"{task.id}#{repeat}")
        may_cache = self._workload.prompt_cache == "on"
        return prompt_of(task)._replace(fields=fields, may_cache=may_cache)


class OpenRollouts(Rollouts):
    """The same in an open loop, where each rollout has a lane and a time of its own."""

    async def _send_measured(self) -> None:
        share, key = self._share, self._key
        rate = self._load.level(key.concurrency).rate or 1.0
        span_s = len(share.tasks) * self._workload.repeats / rate
        starts = sorted((arrival_s(share.seed, key.round, n, span_s), n) for n in share.lanes)
        launched = []
        for start_s, lane in starts:
            await sleep_until(due := self._origin + start_s)
            repeat, index = divmod(lane, len(share.tasks))
            launched.append(self._launch(share.tasks[index], repeat, lane, due))
        if launched:
            await asyncio.wait(launched)


def prompt_of(task: Task) -> Prompt:
    """Return a task's conversation and tools, ready for any API."""
    messages: list[tuple[Kind, bytes]] = []
    for message in task.conversation:
        if message.role == "tool":
            messages.append(("result", _escaped(message.content)))
        elif message.content:
            messages.append((message.role, _escaped(message.content)))
        messages += (("call", call.arguments.encode()) for call in message.calls)
    functions = [
        Function(_escaped(name), (_escaped(description),), schema.encode(), strict)
        for name, description, schema, strict in task.tools
    ]
    called = [_escaped(call.name) for message in task.conversation for call in message.calls]
    return Prompt(messages, None, is_graded=True, any_text=True, functions=functions, called=called)


def _escaped(text: str) -> bytes:
    return msgspec.json.encode(text)[1:-1]


def task_fields(share: Share, arm: Arm, rollout: str) -> dict[str, Any]:
    """Return the body fields that say how a question is to be answered."""
    fields: dict[str, Any] = {}
    if share.settings.temperature != "unset":
        fields["temperature"] = share.settings.temperature
    # A salt in the text could change the answer, so the server is asked instead: llama-server
    # knows the first field, vLLM and SGLang the second. Hosted APIs refuse both.
    if share.settings.prompt_cache == "off" and arm.owned:
        fields["cache_prompt"] = False
        salt = share.salt(arm.name, rollout)
        fields["cache_salt"] = hashlib.sha256(salt.encode()).hexdigest()[:32]
    return fields
