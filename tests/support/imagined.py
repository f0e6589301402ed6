"""Play a recipe's own schedule against an imagined server, in no time, and summarise that.

The lanes, the entries and the analysis are abreast's. Only the requests are made up.
"""

import itertools
import math

import tomlkit
from msgspec.structs import replace

from abreast.analysis.arranged import Analysis
from abreast.analysis.summarise import summarise
from abreast.evidence import layout
from abreast.evidence.folder import RunFolder
from abreast.evidence.journal import RoundFinished
from abreast.evidence.stored import StoredRun
from abreast.recipe.load import parse_recipe
from abreast.records import ArmRound, RoundKey
from abreast.workload.text import load_vocabulary
from abreast.workload.traces.forecast import Speed, imagine
from abreast.workload.traces.player import Player, opening_of
from abreast.workload.traces.prompts import Prompts
from abreast.workload.traces.replay import Replay
from support.made_traces import call, trace
from support.made_up import PRICE, arm, made_up_receipt, typical

SPEED = Speed(ttft_s=0.5, tokens_per_s=60)


def imagined_run(folder, corpus, change=lambda record: None, *, speed=SPEED, **settings):
    """Return the summary of a run of `direct` and `proxy`, with a perfect cache and no overhead.

    `change` edits each record in place.
    """
    document = {
        "workload": {"traces": "traces.jsonl"} | settings.pop("workload", {}),
        "arms": [arm("direct"), arm("proxy")],
        "models": [{"name": "m", "price": PRICE}],
    } | settings
    source = parse_recipe(tomlkit.dumps(document), name="recipe.toml", folder=folder)
    recipe, names = source.recipe, [each.name for each in source.recipe.arms]
    replay = Replay(corpus, "", "traces.jsonl", recipe, load_vocabulary(None))
    receipt = replace(made_up_receipt(recipe, recipe, folder.name), dataset=replay.describe())
    [lanes] = recipe.load.concurrency
    with RunFolder(folder) as run:
        run.begin(source.portable_text, receipt)
        for key in (RoundKey("m", lanes, round_) for round_ in range(recipe.load.rounds)):
            share = replay.share(key, "")
            played = [record for n in share.lanes for record in _lane(replay, share, n, speed)]
            for name, record in itertools.product(names, played):
                change(record := replace(record, arm=name))
                run.append(layout.RECORDS, record)
            arms, size = [ArmRound(arm=name) for name in names], run.sync(layout.RECORDS)
            run.append(
                layout.JOURNAL, RoundFinished(**key._asdict(), arms=arms, records_bytes=size)
            )
    return summarise(Analysis(StoredRun(folder)))


def _lane(replay, share, lane, speed):
    key, left_s = share.key, share.load.round_s or math.inf
    for draw in share.schedule.draws(key.concurrency, key.round, lane):
        session = replay.session(key.model, draw.trace)
        opening = opening_of(session, draw.start_ratio, 0, draw.entry, draw.requests)
        player = Player(session, opening.past, 0.0, share.settings.idle_cap_s)
        sent, seconds = imagine(session, player, speed, left_s)
        prompts = Prompts(session, share.vocabulary, seed=share.seed, salt="")
        for index in (*opening.warmup, *sent):
            turn, cached = session.turns[index], prompts.mark_sent(index)
            is_priming = index in opening.warmup
            output = 1 if is_priming else turn.output_tokens
            yield replace(
                typical(key.model, "", key.concurrency, key.round, 0, turn.number),
                phase="warmup" if is_priming else "measure",
                session=f"{session.trace_id}#{draw.number}",
                stream=turn.stream,
                lane=lane,
                session_requests=len(session.turns),
                planned_input_tokens=turn.input_tokens,
                input_tokens=turn.input_tokens,
                cacheable_tokens=cached,
                cached_tokens=cached,
                planned_output_tokens=output,
                output_tokens=output,
            )
        if (left_s := left_s - seconds) <= 0:
            return


def growing_traces(pause_s=4.0):
    """Six sessions of 20 to 40 turns, whose prompts grow from 128 tokens by 640 a turn."""

    def calls(turns):
        return (call(n * (1 + pause_s), range(2 + 10 * n), out=8, filler=0) for n in range(turns))

    return [trace(*calls(turns), id=f"t{turns}") for turns in range(20, 41, 4)]
