"""Where the lanes of a timed run enter their sessions."""

import numpy as np
import pytest
from support.agent_sessions import agent_session
from support.imagined import growing_traces, imagined_run
from support.made_traces import call, trace, write
from support.recipes import edited

from abreast.recipe.load import parse_recipe
from abreast.workload.traces.corpus import open_corpus
from abreast.workload.traces.entries import schedule_of
from abreast.workload.traces.player import Player, opening_of


def recipe_with(tmp_path, *edits, stored=False):
    text = edited("[1, 2]", "[8]", *edits)
    return parse_recipe(text, name="", folder=tmp_path, stored=stored).recipe


def entered(schedule, lanes, rounds):
    """Return the prompt sizes of `growing_traces` at which lanes enter, a row for each round."""
    turns = [[next(schedule.draws(lanes, r, n)).entry for n in range(lanes)] for r in range(rounds)]
    return 128 + 640 * np.array(turns)


@pytest.mark.parametrize("seed", range(5))
def test_the_lanes_of_a_round_and_the_rounds_of_one_lane_take_in_every_size(tmp_path, seed):
    recipe = recipe_with(tmp_path, 'name = "small"', f"seed = {seed}", "[8]", "[1, 8]")
    with open_corpus(write(tmp_path, *growing_traces())) as corpus:
        schedule, sizes = schedule_of(recipe, corpus), corpus.turns()["input_tokens"]
    quartiles = np.percentile(sizes, [25, 50, 75])
    for drawn in (*entered(schedule, 8, 6), entered(schedule, 1, 6).ravel()):
        assert set(np.searchsorted(quartiles, drawn)) == {0, 1, 2, 3}
    assert entered(schedule, 8, 6).mean() == pytest.approx(sizes.mean(), rel=0.05)


def test_entries_follow_from_the_seed(tmp_path):
    with open_corpus(write(tmp_path, *growing_traces())) as corpus:
        recipes = (recipe_with(tmp_path, 'name = "small"', f"seed = {n}") for n in (1, 1, 2))
        one, again, other = (entered(schedule_of(r, corpus), 8, 6).tolist() for r in recipes)
    assert one == again != other


def test_a_burst_of_small_prompts_is_measured_no_more_than_large_ones_after_pauses(tmp_path):
    burst = [call(n, range(1 + n)) for n in range(40)]
    slow = [call(100 + 60 * n, range(400 + n)) for n in range(40)]
    with open_corpus(write(tmp_path, trace(*burst, *slow))) as corpus:
        load = {"concurrency": [25], "duration_s": 80}
        sample = imagined_run(tmp_path / "run", corpus, load=load).points[0].sample
    # Entries drawn evenly over the requests would give under a quarter of it.
    assert sample.prompt_tokens.mean == pytest.approx(sample.corpus_prompt_tokens.mean, rel=0.15)


def test_any_turn_is_an_entry_that_is_sent_at_once_after_priming_the_streams_under_way(tmp_path):
    with open_corpus(write(tmp_path, agent_session(1))) as corpus:
        session = corpus.session(0)
    primed = set()
    for entry, turn in enumerate(session.turns):
        opening = opening_of(session, 0, 0, entry)
        assert Player(session, opening.past, 0.0, None).take_due(0.0) == (entry, 0.0)
        own = [
            t.number
            for t in map(session.turns.__getitem__, opening.warmup)
            if t.stream == turn.stream
        ]
        assert own == [turn.number - 1] * bool(turn.number)
        primed.add(len(opening.warmup))
    assert primed >= {0, 1, 3}


@pytest.mark.parametrize(
    ("edits", "stored", "start_ratio"),
    [
        ((), False, "anywhere"),
        ((), True, (0, 0)),
        (("300", "300\nstart_ratio = [0, 0]"), False, (0, 0)),
        (("duration_s = 300", "sessions = 8"), False, (0, 0)),
        (('name = "small"', 'engine = "agentx"'), False, (0, 0)),
        (('name = "small"', 'engine = "agentx"\nagentx.preset = "fast"'), False, (0.25, 0.75)),
    ],
)
def test_only_new_timed_runs_of_the_native_engine_enter_anywhere(
    tmp_path, edits, stored, start_ratio
):
    assert recipe_with(tmp_path, *edits, stored=stored).load.start_ratio == start_ratio
