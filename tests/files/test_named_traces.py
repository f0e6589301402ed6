"""Corpora on the hub, from `init` to a run. The corpora are made up, under the real names."""

import hashlib
import re
import tomllib

import pytest
from support.command import Run, write_recipe
from support.in_process import command
from support.made_traces import call, jsonl, marker, trace
from support.simulated import running_simulator

import abreast

MINI = "SocialLocalMobile/agentx-mini"
FULL = "semianalysisai/cc-traces-weka-062126-256k"


def corpus(block, inner_t, partial_id):
    """Three requests. The dialects differ in a subagent's times and in ids for partial blocks."""

    def request(t, ids):
        plain = call(t, ids, lasts=0.01, out=2, block=block)
        return plain | {"hash_ids": ids + [100 + sum(ids)] * partial_id}

    subagent = marker(0.01, "a", request(inner_t, [1, 9]))
    return jsonl(trace(request(0, [1, 2]), subagent, request(0.02, [1, 2, 3]), block_size=block))


CORPORA = {MINI: corpus(8, 0.01, partial_id=True), FULL: corpus(64, 0, partial_id=False)}


@pytest.fixture
def commits(hub):
    return {
        name: hub.publish(name, {"traces.jsonl": text}, licence="apache-2.0")
        for name, text in CORPORA.items()
    }


@pytest.fixture(scope="module")
def simulator():
    with running_simulator() as url:
        yield url


def settings(recipe):
    return tomllib.loads(recipe.read_text())


@pytest.mark.parametrize(
    ("template", "name", "engine"),
    [
        ("agentx-mini", MINI, None),
        ("cc-traces-weka-062126-256k", FULL, "agentx"),
        (f"{FULL}@main", FULL, "agentx"),
    ],
)
def test_a_template_is_pinned_and_then_plans_offline(
    hub, commits, tmp_path, template, name, engine
):
    recipe = abreast.init(tmp_path / "recipe.toml", template=template)
    workload, sha256 = settings(recipe)["workload"], hashlib.sha256(CORPORA[name].encode())
    assert workload["traces"] == f"hf://datasets/{name}@{commits[name]}"
    assert (workload["sha256"], settings(recipe).get("engine")) == (sha256.hexdigest(), engine)
    recipe.write_text(re.sub(r"(?m)^# (?=\[\[|metric|min)", "", recipe.read_text()))
    hub.requests.clear()
    assert (abreast.plan(recipe).traces, hub.requests) == (1, [])


def test_without_the_hub_a_template_is_written_unpinned_and_says_what_to_do(hub, commits, tmp_path):
    hub.down = True
    done = command("init", "--template", "agentx-mini", cwd=tmp_path)
    assert done.returncode == 0
    assert f"`hf download {MINI} " in done.stderr
    assert "not pinned" in done.stderr
    workload = settings(tmp_path / "recipe.toml")["workload"]
    assert workload == {"traces": f"hf://datasets/{MINI}", "idle_cap_s": 1}
    hub.down = False
    sha256 = hashlib.sha256(CORPORA[MINI].encode()).hexdigest()
    with pytest.raises(abreast.InputError, match=f'Add sha256 = "{sha256}"'):
        abreast.plan(tmp_path / "recipe.toml")


def test_init_downloads_nothing_when_told_not_to_or_when_it_must_refuse(hub, tmp_path):
    recipe = abreast.init(tmp_path / "recipe.toml", template="agentx-mini@v1", download=False)
    assert settings(recipe)["workload"]["traces"] == f"hf://datasets/{MINI}@v1"
    for path, options, message in (
        (recipe, {"template": "agentx-mini"}, "File exists"),
        (tmp_path / "new.toml", {"template": "agentx_mini"}, "Did you mean `agentx-mini`"),
        (tmp_path / "new.toml", {"template": "routing", "from_config": "x"}, "exclude each other"),
    ):
        with pytest.raises(abreast.InputError, match=message):
            abreast.init(path, **options)
    assert (hub.requests, list(tmp_path.iterdir())) == ([], [recipe])


def test_one_command_benchmarks_agentx_mini_on_a_local_server(commits, simulator, tmp_path):
    arguments = ("--model", "sim-small", "--traces", "agentx-mini", "--out", "run")
    done = command("compare", simulator, *arguments, cwd=tmp_path)
    run, pinned = Run(tmp_path / "run"), f"hf://datasets/{MINI}@{commits[MINI]}"
    assert (done.returncode, run.point("direct")["requests"]) == (0, 12)
    recipe = settings(run.folder / "recipe.toml")
    assert recipe["workload"] == {"traces": pinned, "scale": 1, "idle_cap_s": 1}
    assert recipe["budget"] == {"tokens": 10_000_000}
    [arm] = recipe["arms"]
    assert (arm["output_limit_field"], arm["extra_body"]) == ("max_tokens", {"ignore_eos": True})
    assert "--no-ignore-eos" in done.stderr


def test_flags_come_before_the_defaults_of_the_corpus(commits, simulator, tmp_path):
    flags = {"ignore_eos": False, "output_limit_field": "max_completion_tokens", "owned": True}
    options = {"model": "sim-small", "traces": "agentx-mini", "rounds": 1, "out": tmp_path / "run"}
    with pytest.raises(abreast.InputError, match="Raise --max-context to 31 "):
        abreast.compare([simulator], max_context=30, **options)
    abreast.compare([simulator], **options, **flags)
    recipe = settings(tmp_path / "run/recipe.toml")
    [arm] = recipe["arms"]
    assert (arm["output_limit_field"], "extra_body" in arm) == ("max_completion_tokens", False)
    assert "budget" not in recipe


def test_a_run_names_the_commit_that_it_read_and_reproduces_after_the_branch_moves(
    hub, commits, simulator, tmp_path
):
    workload = {"traces": f"hf://datasets/{FULL}"}
    recipe = write_recipe(
        tmp_path,
        {"direct": simulator},
        workload=workload,
        load={"rounds": 1},
        models=[{"name": "sim-small"}],
    )
    first = abreast.run(recipe, out=tmp_path / "run")
    hub.publish(FULL, {"traces.jsonl": CORPORA[MINI]})
    again = abreast.reproduce(first.folder, out=tmp_path / "again").result
    sources = [Run(each.folder).receipt["dataset"]["source"] for each in (first, again)]
    assert sources == [f"hf://datasets/{FULL}@{commits[FULL]}"] * 2


def test_a_corpus_is_described_and_distilled_by_name(commits, tmp_path):
    stats = [abreast.trace_stats(name) for name in ("agentx-mini", f"hf://datasets/{FULL}")]
    assert [(each.total_input_tokens, each.subagent_time_bases, each.notes) for each in stats] == [
        (71, ["absolute"], []),
        (463, ["relative"], []),
    ]
    made = abreast.distill(FULL, out=tmp_path / "mini")
    card = (tmp_path / "mini/README.md").read_text()
    assert card.startswith("---\nlicense: apache-2.0\n")
    assert f"hf://datasets/{FULL}@{commits[FULL]}" in card
    assert made.stats.total_input_tokens == 57


def test_a_folder_called_after_a_corpus_is_still_read_from_disk(hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recipe = write_recipe(tmp_path, {"direct": "127.0.0.1:9"}, workload={"traces": "agentx-mini"})
    (tmp_path / "agentx-mini").mkdir()
    (tmp_path / "traces.jsonl").rename("agentx-mini/traces.jsonl")
    assert (abreast.trace_stats("agentx-mini").traces, abreast.plan(recipe).traces) == (2, 2)
    assert hub.requests == []
