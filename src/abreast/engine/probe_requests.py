"""What a probe asks for, and how it is sent."""

import asyncio
import functools
import statistics
import uuid
from collections.abc import Iterator
from time import monotonic
from typing import NamedTuple

from abreast.engine.context import RunContext
from abreast.engine.outcome import Planned
from abreast.engine.rollouts import task_fields
from abreast.engine.sender import Prompt, Sender
from abreast.engine.worst_case import BYTES_PER_TOKEN_AT_WORST, PROBE_BYTES, Size
from abreast.records import PROBE_STREAM, Record, RoundKey
from abreast.workload.tasks.loading import TaskShare
from abreast.workload.traces.prompts import probe_prompt
from abreast.workload.traces.replay import TraceShare
from abreast.workload.traces.session import Turn

PROBE_TIMEOUT_S = 30.0
PAUSE_AFTER_PROBE_S = 0.03  # lets the client see whether the server hangs up after a reply
PROBE_OUTPUT_TOKENS = 16  # some reasoning models refuse a lower limit

_FEWEST_WORDS, _LEAST_OUTPUT = 96, 32  # of a full-size probe, which has to differ from a small one
_QUESTION = rb" Then answer this.\n\nWhat is 1 + 1?\n\nA) 2\nB) 3"
_LANES_READ = 8  # to find the largest request, and the usual one


class Length(NamedTuple):
    """What a probe asks for."""

    output_tokens: int = PROBE_OUTPUT_TOKENS
    words: int | None = None  # or else the few of a small probe
    close_at: int | None = None  # the output after which its stream is closed
    is_question: bool = False  # so that its reply ends by itself, however high the limit


_SMALL = Length()


class Prober:
    """Sends one route's probes, shaped like the requests of the round that they open."""

    def __init__(self, context: RunContext, key: RoundKey, sender: Sender) -> None:
        self.context, self.share, self.sender = context, context.share(key), sender
        self.sent: list[Record] = []
        self._origin = monotonic()

    async def send(self, length: Length = _SMALL) -> Record:
        """Send one. Its salt and random words are in no measured request, so it warms no cache."""
        share, arm, name = self.share, self.sender.route.arm, f"probe#{uuid.uuid4().hex[:8]}"
        planned = Planned(
            key=share.key,
            phase="warmup",
            session=name,
            stream=PROBE_STREAM,
            turn=0,
            lane=0,
            origin=self._origin,
            due=monotonic(),
            input_tokens=length.words,
            output_tokens=length.output_tokens,
        )
        salt, history = share.salt(arm.name, name), isinstance(share, TraceShare)
        messages = probe_prompt(
            share.vocabulary, salt, length.words, history=history, tools=share.settings.tools
        )
        if length.is_question:
            messages[-1] = ("user", messages[-1][1] + _QUESTION)
        fields = self.optional_fields(name)
        prompt = functools.partial(Prompt, messages, None, fields, close_at=length.close_at)
        timeout_s = None if length.words else min(arm.timeout_s, PROBE_TIMEOUT_S)
        sent = await asyncio.shield(self.sender.launch(planned, prompt, timeout_s))
        self.sent.append(sent.record)
        await asyncio.sleep(PAUSE_AFTER_PROBE_S)
        return sent.record

    def optional_fields(self, name: str = "") -> dict[str, object]:
        """Return what our own engine adds to the bodies of this workload's requests."""
        is_ours = self.share.settings.tasks and self.context.source.recipe.engine == "native"
        return task_fields(self.share, self.sender.route.arm, name) if is_ours else {}

    def usual_output(self) -> int:
        """Return the median output limit of the requests that open the round."""
        if turns := self._opening_turns():
            return statistics.median_low(turn.output_tokens for turn in turns)
        return self.sender.target.limit_for(self.share.settings.max_output_tokens)

    def longest_task(self) -> int:
        """Return a high guess at the tokens in the longest task of any round."""
        rounds = range(self.context.source.recipe.load.rounds)
        shares = (self.context.share(self.share.key._replace(round=n)) for n in rounds)
        tasks = (task for share in shares if isinstance(share, TaskShare) for task in share.tasks)
        longest = max((len(task.prompt.encode()) for task in tasks), default=0)
        return max(longest // BYTES_PER_TOKEN_AT_WORST, _FEWEST_WORDS)

    def full_lengths(self) -> dict[Size, Length]:
        """Return the length of the largest request that opens the round, and then its halves."""
        return {self._size_of(length): length for length in self._halvings()}

    def _halvings(self) -> Iterator[Length]:
        if isinstance(share := self.share, TaskShare):
            output = self.usual_output()
            words = max((len(task.prompt.split()) for task in share.tasks), default=0)
        else:
            turns = self._opening_turns()
            output = max(turn.output_tokens for turn in turns)
            words = max(turn.input_tokens + turn.output_tokens for turn in turns) - output
        while words > _FEWEST_WORDS or output > _LEAST_OUTPUT:
            yield Length(max(output, _LEAST_OUTPUT), max(words, _FEWEST_WORDS))
            words, output = words // 2, output // 2
        yield Length(_LEAST_OUTPUT, _FEWEST_WORDS)

    def _opening_turns(self) -> list[Turn]:
        if not isinstance(share := self.share, TraceShare):
            return []
        key, schedule = share.key, share.schedule
        lanes = (schedule.draws(key.concurrency, key.round, n) for n in share.lanes[:_LANES_READ])
        sessions = (self.context.session(key, next(draws).trace) for draws in lanes)
        return [turn for session in sessions for turn in session.turns]

    def _size_of(self, length: Length) -> Size:
        text_bytes = sum(map(len, self.share.vocabulary.words(0, length.words or 0)))
        return Size(PROBE_BYTES + text_bytes, length.output_tokens)
