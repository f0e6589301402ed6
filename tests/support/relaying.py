"""Run a recipe with a plain HTTP client where the harness would be, behind the real relay."""

import contextlib
import json
from dataclasses import dataclass
from time import monotonic

import aiohttp
import pytest

from abreast.integrations.agentx.relay import PHASE_HEADER, Relay
from abreast.records import Record
from abreast.runner.engines import Native
from support.lifecycle import run_here


@dataclass
class Answered:
    status: int
    pieces: list  # each with the monotonic time at which it was read

    @property
    def body(self):
        return b"".join(piece for _, piece in self.pieces)

    @property
    def chunks(self):
        lines = self.body.splitlines()
        return [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]


class Caller:
    """Asks as the harness does, and keeps the records that its export would have."""

    def __init__(self, relay, session, context, key, arm):
        self.relay, self.session, self.stop, self.arm = relay, session, context.stop, arm
        self.export, self._key, self._asked = [], key, 0

    def post(self, text="hi", *, system=None, phase="profiling", headers=None, **fields):
        turn, self._asked = self._asked, self._asked + 1
        request_id, key = f"{self.arm}-{self._key.round}-{turn}", self._key._asdict()
        names = {"session": "trace#0", "stream": "main", "turn": turn, "request_id": request_id}
        self.export.append(Record(**key, **names, arm=self.arm, phase="measure", ok=True))
        messages = [{"role": "system", "content": system}] if system else []
        body = {"messages": [*messages, {"role": "user", "content": text}], "model": "harness"}
        usual = {
            "authorization": f"Bearer {self.relay.token}",
            "accept": "text/event-stream",
            "x-request-id": request_id,
            PHASE_HEADER: phase,
        }
        body |= {"stream": True, "max_completion_tokens": 4} | fields
        return self.session.post(self.relay.url, json=body, headers=usual | (headers or {}))

    async def ask(self, *arguments, **options):
        async with self.post(*arguments, **options) as response:
            pieces = [(monotonic(), piece) async for piece in response.content.iter_any()]
        return Answered(response.status, pieces)


def run_relayed(recipe, script):
    """Await `script(caller)` for each arm and round. Return the run and what the script did."""
    results = []

    def open_relayed(_engine, context):
        async def play(key, sender):
            async with Relay(context, key, sender) as relay:
                connector = aiohttp.TCPConnector(limit=0)
                async with aiohttp.ClientSession(connector=connector) as session:
                    caller = Caller(relay, session, context, key, sender.route.arm.name)
                    results.append(await script(caller))
                await relay.finish(caller.export)
            return relay.report

        return contextlib.nullcontext(play)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Native, "open", open_relayed)
        return run_here(recipe), results
