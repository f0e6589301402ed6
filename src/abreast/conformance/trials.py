"""Send an agent's requests through a gateway, blame each difference on a check, and shrink it."""

import asyncio
import contextlib
import json
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any, NamedTuple

from abreast.conformance import harms
from abreast.conformance.agent_requests import ALWAYS, agent_request, can_carry, features_of
from abreast.conformance.changes import Change, Path, excerpts, from_to, written
from abreast.conformance.comparison import UPSTREAM, request_changes
from abreast.conformance.features import EVERYTHING, FEATURES, MARKERS, REQUESTS, with_needs
from abreast.conformance.paths import compact, text_at
from abreast.conformance.probe import Exchange, Probe
from abreast.conformance.results import Defect, ObstructedError
from abreast.conformance.tagging import nearest
from abreast.serving.neutral import Json

MOST_SHRINKS = 24  # requests for one failure

# Who answers for what is no feature's, by the field of the body.
_BY_FIELD = {
    **dict.fromkeys(("messages", "input", "system", "instructions"), "request.prompt"),
    **dict.fromkeys(
        ("max_tokens", "max_completion_tokens", "max_output_tokens"), "request.output_limit"
    ),
    "tools": "request.tools",
}


class Fault(NamedTuple):
    """A defect, and who answers for it."""

    check: str
    feature: str
    kind: str
    path: Path
    defect: Defect

    @property
    def identity(self) -> tuple[object, ...]:
        """What stays the same when a request is made smaller, unlike its indices."""
        return self.check, self.feature, self.kind, *(s for s in self.path if isinstance(s, str))


class Trial(NamedTuple):
    """One request, and what became of it."""

    features: frozenset[str]
    exchange: Exchange
    faults: list[Fault]
    seen: frozenset[str]  # the features that were not lost with what carries them
    tags: dict[Path, str]  # the feature at each path

    @property
    def is_refused(self) -> bool:
        """Whether the gateway kept it from the upstream."""
        return not self.exchange.arrivals

    @property
    def is_streamed(self) -> bool:
        """Whether it asked for a stream."""
        return self.exchange.outgoing.request.stream


class Trials:
    """The requests of one API of one gateway. None is sent twice."""

    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        api, upstream = probe.api, probe.upstream_api
        self.features = [f for f in features_of(api, upstream) if can_carry(api, upstream, f)]
        self._sent: dict[tuple[frozenset[str], bool], asyncio.Task[Trial]] = {}

    async def of(self, features: frozenset[str], stream: bool = False) -> Trial:
        """Return the trial of a request with just these features."""
        if (features, stream) not in self._sent:
            self._sent[features, stream] = asyncio.create_task(self._send(features, stream))
        return await self._sent[features, stream]

    async def survey(self) -> list[Trial]:
        """Send each whole request, streamed and not.

        Of one that is refused, find the feature to blame, and go on without it.
        """
        trials = []
        for stream in (False, True):
            refused: set[str] = set()
            for request in REQUESTS:
                while ALWAYS not in refused:
                    names = [f for f in self.features if request in FEATURES[f].requests]
                    names = [f for f in names if not with_needs(f) & refused]
                    if not (trial := await self.of(frozenset(names), stream)).is_refused:
                        faults = [await self._blamed(trial, fault) for fault in trial.faults]
                        trials.append(trial._replace(faults=faults))
                        break
                    trials.append(trial := await self._first_refused(names, stream))
                    refused.add(trial.faults[0].feature)
        return trials

    async def _blamed(self, trial: Trial, fault: Fault) -> Fault:
        """Blame what stands in for a lost feature on that one, so that a cause counts once."""
        if fault.kind != "added" or all(f.kind != "missing" for f in trial.faults):
            return fault
        smallest, _ = await self.smallest(trial, fault)
        needed = smallest.features - (with_needs(fault.feature) if fault.feature else frozenset())
        lost = (f.check for f in smallest.faults if f.kind == "missing" and f.feature in needed)
        return fault._replace(check=next(lost, fault.check))

    async def _first_refused(self, names: list[str], stream: bool) -> Trial:
        async def is_refused(features: frozenset[str]) -> bool:
            return (await self.of(features, stream)).is_refused

        count = await _shortest_start(names, is_refused)
        trial = await self.of(frozenset(names[:count]), stream)
        feature = names[count - 1] if count else ALWAYS
        return trial._replace(faults=[_refusal(trial.exchange, feature, trial.tags)])

    async def smallest(self, trial: Trial, fault: Fault) -> tuple[Trial, Fault]:
        """Return the request with the fewest features that still shows a fault, and it there.

        Find the last feature that it needs by bisection, keep that, and repeat with those before
        it. If the requests or the time run out, the smallest so far is returned.
        """
        best, asked = (trial, fault), 0

        async def shows(features: frozenset[str]) -> bool:
            nonlocal best, asked
            if (asked := asked + 1) > MOST_SHRINKS:
                raise ObstructedError
            other = await self.of(features | kept, trial.is_streamed)
            same = next((f for f in other.faults if f.identity == fault.identity), None)
            if fault.kind == "refused" and other.is_refused:
                same = _refusal(other.exchange, fault.feature, other.tags)
            if same and len(other.features) < len(best[0].features):
                best = other, same
            return same is not None

        kept = with_needs(fault.feature) if fault.feature else frozenset[str]()
        names = [name for name in self.features if name in trial.features - kept]
        with contextlib.suppress(ObstructedError):
            while names and not await shows(frozenset()):
                count = await _shortest_start(names, shows)
                kept |= with_needs(*names[count - 1 : count])
                names = [name for name in names[:count] if name not in kept]
        return best

    async def _send(self, features: frozenset[str], stream: bool) -> Trial:
        probe = self._probe
        request, tags = agent_request(probe.api, probe.upstream_api, features, stream=stream)
        exchange = await probe.send(request)
        if not exchange.arrivals:
            if exchange.answered_elsewhere:
                raise ObstructedError(f"the request never reached the upstream: {exchange.summary}")
            return Trial(features, exchange, [], frozenset(), tags)
        arrival = exchange.arrivals[-1]
        upstream = arrival.api or probe.upstream_api  # which may depend on the request
        sent = json.loads(exchange.outgoing.body)
        found = request_changes(probe.api, sent, upstream, arrival.body)
        if upstream == "messages" and "anthropic-version" not in arrival.headers:
            found.append(Change("missing", ("headers", "anthropic-version")))
        lost = [change.path for change in found if change.kind in ("missing", "changed")]
        carried = {f for f in features if can_carry(probe.api, upstream, f)} | {ALWAYS}
        seen = {t for path, t in tags.items() if not any(path[: len(p)] == p for p in lost)}
        faults = [fault for fault in _faults(found, tags, sent) if fault.feature in carried]
        if (times := len(exchange.arrivals)) > 1:
            problem = f"a good request reached the upstream {times} times"
            defect = Defect(path="", problem=problem, harm=harms.REPEATED)
            faults.append(Fault(EVERYTHING, ALWAYS, "repeated", (), defect))
        return Trial(features, exchange, faults, frozenset(seen & carried), tags)


