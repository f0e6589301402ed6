"""Play a round against an imagined server, to preview its requests, tokens and time."""

import functools
import heapq
import itertools
import math
from typing import NamedTuple

from abreast.recipe.model import Recipe
from abreast.workload.schedule import Draw
from abreast.workload.traces.corpus import Corpus
from abreast.workload.traces.entries import schedule_of
from abreast.workload.traces.player import Player, opening_of
from abreast.workload.traces.session import Session

# About a second's work. A step is a session dealt or a turn played.
_MOST_STEPS = 100_000
_MOST_OPENINGS = 1000  # the other lanes' are taken to be like these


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

    def beside(self, other: "Volume") -> "Volume":
        """Return this and the other at the same time."""
        return self.then(other)._replace(seconds=max(self.seconds, other.seconds))

    def times(self, factor: int, per: int = 1) -> "Volume":
        """Return this `factor / per` times in a row."""
        counts = (count * factor // per for count in self[:-1])
        return Volume._make((*counts, self.seconds * factor / per))


class Forecast:
    """Forecasts one arm's work. The whole-run idle cap is left out, so times may be too long.

    Where playing every lane would take long, the rest are taken to be like those played so far.
    """

    def __init__(self, recipe: Recipe, corpus: Corpus, speed: Speed) -> None:
        self.extrapolated = False
        self._recipe, self._corpus, self._speed = recipe, corpus, speed
        self._schedule = schedule_of(recipe, corpus)
        self._plan_of = functools.lru_cache(1)(corpus.session)  # lanes may share one huge trace
        self._whole_plays: dict[int, Volume] = {}
        self._steps_left = 0

    def priming(self, concurrency: int, rounds: int) -> Volume:
        """Return the unmeasured requests that open so many rounds at one concurrency."""
        load, total = self._recipe.load, Volume()
        sizes = [self._schedule.lanes(concurrency, round_) for round_ in range(rounds)]
        # An open loop's first lanes are the primed ones, so a long round is sampled evenly.
        step = sizes[0] // _MOST_OPENINGS + 1 if load.rate else 1
        places = ((round_, n) for round_, size in enumerate(sizes) for n in range(0, size, step))
        lanes = 0
        for place in itertools.islice(places, _MOST_OPENINGS):
            draw, lanes = next(self._schedule.draws(concurrency, *place)), lanes + 1
            if draw.start_ratio or draw.entry or load.warmup_requests:
                total = total.beside(self._warm_up(draw))
        self.extrapolated |= bool(total.requests) and lanes < sum(sizes)
        return total.times(sum(sizes), per=lanes)._replace(seconds=total.seconds * rounds)

    def _warm_up(self, draw: Draw) -> Volume:
        session, extra = self._plan_of(draw.trace), self._recipe.load.warmup_requests
        warmup = opening_of(session, draw.start_ratio, extra, draw.entry, draw.requests).warmup
        sizes, count = [session.turns[index].input_tokens for index in warmup], len(warmup)
        cacheable = self._cacheable(draw, sum(sizes[1:]))  # the first finds the cache empty
        return Volume(count, sum(sizes), count, cacheable, count * self._speed.ttft_s)

    def _cacheable(self, draw: Draw, input_tokens: int) -> int:
        info = self._corpus.traces[draw.trace]
        return input_tokens * info.cacheable_tokens // info.input_tokens

    def measured(self, concurrency: int, rounds: int) -> Volume:
        """Return the measured work of so many rounds at one concurrency."""
        load, total = self._recipe.load, Volume()
        self._steps_left = _MOST_STEPS // len(load.concurrency)
        for round_ in range(rounds):
            if round_ and self._steps_left <= 0:
                self.extrapolated = True
                return total.times(rounds, per=round_)
            total = total.then(self._round(concurrency, round_))
        return total

    def _round(self, concurrency: int, round_: int) -> Volume:
        if self._recipe.load.rate:
            return self._open_round(concurrency, round_)
        total = Volume()
        for lane in range(concurrency):
            if lane and not round_ and self._steps_left <= 0:
                self.extrapolated = True
                return total.times(concurrency, per=lane)._replace(seconds=total.seconds)
            total = total.beside(self._lane(concurrency, round_, lane))
        return total

    def _open_round(self, concurrency: int, round_: int) -> Volume:
        lanes = range(self._schedule.lanes(concurrency, round_))
        played = lanes[:: len(lanes) // _MOST_OPENINGS + 1]
        round_s, total = self._recipe.load.round_s, Volume()
        for lane in played:
            start_s = self._schedule.stagger_s(concurrency, round_, lane)
            draw = next(self._schedule.draws(concurrency, round_, lane))
            play = self._session(draw, 0, (round_s or math.inf) - start_s)
            total = total.beside(Volume(seconds=start_s).then(play))
        self.extrapolated |= len(played) < len(lanes)
        return total.times(len(lanes), per=len(played))._replace(seconds=round_s or total.seconds)

    def _lane(self, concurrency: int, round_: int, lane: int) -> Volume:
        load, lap_length = self._recipe.load, len(self._corpus.traces)
        round_s = load.round_s or math.inf
        draws = self._schedule.draws(concurrency, round_, lane)
        total = self._session(next(draws), load.warmup_requests, round_s)
        if load.requests:
            plays = (self._session(draw, 0, math.inf) for draw in draws)
            return functools.reduce(Volume.then, plays, total)
        left = len(range(lane, load.sessions, concurrency)) - 1 if load.sessions else math.inf
        lap = Volume()
        for played in itertools.count(1):
            if not left or total.seconds >= round_s:
                break
            play = self._session(next(draws), 0, round_s - total.seconds)
            total, lap, left = total.then(play), lap.then(play), left - 1
            if played == lap_length and total.seconds < round_s:
                # From here the lane's traces repeat, so whole laps need not be played.
                laps = left // played if load.sessions else (round_s - total.seconds) // lap.seconds
                total, left = total.then(lap.times(int(laps))), left - laps * played
            if played > 2 * lap_length:  # rounding has left a sliver of the round
                break
        return total

    def _session(self, draw: Draw, warmup_requests: int, left_s: float) -> Volume:
        self._steps_left -= 1
        if not (draw.start_ratio or draw.entry or draw.requests or warmup_requests):
            if draw.trace not in self._whole_plays:
                self._whole_plays[draw.trace] = self._play(draw, 0, math.inf)
            if (whole := self._whole_plays[draw.trace]).seconds < left_s:
                return whole
        self._steps_left -= self._corpus.traces[draw.trace].requests
        return self._play(draw, warmup_requests, left_s)

    def _play(self, draw: Draw, warmup_requests: int, left_s: float) -> Volume:
        session = self._plan_of(draw.trace)
        opening = opening_of(session, draw.start_ratio, warmup_requests, draw.entry, draw.requests)
        player = Player(session, opening.past, 0.0, self._recipe.workload.idle_cap_s)
        sent, seconds = imagine(session, player, self._speed, left_s)
        output_tokens = sum(session.turns[index].output_tokens for index in sent)
        input_tokens = sum(session.turns[index].input_tokens for index in sent)
        cacheable = self._cacheable(draw, input_tokens)
        return Volume(len(sent), input_tokens, output_tokens, cacheable, seconds)


def imagine(
    session: Session, player: Player, speed: Speed, most_s: float
) -> tuple[list[int], float]:
    """Play a session from time 0, and return the turns that were sent and the time that it took."""
    now, sent, replies = 0.0, list[int](), list[tuple[float, int]]()
    while not player.finished and now < most_s:
        while taken := player.take_due(now):
            sent.append(index := taken[0])
            reply_s = speed.ttft_s + session.turns[index].output_tokens / speed.tokens_per_s
            heapq.heappush(replies, (now + reply_s, index))
        due = player.next_due()
        if due is not None and (not replies or due < replies[0][0]):
            now = due
        else:
            now, index = heapq.heappop(replies)
            player.ended(index, now)
    return sent, min(now, most_s)
