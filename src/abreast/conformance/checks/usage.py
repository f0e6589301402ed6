"""Does each count of tokens reach the client, in the terms of the client's API?"""

from dataclasses import dataclass, replace

from abreast.conformance import scripts
from abreast.conformance.checks.base import Finding, need_counterpart
from abreast.conformance.checks.replies import hear, streamed_and_not
from abreast.conformance.conversation import APIS, Api, Json
from abreast.conformance.dialects import DIALECTS
from abreast.conformance.paths import at, compact, walk
from abreast.conformance.probe import Probe

_INPUT_BUCKETS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


@dataclass(frozen=True)
class _Count:
    """A usage field, by its path in each API that has it."""

    thing: str
    paths: dict[Api, str]
    is_derived: bool = False  # a gateway can work it out from any API
    is_translatable: bool = True

    async def __call__(self, stream: bool, probe: Probe) -> Finding:
        apis = [api for api in APIS if api in self.paths]
        if probe.api in apis and self.is_derived:
            apis.append(probe.upstream_api)
        elif probe.api in apis and not self.is_translatable:
            apis = [probe.api]
        need_counterpart(probe, self.thing, apis)
        heard, evidence = await hear(probe, "reasoning", stream)
        sent = DIALECTS[probe.upstream_api].USAGE
        evidence = replace(evidence, sent=compact(sent), arrived=compact(heard.usage))
        path, expected = self.paths[probe.api], DIALECTS[probe.api].USAGE
        wanted, found = at(expected, path), at(heard.usage, path)
        if found == wanted:
            return evidence.passed(f"`{path}` arrived as {compact(found)}")
        if (probe.api, path) == ("messages", "input_tokens") and _adds_up(heard.usage):
            return evidence.passed(f"`{path}` and the cache fields add up to {scripts.INPUT}")
        for other, value in walk(heard.usage):
            if value == wanted and at(expected, other) is None:
                return evidence.failed(f"`{path}` was renamed to `{other}`")
        if found is None:
            return evidence.failed(f"`{path}` was dropped")
        return evidence.failed(f"`{path}` is {compact(found)}, and should be {compact(wanted)}")


def _adds_up(usage: Json) -> bool:
    """Tokens that were put in the wrong bucket fail that bucket's check, and need not fail two."""
    counts = [usage.get(name) or 0 for name in _INPUT_BUCKETS]
    return (
        all(isinstance(n, int) for n in counts) and counts[0] > 0 and sum(counts) == scripts.INPUT
    )


def _in_all(chat: str, responses: str, messages: str) -> _Count:
    return _Count("such count", {"chat": chat, "responses": responses, "messages": messages})


_COUNTS = {
    "input": _in_all("prompt_tokens", "input_tokens", "input_tokens"),
    "output": _in_all("completion_tokens", "output_tokens", "output_tokens"),
    "total": _Count(
        "total of tokens", {"chat": "total_tokens", "responses": "total_tokens"}, is_derived=True
    ),
    "cache_read": _in_all(
        "prompt_tokens_details.cached_tokens",
        "input_tokens_details.cached_tokens",
        "cache_read_input_tokens",
    ),
    "cache_write": _in_all(
        "prompt_tokens_details.cache_write_tokens",
        "input_tokens_details.cache_write_tokens",
        "cache_creation_input_tokens",
    ),
    "cache_lifetimes": _Count(
        "such split of cache writes by lifetime",
        {
            "responses": "input_tokens_details.cache_write_tokens_details",
            "messages": "cache_creation",
        },
        is_translatable=False,
    ),
    "reasoning": _in_all(
        "completion_tokens_details.reasoning_tokens",
        "output_tokens_details.reasoning_tokens",
        "output_tokens_details.thinking_tokens",
    ),
}

CHECKS = tuple(
    check for name, count in _COUNTS.items() for check in streamed_and_not(f"usage.{name}", count)
)
