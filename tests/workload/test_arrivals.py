"""An open loop's schedule, and the recipes that ask for one."""

import numpy as np
import pytest
from support.command import small_trace, with_subagents, write_recipe
from support.made_traces import write

import abreast
from abreast.recipe.load import load_recipe
from abreast.workload.traces.corpus import open_corpus
from abreast.workload.traces.entries import schedule_of
from abreast.workload.traces.forecast import Speed, imagine
from abreast.workload.traces.player import Player, opening_of


def recipe_in(folder, load, **settings):
    urls = {"a": "http://127.0.0.1:1/v1", "b": "http://127.0.0.1:2/v1"}
    return write_recipe(folder, urls, load={"sessions": None} | load, **settings)


def schedule_in(folder, corpus, **load):
    return schedule_of(load_recipe(recipe_in(folder, load)).recipe, corpus)


def test_a_single_slot_at_80_percent_load_waits_as_queueing_theory_says(tmp_path):
    with open_corpus(write(tmp_path, small_trace(turns=1))) as corpus:
        schedule = schedule_in(tmp_path, corpus, rate=0.8, rounds=1, duration_s=40_000)
    starts = np.sort([schedule.stagger_s(1, 0, lane) for lane in range(schedule.lanes(1, 0))])
    work = np.arange(len(starts)) - starts  # each takes a second
    assert len(starts) == 32_000
    assert (work - np.minimum.accumulate(work)).mean() == pytest.approx(0.8 / 0.4, rel=0.15)


def test_a_rate_is_kept_where_a_round_holds_no_whole_number_of_sessions(tmp_path):
    with open_corpus(write(tmp_path, small_trace(turns=1))) as corpus:
        schedule = schedule_in(tmp_path, corpus, rate=[2.5, 1.25], rounds=4, duration_s=4)
    assert [sum(schedule.lanes(rung, n) for n in range(4)) for rung in (1, 2)] == [5, 10]


def test_short_rounds_send_each_turn_of_long_sessions_at_the_rate_from_start_to_end(tmp_path):
    traces = small_trace("long", 6, out=50, pause_s=4), with_subagents(5, out=200)
    sent, rounds = np.zeros((2, 2, 7)), 10
    with open_corpus(write(tmp_path, *traces)) as corpus:
        schedule = schedule_in(tmp_path, corpus, rate=20, rounds=rounds, duration_s=2 * rounds)
        sessions = corpus.session(0), corpus.session(1)
    for round_ in range(rounds):
        for lane in range(schedule.lanes(1, round_)):
            [draw], start_s = schedule.draws(1, round_, lane), schedule.stagger_s(1, round_, lane)
            session = sessions[draw.trace]
            for until_s in (1, 2):
                player = Player(session, opening_of(session, 0, 0, draw.entry).past, 0, None)
                turns, _ = imagine(session, player, Speed(0.5, 100), until_s - start_s)
                sent[until_s - 1, draw.trace, turns] += 1 / (until_s * rounds)
    assert sent[:, 0, :6] == pytest.approx(10, rel=0.2)
    assert sent[:, 1] == pytest.approx(10, rel=0.2)


@pytest.mark.parametrize(
    ("load", "settings", "words"),
    [
        ({"concurrency": 1}, {}, "either a `rate` or a `concurrency`"),
        ({"rate": 0}, {}, "sessions a second"),
        ({"rate": "2/s"}, {}, "sessions a second"),
        ({"rate": []}, {}, "sessions a second"),
        ({"rate": [2, 2.0]}, {}, "occurs twice"),
        ({"rate": 0.001}, {}, "may have no session"),
        ({"rate": 90_000}, {}, "over the limit of 100,000"),
        ({"duration_s": None, "requests": 9}, {}, "Use `duration_s` or `sessions`"),
        ({"start_ratio": [0.2, 0.5]}, {}, "does not go with a `rate`"),
        ({"warmup_requests": 1}, {}, "does not go with a `rate`"),
        ({}, {"workload": {"run_idle_cap_s": 0}}, "does not go with a `rate`"),
        ({}, {"engine": "agentx"}, "cannot start sessions on abreast's schedule"),
        ({}, {"capacity": {}}, "does not go with a search"),
        ({}, {"league": {}}, "no `rate`"),
        ({}, {"gates": [{"finding": "queue_grows", "concurrency": 1}]}, "Narrow it by `rate`"),
        ({}, {"gates": [{"finding": "queue_grows", "rate": 3}]}, "there is no rate `3`"),
        ({"rate": None}, {"gates": [{"finding": "queue_grows"}]}, "only an open loop has"),
    ],
)
def test_what_cannot_be_an_open_loop_is_refused_at_its_place(tmp_path, load, settings, words):
    recipe = recipe_in(tmp_path, {"rate": 2, "duration_s": 8} | load, **settings)
    with pytest.raises(abreast.InputError, match=r"recipe\.toml:\d+") as refusal:
        abreast.plan(recipe)
    assert words in str(refusal.value)
