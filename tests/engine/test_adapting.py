"""Servers that refuse or ignore what a request says, and how a run comes to terms with them."""

import json
import time
from dataclasses import dataclass

import pytest
from support.command import Run, read_lines, small_trace, write_recipe
from support.scripted import DONE, chunk, delta, plain, refusal, scripted, stream, usage

import abreast
from abreast.engine import probe_requests
from abreast.engine.adapting import CLOSE_AT_TOKENS, CLOSE_AT_UNDER_BUDGET
from abreast.recipe.load import load_recipe, parse_recipe

pytestmark = pytest.mark.slow

NEW, OLD = "max_completion_tokens", "max_tokens"
TRACES = [small_trace(turns=2, out=5)]
TASKS = {"traces": None, "tasks": "tasks.jsonl"}


@pytest.fixture(autouse=True)
def _no_pause_after_probes(monkeypatch):
    monkeypatch.setattr(probe_requests, "PAUSE_AFTER_PROBE_S", 0)


@dataclass
class Server:
    reads: tuple = (NEW, OLD)
    refuses: tuple = ()  # it names one at a time, as OpenAI does
    writes: int = 40  # unless a limit stops it sooner
    least: int = 1  # it raises a lower limit
    refuses_under: int = 1
    thinks: int = 0  # unseen, and within the limit

    def __call__(self, request):
        if named := next((field for field in self.refuses if field in request.body), None):
            return refusal(400, f"Unsupported parameter: '{named}' is not for this model.")
        limit = next((request.body[field] for field in self.reads if field in request.body), 10**6)
        if limit < self.refuses_under:
            return refusal(400, "Provider returned error")
        total = min(max(limit, self.least), self.thinks + self.writes)
        thought = {"reasoning_tokens": min(total, self.thinks)}
        return stream(
            *[delta(content=" \\boxed{A}")] * (total - self.thinks),
            delta("stop" if total < limit else "length"),
            usage(prompt_tokens=300, completion_tokens=total, completion_tokens_details=thought),
            DONE,
        )


def like_mistral(request):
    """It names all the fields that it does not know at once."""
    if extra := request.body.keys() & {NEW, "cache_prompt", "cache_salt"}:
        faults = [{"loc": ["body", n], "msg": "Extra inputs are not permitted"} for n in extra]
        return plain(422, {"message": {"detail": faults}})
    return Server()(request)


