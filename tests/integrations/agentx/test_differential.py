"""Play real traces through both engines, and compare what a server saw."""

import itertools
from time import sleep

import pytest
from support.command import write_recipe
from support.harness import good_reply, keeping_requests, real_traces
from support.lifecycle import PRICED, run_here
from support.made_traces import in_whole_blocks

from abreast.workload.traces.corpus import open_corpus

pytestmark = pytest.mark.long

WITH_SUBAGENTS = (3, 17, 267, 277, 279, 291, 295)  # all that the corpus has
WITH_HIDDEN_CHAINS = (
    *(27, 51, 75, 169, 185, 197, 223, 247, 287, 301, 305, 309, 341, 353, 365, 403, 461, 477),
    *(489, 497, 507, 513, 523, 527, 529, 539),
)


def uneven_reply(request):
    """Uneven replies, so that a turn that did not wait for another would overtake it."""
    sleep(0.002 + request.limit % 5 * 0.005)
    return good_reply(request)


@pytest.fixture(scope="module")
def both(shared, tmp_path_factory):
    """Return the plans, and what arrived from each engine by stream and turn."""
    folder = tmp_path_factory.mktemp("differential")
    traces = real_traces(shared, (*WITH_SUBAGENTS, *WITH_HIDDEN_CHAINS))
    # The harness would drop the last session's background subagents, so that one has none.
    traces += real_traces(shared, [187])
    seen = {}
    for engine in ("native", "agentx"):
        with keeping_requests(uneven_reply) as (url, arrived):
            recipe = write_recipe(
                folder / engine,
                {"direct": url},
                traces=traces,
                engine=engine,
                models=PRICED,
                workload={"scale": 8, "idle_cap_s": 0.005},
                load={"rounds": 1, "sessions": len(traces)},
            )
            records = run_here(recipe).records(phase="measure")
        assert {record["ok"] for record in records} == {True}
        seen[engine] = {
            (unlabelled(r["stream"]), r["turn"]): arrived[r["request_id"]] for r in records
        }
        assert len(seen[engine]) == len(records)
    with open_corpus(folder / "native/traces.jsonl", scale=8) as corpus:
        return [corpus.session(index) for index in range(len(traces))], seen


def unlabelled(stream):
    """The harness labels a chain `aux` or `fa` by its scaled length, and we by the recorded one."""
    return stream.replace(":aux:", ":fa:")


def whole_blocks(request):
    """Return the roles that we sent, less the partial blocks that the harness does not repeat."""
    layout = [(each["role"], each["content"].count(" ")) for each in request.body["messages"]]
    if layout[-1][1] == 1 and sum(tokens for _, tokens in layout) % 8 == 0:
        layout[-2] = layout[-2][0], layout[-2][1] + 1  # scaling lent this token to the last message
    return [role for role, _ in in_whole_blocks(layout, 8)[0]]


def history(roles):
    """Return all but the user's messages at the end, of which the last may be a partial block."""
    return list(itertools.dropwhile("user".__eq__, reversed(roles)))


def test_the_same_streams_roles_and_output_limits(both):
    sessions, seen = both
    ours, theirs = (seen[engine] for engine in ("native", "agentx"))
    streams = {stream for stream, _ in ours}
    subagents, chains = (sum(sign in stream for stream in streams) for sign in ("::sa:", ":fa:"))
    print(f"{len(sessions)} traces, {len(ours)} requests, {len(streams)} streams")
    print(f"{subagents} streams of subagents, {chains} hidden chains")
    assert len(sessions) >= 30 and subagents >= 20 and chains >= 30
    assert ours.keys() ^ theirs.keys() == set()
    assert [turn for turn in ours if ours[turn].limit != theirs[turn].limit] == []
    assert [
        turn for turn in ours if history(whole_blocks(ours[turn])) != history(theirs[turn].roles)
    ] == []


@pytest.mark.parametrize("engine", ["native", "agentx"])
def test_no_turn_arrives_before_what_it_depends_on(both, engine):
    sessions, seen = both
    early, checked = [], 0
    for session in sessions:
        requests = [seen[engine][unlabelled(turn.stream), turn.number] for turn in session.turns]
        for turn, request in zip(session.turns, requests, strict=True):
            for wait in turn.waits:
                before, checked = requests[wait.turn], checked + 1
                if request.arrived < (before.answered if wait.event == "ended" else before.arrived):
                    other = session.turns[wait.turn]
                    early.append((turn.stream, turn.number, wait, other.stream, other.number))
    print(f"{engine}: {checked} dependencies")
    assert early == []
