"""Infer which blocks a session's prompts share, where the log has token counts and no text.

A cache read proves a shared prefix. A miss proves less: the entry may have expired, or the provider
may have no cache. So where a miss has such a cause, a prompt that has grown extends the one before.
"""

from collections import defaultdict

from abreast.workload.traces import blocks
from abreast.workload.traces.blocks import Blocks
from abreast.workload.traces.calls import BLOCK_SIZE, LoggedCall
from abreast.workload.traces.expiry import SHORT_LIFETIME_S

_UNCACHED_TAIL_TOKENS = 256  # caches store whole pages, so they miss the end of a prompt
_MOST_CONVERSATIONS = 16  # that one agent has under way with one model

_Prompt = tuple[LoggedCall, Blocks]


def infer_blocks(calls: list[LoggedCall]) -> list[Blocks]:
    """Return the whole blocks of each of a session's calls, which come in order of their start."""
    ends: dict[tuple[str, str], list[_Prompt]] = defaultdict(list)  # the latest comes last
    openings: dict[str, Blocks] = {}  # of the latest conversation with each model
    prompts, minted = [], 0
    for call in calls:
        own, count = ends[call.agent, call.model], call.input_tokens // BLOCK_SIZE
        read = call.cache.read if call.cache else 0
        if extended := _extended(call, read, own):
            own.remove(extended)
            shared = extended[1]
        elif own:
            # An agent's system prompt opens alike, which also keeps its calls in one stream.
            shared = blocks.head(own[-1][1], max(1, read // BLOCK_SIZE))
        else:
            shared = blocks.head(openings.get(call.model, ()), read // BLOCK_SIZE)
        shared = blocks.head(shared, count)
        new = count - blocks.length(shared)
        prompt = blocks.append_run(shared, minted, minted + new)
        minted += new
        if not own and not extended:
            openings[call.model] = prompt
        if not call.interleaved:
            own.clear()
        own[:] = [*own[1 - _MOST_CONVERSATIONS :], (call, prompt)]
        prompts.append(prompt)
    return prompts


def _extended(call: LoggedCall, read: int, ends: list[_Prompt]) -> _Prompt | None:
    """Return the earlier prompt that this call repeats whole, if there is one."""
    if call.after_compaction:
        return None
    shorter = [end for end in reversed(ends) if end[0].input_tokens <= call.input_tokens]
    if shorter and shorter[0] is ends[-1]:
        latest = ends[-1][0]
        if not read or call.start_s - latest.start_s > SHORT_LIFETIME_S:
            return ends[-1]
    if not read:
        return next(iter(shorter), None)
    proven = (end for end in shorter if end[0].input_tokens <= read + _UNCACHED_TAIL_TOKENS)
    return min(proven, key=lambda end: abs(end[0].input_tokens - read), default=None)