def recipe_in(folder, arms, tasks=None, **settings):
    if tasks is None:
        return write_recipe(folder, arms, **{"traces": TRACES} | settings)
    rows = [{"question": f"Which, {n}?", "options": ["x", "y"], "answer": "A"} for n in range(2)]
    (folder / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    load = {"sessions": None} | settings.pop("load", {})
    return write_recipe(folder, arms, workload=TASKS | tasks, load=load, **settings)


def run(folder, arms, **settings):
    return Run(abreast.run(recipe_in(folder, arms, **settings), out=folder / "run").folder)


def measured(served, done):
    ids = {record["request_id"] for record in done.records(phase="measure", ok=True)}
    bodies = [r.body for r in served.requests if r.headers["x-request-id"] in ids]
    assert bodies and not done.records(phase="measure", ok=False)
    return bodies


def limits(served, done):
    return {(k, v) for body in measured(served, done) for k, v in body.items() if k in (NEW, OLD)}


def adaptations(done):
    events = read_lines(done.folder / "journal.jsonl")
    return [event["adaptation"] for event in events if event["event"] == "adapted"]


@pytest.mark.parametrize(
    ("server", "habit"),
    [
        (Server(reads=(OLD,)), "ignores"),
        (Server(reads=(OLD,), writes=3), "ignores"),
        (Server(reads=(OLD,), writes=9, refuses=(NEW,)), "refuses"),
        (like_mistral, "refuses"),
        (lambda r: plain(400, b"Bad Request") if NEW in r.body else Server()(r), "refuses"),
    ],
    ids=["ignored", "ignored by a model that stops early", "400", "422", "without a reason"],
)
def test_only_the_arm_that_needs_the_other_limit_field_gets_it(tmp_path, server, habit):
    with scripted(Server()) as usual, scripted(server) as odd:
        done = run(tmp_path, {"usual": usual.url(), "odd": odd.url()})
    assert (limits(usual, done), limits(odd, done)) == ({(NEW, 5)}, {(OLD, 5)})
    assert max(record["output_tokens"] for record in done.records(phase="measure")) == 5
    assert adaptations(done) == [{"model": "m", "arm": "odd", "limit_field": OLD}]
    assert f"arm `odd` {habit} `{NEW}`" in " ".join(done.summary["notes"])
    assert len(done.records(arm="usual", stream="probe")) == 2
    assert abreast.verify(done.folder).intact


def test_a_profiles_field_is_only_the_first_that_is_tried(tmp_path):
    with scripted(Server(refuses=(OLD,))) as served:
        done = run(tmp_path, {"a": {"url": served.url(), "profile": "ollama"}})
    assert OLD in served.requests[0].body and limits(served, done) == {(NEW, 5)}


@pytest.mark.parametrize("loading", [refusal(503, "Loading"), None], ids=["503", "no reply"])
def test_a_server_that_first_has_to_load_its_model_is_adapted_to(tmp_path, monkeypatch, loading):
    monkeypatch.setattr(probe_requests, "PROBE_TIMEOUT_S", 0.5)
    with scripted(lambda r: Server(reads=(OLD,))(r) if r.number else loading) as served:
        assert limits(served, run(tmp_path, {"a": served.url()})) == {(OLD, 5)}


def test_nothing_changes_where_neither_field_holds(tmp_path):
    with scripted(Server(reads=())) as served:
        done = run(tmp_path, {"a": served.url()})
    assert (limits(served, done), adaptations(done)) == ({(NEW, 5)}, [])
    assert "output_length_ignored" in done.codes("a")


@pytest.mark.parametrize(
    ("budget", "closed_at"),
    [({}, CLOSE_AT_TOKENS), ({"budget": {"tokens": 25_000}}, CLOSE_AT_UNDER_BUDGET)],
    ids=["owned", "budget"],
)
def test_a_probe_whose_limit_is_ignored_is_closed_and_the_run_goes_on(tmp_path, budget, closed_at):
    written = []

    def endless(request):
        if OLD in request.body:
            return Server()(request)
        request.send(stream(end=False))
        while True:
            request.send(chunk(delta(content=" on") * 8))
            written.append(8)
            time.sleep(0.001)

    with scripted(endless) as served:
        done = run(tmp_path, {"a": {"url": served.url(), "owned": not budget}}, **budget)
    assert (limits(served, done), done.summary["verdict"]) == ({(OLD, 5)}, "pass")
    assert done.records()[0]["notes"] == ["ran_on"]
    assert closed_at / 2 < sum(written) < closed_at + 2_000


def test_a_budget_that_an_ignored_limit_uses_up_names_the_setting(tmp_path):
    def endless(request):
        request.send(stream(end=False))
        while True:
            request.send(chunk(delta(content=" on") * 64))
            time.sleep(0.001)

    with scripted(endless) as served:
        arms = {"a": {"url": served.url(), "owned": False}}
        done = run(tmp_path, arms, budget={"tokens": 15_000})
    assert "set the other `output_limit_field`" in " ".join(done.summary["notes"])


@pytest.mark.parametrize("gateway", [Server(least=16), Server(refuses_under=16)], ids=str)
def test_all_arms_get_a_least_limit_where_a_gateway_has_one(tmp_path, gateway):
    with scripted(Server()) as direct, scripted(gateway) as hop:
        done = run(tmp_path, {"direct": direct.url(), "hop": hop.url()})
    assert limits(direct, done) == limits(hop, done) == {(NEW, 16)}
    assert "output_length_ignored" not in done.codes("hop")


@pytest.mark.parametrize(
    ("server", "kept"),
    [
        (Server(refuses=(NEW, "temperature")), {"cache_prompt", "cache_salt"}),
        (Server(refuses=("temperature", NEW)), {"cache_prompt", "cache_salt"}),
        (Server(refuses=("cache_prompt", "cache_salt")), {"temperature"}),
        (like_mistral, {"temperature"}),
    ],
    ids=range(4),
)
def test_a_field_that_one_arm_refuses_goes_to_no_arm_of_that_model(tmp_path, server, kept):
    def picky(request):
        return (server if request.body["model"] == "n" else Server())(request)

    with scripted(Server()) as first, scripted(picky) as last:
        arms, models = {"first": first.url(), "last": last.url()}, [{"name": "m"}, {"name": "n"}]
        done = run(tmp_path, arms, tasks={}, models=models)
    optional = {"temperature", "cache_prompt", "cache_salt"}
    for body in measured(first, done) + measured(last, done):
        assert body.keys() & optional == (kept if body["model"] == "n" else optional)


@pytest.mark.parametrize(
    ("arm", "tasks", "refused", "fix"),
    [
        ({"output_limit_field": NEW}, {}, NEW, "the other `output_limit_field`"),
        ({"adapt": []}, {}, NEW, "the other `output_limit_field`"),
        ({}, {"temperature": 0}, "temperature", 'temperature = "unset"'),
        ({"extra_body": {"temperature": 0.5}}, {}, "temperature", "none in `extra_body`"),
        ({}, {"prompt_cache": "off"}, "cache_salt", 'prompt_cache = "on"'),
    ],
    ids=range(5),
)
def test_what_the_user_wrote_is_never_overridden(tmp_path, arm, tasks, refused, fix):
    with scripted(Server(refuses=(refused,))) as served, pytest.raises(abreast.InputError) as error:
        run(tmp_path, {"a": {"url": served.url()} | arm}, tasks=tasks)
    assert refused in error.value.problem and fix in error.value.fix
    assert len(served.requests) == 1


def test_workers_write_their_requests_as_the_probes_found(tmp_path):
    with scripted(Server(refuses=(NEW, "temperature"))) as served:
        done = run(tmp_path, {"a": served.url()}, tasks={}, load={"concurrency": 2}, workers=2)
    assert limits(served, done) == {(OLD, 16_384)}


def test_a_resumed_run_keeps_its_adaptations_and_makes_no_more(tmp_path):
    server = Server(refuses=(NEW, "temperature"))
    with scripted(server) as served:
        done = run(tmp_path, {"a": served.url()}, tasks={})
        lines = (journal := done.folder / "journal.jsonl").read_text().splitlines(keepends=True)
        first = next(n for n, line in enumerate(lines) if "round_finished" in line)
        journal.write_text("".join(lines[: first + 1]))

        server.refuses = ("cache_salt",)
        with pytest.raises(abreast.InputError, match="cache_salt"):
            abreast.run(done.folder, resume=True)
        server.refuses, served.requests[:] = (), []
        assert abreast.run(done.folder, resume=True).summary.verdict == "pass"
    assert {(OLD in r.body, "temperature" in r.body) for r in served.requests} == {(True, False)}


def test_compare_adapts_too(tmp_path):
    traces = recipe_in(tmp_path, {}).with_name("traces.jsonl")
    with scripted(Server(reads=(OLD,))) as served:
        result = abreast.compare([served.url()], model="m", traces=traces, out=tmp_path / "run")
    assert limits(served, Run(result.folder)) == {(OLD, 5)}


def test_compare_gives_a_next_step_that_needs_no_flag_it_lacks(tmp_path):
    traces = recipe_in(tmp_path, {}).with_name("traces.jsonl")
    with scripted(Server(thinks=100)) as served, pytest.raises(abreast.InputError) as error:
        abreast.compare([served.url()], model="m", traces=traces, out=tmp_path / "run")
    assert "in a recipe's extra_body" in error.value.fix and "--" not in error.value.fix


def no_room(request):
    words = "Could not finish the message because max_tokens or model output limit was reached."
    return refusal(400, words) if request.body[NEW] < 100 else Server()(request)


@pytest.mark.parametrize(
    ("server", "settings", "fix"),
    [
        (Server(thinks=100), {"traces": [small_trace(out=50)]}, "longer replies"),
        (no_room, {"traces": [small_trace(out=500)]}, "longer replies"),
        (Server(thinks=100), {"tasks": {"max_output_tokens": 50}}, "`max_output_tokens`"),
    ],
    ids=range(3),
)
def test_reasoning_that_leaves_no_answer_stops_the_run_in_warm_up(tmp_path, server, settings, fix):
    with scripted(server) as served, pytest.raises(abreast.InputError) as error:
        run(tmp_path, {"a": served.url()}, **settings)
    assert "reasoning used up" in error.value.problem
    assert fix in error.value.fix and "reasoning_effort" in error.value.fix
    assert {record["stream"] for record in Run(tmp_path / "run").records()} == {"probe"}


@pytest.mark.parametrize("server", [Server(thinks=100), no_room], ids=range(2))
def test_reasoning_that_fits_a_tasks_limit_is_no_fault(tmp_path, server):
    with scripted(server) as served:
        done = run(tmp_path, {"a": served.url()}, tasks={})
    assert {record["reward"] for record in done.records(phase="measure")} == {1}


def test_a_replay_is_told_that_its_short_replies_may_be_empty(tmp_path):
    with scripted(Server(thinks=20)) as served:
        done = run(tmp_path, {"a": served.url()}, traces=[small_trace(out=50)])
    assert "short replies may be empty" in " ".join(done.summary["notes"])


def test_a_budget_warns_of_reasoning_that_no_limit_bounds(tmp_path):
    arms = {name: {"url": "http://127.0.0.1:9", "profile": name} for name in ("openai", "xai")}
    [warning] = abreast.plan(recipe_in(tmp_path, arms, budget={"tokens": 10**6})).warnings
    assert "does not bound the reasoning of m on xai, so" in warning


def test_a_run_from_before_the_adaptations_is_reproduced_as_it_ran(tmp_path, monkeypatch):
    """Its key is found again too, though its recipe's file now has other defaults."""
    with scripted(Server(reads=(OLD,))) as served:
        arm = {"url": served.url(), "headers": {"x-api-key": "Qz9made0up0key"}}
        load = {"sessions": None, "duration_s": 0.1, "rounds": 1}
        with monkeypatch.context() as before:
            before.setattr("abreast.recipe.load.with_profiles", lambda document, *_: document)
            before.setattr("abreast.recipe.defaults._implied", lambda *_: {})
            old = run(tmp_path, {"a": arm}, load=load)
        again = abreast.reproduce(old.folder, out=tmp_path / "again")
    assert again.diff.same_recipe
    assert {(NEW in r.body, r.headers["x-api-key"]) for r in served.requests} == {
        (True, "Qz9made0up0key")
    }


def with_context(tokens):
    """As vLLM, it refuses a limit that does not fit beside the prompt."""

    def answer(request):
        if len(str(request.body["messages"]).split()) + request.body[NEW] > tokens:
            return refusal(400, f"This model's maximum context length is {tokens} tokens.")
        return Server()(request)

    return answer


@pytest.mark.parametrize(
    ("context", "words", "limit"), [(10**5, 1, 16_384), (4096, 1, 2048), (9000, 2000, 4096)]
)
def test_the_default_limit_of_tasks_is_the_highest_that_every_arm_takes(
    tmp_path, context, words, limit
):
    with scripted(Server()) as large, scripted(with_context(context)) as small:
        arms = {"large": large.url(), "small": small.url()}
        done = run(tmp_path, arms, tasks={"prompt": "so " * words + "\\boxed {problem}"})
    assert {body[NEW] for served in (large, small) for body in measured(served, done)} == {limit}
    is_told = f"so that of every arm is {limit:,}" in (done.folder / "summary.json").read_text()
    assert is_told == (limit < 16_384)


def test_a_stated_limit_is_never_lowered(tmp_path):
    with scripted(with_context(4096)) as served:
        done = run(tmp_path, {"a": served.url()}, tasks={"max_output_tokens": 16_384})
    assert {record["status"] for record in done.records(phase="measure")} == {400}


def test_a_stored_recipe_keeps_the_limit_that_it_ran_with(tmp_path):
    def limit(text):
        source = parse_recipe(text, name="stored", folder=tmp_path, stored=True)
        return source.recipe.workload.max_output_tokens

    path = recipe_in(tmp_path, {"a": "http://127.0.0.1:1"}, tasks={})
    assert (limit(path.read_text()), limit(load_recipe(path).portable_text)) == (1024, 16_384)


@pytest.mark.parametrize(("tokens", "warns"), [(60_000, True), (70_000, False)])
def test_plan_warns_of_a_budget_that_cannot_reserve_every_lanes_limit(tmp_path, tokens, warns):
    settings = {"tasks": {}, "load": {"concurrency": 4, "rounds": 1}, "budget": {"tokens": tokens}}
    plan = abreast.plan(recipe_in(tmp_path, {"a": "http://127.0.0.1:1"}, **settings))
    assert ("cannot hold 4 at once" in " ".join(plan.warnings)) == warns
