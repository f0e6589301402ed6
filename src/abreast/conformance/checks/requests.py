"""Does a request reach the upstream as it was sent, and so that its prompt cache can work?"""

import asyncio
import functools
from typing import Any

from msgspec.structs import replace

from abreast.conformance.agent_requests import agent_request, features_of
from abreast.conformance.changes import excerpts
from abreast.conformance.features import FEATURES, MARKERS, with_needs
from abreast.conformance.outgoing import Request, Tool
from abreast.conformance.paths import compact, list_at
from abreast.conformance.probe import Check, Exchange, Probe
from abreast.conformance.results import Defect, Finding, ObstructedError
from abreast.conformance.trials import Fault, Trial, Trials
from abreast.serving.dialects import APIS
from abreast.serving.neutral import Api, Json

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
TOOLS = (WRITE_FILE, LIST_FILES)

_RANKS = {"refused": -1, "added": 1}  # the worst defect comes first, and gets the curl line
# Long enough for a clock in the prompt to tick, and for a gateway to store a reply.
_BETWEEN_TURNS_S = 1.1


async def _compared(check: str, probe: Probe) -> Finding:
    """Report the share of the comparison of whole requests that one check answers for."""
    trials = probe.kept(Trials)
    own = [name for name in trials.features if FEATURES[name].check == check]
    if not own:
        _need_a_feature(check, probe)
    survey = await trials.survey()
    found = [(trial, fault) for trial in survey for fault in trial.faults if fault.check == check]
    if not found:
        if not (own := [name for name in own if any(name in trial.seen for trial in survey)]):
            return Finding(reason="the part of the request that carries it was lost or refused")
        # The check's own part, sent alone, makes evidence that can be read.
        first = FEATURES[own[0]].requests[0]
        alone = await trials.of(with_needs(*(f for f in own if first in FEATURES[f].requests)))
        found = [(alone, fault) for fault in alone.faults if fault.check == check]
        if not found:
            shown = next(t for t in (alone, *survey) if not t.is_refused)
            subject = ", ".join(FEATURES[name].thing for name in own)
            return _evidence(shown).passed(f"intact, streamed and not: {subject}")
    distinct: dict[object, list[tuple[Trial, Fault]]] = {}
    for trial, fault in sorted(found, key=lambda pair: _RANKS.get(pair[1].kind, 0)):
        distinct.setdefault(fault.identity, []).append((trial, fault))
    first_seen, *others = distinct.values()
    smallest, fault = await trials.smallest(*first_seen[0])
    defects = [_saying_when(fault.defect, first_seen)]
    defects += (_saying_when(seen[0][1].defect, seen) for seen in others)
    return _evidence(smallest).failed_by(defects)


def _need_a_feature(check: str, probe: Probe) -> None:
    """End a check of something that the client's API lacks, or the upstream's."""
    ours = features_of(probe.api, probe.upstream_api)
    names = [name for name, feature in FEATURES.items() if feature.check == check]
    name = next((name for name in names if name in ours), names[-1])
    probe.need_counterpart(FEATURES[name].thing, [probe.api] if name in ours else [])


def _saying_when(defect: Defect, seen: list[tuple[Trial, Fault]]) -> Defect:
    if any(not trial.is_streamed for trial, _ in seen):
        return defect
    return replace(defect, problem=f"{defect.problem}, only when streamed")


def _evidence(trial: Trial) -> Finding:
    exchange = trial.exchange
    arrived = exchange.summary if trial.is_refused else compact(exchange.arrivals[-1].body)
    return Finding(
        sent=exchange.outgoing.shown_body, arrived=arrived, curl=exchange.outgoing.curl()
    )


_BETA_HEADERS: dict[Api, tuple[str, str]] = {
    "chat": ("openai-beta", "abreast=v1"),
    "responses": ("openai-beta", "abreast=v1"),
    # One that gateways know, and one that is newer than any of them.
    "messages": ("anthropic-beta", "context-management-2025-06-27,abreast-2099-01-01"),
}


