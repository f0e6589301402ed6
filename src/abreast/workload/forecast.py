"""Play a round against an imagined server, to preview its requests, tokens and time."""

import heapq
import math
from typing import NamedTuple

from abreast.recipe.model import Recipe
from abreast.workload.corpus import Corpus
from abreast.workload.player import Player, opening_of
from abreast.workload.schedule import Draw, Schedule


class Speed(NamedTuple):
    """An imagined server."""

    ttft_s: float
    tokens_per_s: float


class Volume(NamedTuple):
    """What is sent, and how long that takes."""

    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cacheable_tokens: int = 0
    seconds: float = 0.0

    def then(self, other: "Volume") -> "Volume":
        """Return this followed by the other."""
        return Volume._make(ours + theirs for ours, theirs in zip(self, other, strict=True))


class Forecast:
    """Forecasts one arm's work. The whole-run idle cap is left out, so times may be too long."""

    def __init__(self, recipe: Recipe, corpus: Corpus, speed: Speed) -> None:
        self._recipe, self._corpus, self._speed = recipe, corpus, speed
        self._schedule = Schedule(recipe.load, recipe.seed, len(corpus.traces))
        self._whole_plays: dict[int, Volume] = {}

    def point(self, concurrency: int) -> Volume:
        """Return the work of all rounds at one concurrency, priming included."""
        total = Volume()
        for round_ in range(self._recipe.load.rounds):
            lanes = [self._lane(concurrency, round_, lane) for lane in range(concurrency)]
            for lane in lanes:
                total = total.then(lane._replace(seconds=0.0))
            total = total.then(Volume(seconds=max(lane.seconds for lane in lanes)))
        return total

    def _lane(self, concurrency: int, round_: int, lane: int) -> Volume:
        load, total = self._recipe.load, Volume()
        for draw in self._schedule.draws(concurrency, round_, lane):
            left_s = (load.round_s or math.inf) - total.seconds
            warmup_requests = load.warmup_requests if draw.number == lane else 0
            if draw.trace not in self._whole_plays:
                self._whole_plays[draw.trace] = self._play(
                    draw._replace(start_ratio=0), 0, math.inf
                )
            play = self._whole_plays[draw.trace]
            if draw.start_ratio or warmup_requests or play.seconds >= left_s:
                play = self._play(draw, warmup_requests, left_s)
            total = total.then(play)
            if play.seconds >= left_s:
                break
        return total

    def _play(self, draw: Draw, warmup_requests: int, left_s: float) -> Volume:
        session, info = self._corpus.session(draw.trace), self._corpus.traces[draw.trace]
        opening = opening_of(session, draw.start_ratio, warmup_requests)
        player = Player(session, opening.past, 0.0, self._recipe.workload.idle_cap_s)
        sent, output_tokens = [*opening.warmup], len(opening.warmup)
        now, replies = 0.0, list[tuple[float, int]]()
        while not player.finished and now < left_s:
            while taken := player.take_due(now):
                tokens = session.turns[taken[0]].output_tokens
                sent.append(taken[0])
                output_tokens += tokens
                ends = now + self._speed.ttft_s + tokens / self._speed.tokens_per_s
                heapq.heappush(replies, (ends, taken[0]))
            due = player.next_due()
            if due is not None and (not replies or due < replies[0][0]):
                now = due
            else:
                now, index = heapq.heappop(replies)
                player.ended(index, now)
        input_tokens = sum(session.turns[index].input_tokens for index in sent)
        cacheable = input_tokens * info.cacheable_tokens // info.input_tokens
        return Volume(len(sent), input_tokens, output_tokens, cacheable, min(now, left_s))