async def _shortest_start(
    names: Sequence[str], shows: Callable[[frozenset[str]], Awaitable[bool]]
) -> int:
    """Return how many of the first features it takes to show what all of them show."""
    low, high = 0, len(names)
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if await shows(frozenset(names[:middle])) else (middle + 1, high)
    return high


def _refusal(exchange: Exchange, feature: str, tags: dict[Path, str]) -> Fault:
    path = next((path for path, tag in tags.items() if feature and tag == feature), ())
    label = _label(json.loads(exchange.outgoing.body), path)
    subject = f"a request with `{written(path)}`{label}" if path else "a plain request"
    problem = f"the gateway refuses {subject}: {exchange.status_words}"
    defect = Defect(
        path=written(path), problem=problem, harm=harms.REFUSED, arrived=exchange.summary
    )
    return Fault(
        FEATURES[feature].check if feature else EVERYTHING, feature, "refused", path, defect
    )


def _faults(found: list[Change], tags: dict[Path, str], body: Json) -> Iterator[Fault]:
    """Blame each change. A value that is missing here and added there is one fault."""
    found = [part for change in found for part in _by_feature(change, tags)]
    added = [change for change in found if change.kind == "added"]
    for change in found:
        if change.kind != "added":
            moved = next((other for other in added if _is_moved(change, other)), None)
            if moved:
                added.remove(moved)
            owner = nearest(tags, change.path)
            yield _fault(change, owner, tags, moved, _label(body, change.path))
    for change in added:  # whose own path is not one of the request that was sent
        yield _fault(change, nearest(tags, change.path[:-1]), tags, None, "")


def _label(value: Any, path: Path) -> str:
    """Say what an item of a list is, as in " (assistant thinking)", since its index does not."""
    if not (path and isinstance(path[-1], int)):
        return ""
    role = ""
    for step in path:
        role = text_at(value := value[step], "role") or role
    words = f"{role} {text_at(value, 'type')}".strip()
    return words and f" ({words})"


def _by_feature(change: Change, tags: dict[Path, str]) -> list[Change]:
    """Split the loss of a field that only groups features, such as `reasoning`."""
    path = change.path
    if change.kind == "missing" and isinstance(change.sent, dict) and path not in tags:
        parts = [Change("missing", (*path, key), value) for key, value in change.sent.items()]
        if all(part.path in tags for part in parts):
            return parts
    return [change]


def _is_moved(change: Change, added: Change) -> bool:
    # A value such as `true` could belong to anything, unless the name is alike.
    is_telling = not isinstance(change.sent, bool) or str(change.path[-1]) in str(added.path[-1])
    return change.kind == "missing" and change.sent == added.arrived and is_telling


def _fault(
    change: Change, owner: Path | None, tags: dict[Path, str], moved: Change | None, label: str
) -> Fault:
    kind, path, sent, arrived = change
    feature = tags[owner] if owner else ALWAYS
    field = str(path[1] if path[0] == UPSTREAM and path[1:] else path[0])
    check = FEATURES[feature].check if feature else _BY_FIELD.get(field, EVERYTHING)
    harm = harms.BY_KEY.get(str(path[-1])) or harms.usual_harm(check)
    if kind == "added" and isinstance(path[-1], str) and field != "tools":
        harm = harms.ADDED
    if kind == "added" and path[-1] in MARKERS:  # which leaves the part that it is on intact
        feature, check, harm = ALWAYS, EVERYTHING, harms.OWN_MARKER
    fate = {
        "missing": "was dropped",
        "added": f"was added: {excerpts(compact(arrived))[0]}",
        "changed": from_to(sent, arrived),
        "reordered": "was reordered",
    }[kind]
    if kind == "reordered" and isinstance(sent, int):
        fate = f"was moved {'ahead' if arrived < sent else 'back'} in the order"
    if moved:
        verb = "renamed" if moved.path[:-1] == path[:-1] else "moved"
        fate, arrived = f"was {verb} to `{written(moved.path)}`", moved.arrived
    defect = Defect(
        path=written(path),
        problem=f"`{written(path)}`{label} {fate}",
        harm=harm,
        sent=None if sent is None else compact(sent),
        arrived=None if arrived is None else compact(arrived),
    )
    return Fault(check, feature, kind, path, defect)