async def _beta_header(probe: Probe) -> Finding:
    name, value = _BETA_HEADERS[probe.api]
    probe.need_counterpart(f"`{name}` header", [a for a in APIS if _BETA_HEADERS[a][0] == name])
    exchange = await probe.send(Request(headers={name: value}))
    evidence, headers = exchange.request_evidence(), exchange.arrivals[-1].headers
    arrived = f"{name}: {headers[name]}" if name in headers else f"only {', '.join(headers)}"
    evidence = evidence._replace(sent=f"{name}: {value}", arrived=arrived)
    kept = {flag.strip() for flag in headers.get(name, "").split(",")}
    if not (lost := [flag for flag in value.split(",") if flag not in kept]):
        return evidence.passed(f"`{name}` arrived")
    if other := next((key for key, text in headers.items() if text == value), None):
        return evidence.failed(f"`{name}` was renamed to `{other}`, which is not read there")
    fate = f"lost {', '.join(lost)}" if name in headers else "was dropped"
    return evidence.failed(f"`{name}` {fate}")


async def _stable_prefix(probe: Probe) -> Finding:
    def turn(*features: str) -> Request:
        wanted = with_needs("system", "call", *features)
        return agent_request(probe.api, probe.upstream_api, wanted)[0]

    first = await probe.send(turn("turns"))
    if not first.arrivals and not first.answered_elsewhere:
        return Finding(reason=f"the gateway refuses an agent's turn: {first.status_words}")
    first.request_evidence()
    await asyncio.sleep(_BETWEEN_TURNS_S)
    second = await probe.send(turn("next_turn"), first.outgoing.nonce)
    evidence = second.request_evidence()._replace(curl=_in_turn(first, second))
    before, after = (_prompt_of(turn.arrivals[-1].body) for turn in (first, second))
    if after.startswith(before):
        return evidence.passed("the second turn's prompt began with all of the first's")
    shared = next(n for n, letter in enumerate(before) if letter != after[n : n + 1])
    evidence = evidence._replace(arrived="turn 1: {}\nturn 2: {}".format(*excerpts(before, after)))
    return evidence.failed(f"the two turns' prompts differ from character {shared:,} on")


def _prompt_of(body: Json) -> str:
    """Write a prompt in the order that it is cached in. The order of keys counts."""
    turns = list_at(body, "messages") or list_at(body, "input")
    parts = [body.get("tools"), body.get("system"), body.get("instructions"), *turns]
    return "".join(compact(_unmarked(part)) for part in parts if part)


def _unmarked(value: Any) -> Any:
    """Undo what it takes to add a cache marker, which a gateway may move from turn to turn."""
    if isinstance(value, dict):
        return {key: _unmarked(item) for key, item in value.items() if key not in MARKERS}
    if not isinstance(value, list):
        return value
    items = list(map(_unmarked, value))
    is_one_text = len(items) == 1 and isinstance(items[0], dict) and {*items[0]} == {"type", "text"}
    return items[0]["text"] if is_one_text else items


async def _own_cache(probe: Probe) -> Finding:
    first = await probe.send(Request())
    first.request_evidence()
    await asyncio.sleep(_BETWEEN_TURNS_S)
    second = await probe.send_once(Exchange(first.outgoing), may_be_cached=True)
    evidence = Finding(
        sent=f"twice: {first.outgoing.shown_body}",
        arrived=f"{'twice' if second.arrivals else 'once'}; the second reply: {second.summary}",
        curl=_in_turn(first, second),
    )
    if second.arrivals:
        return evidence.passed("a repeated request reached the upstream again")
    if second.reading.ended and second.reading.text == first.reading.text:
        return evidence.failed("a repeated request was answered from the gateway's own cache")
    if second.answered_elsewhere:
        probe.halt()
    raise ObstructedError(f"the second request never reached the upstream: {second.summary}")


def _in_turn(first: Exchange, second: Exchange) -> str:
    return f"{first.outgoing.curl()}; sleep 2; {second.outgoing.curl()}"


CHECKS: dict[str, Check] = {
    **{f.check: functools.partial(_compared, f.check) for f in FEATURES.values()},
    "request.beta_header": _beta_header,
    "cache.stable_prefix": _stable_prefix,
    "cache.own_replies": _own_cache,
}
CHECKS = dict(sorted(CHECKS.items(), key=lambda item: item[0].startswith("cache.")))
