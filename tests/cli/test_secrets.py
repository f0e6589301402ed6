"""Plant keys, have servers repeat them, and search everything that abreast leaves."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from support import echo
from support.command import Run, read_lines, run_recipe, write_recipe
from support.command import abreast as command
from support.servers import serving

import abreast

# Every key holds the mark twice, so that any escaped or cut copy of it is found.
MARK = "Qz9"


def key(name):
    return f"{MARK}{name}/x+y{MARK}0123456789abcdef"


def url_key(name):
    return key(name).replace("/", "-").replace("+", "-")


def everything_in(*folders):
    paths = [path for folder in folders for path in Path(folder).rglob("*") if path.is_file()]
    return {str(path): path.read_text() for path in paths}


def holding(words, texts):
    return {
        name: text[text.index(words) - 40 :][:120] for name, text in texts.items() if words in text
    }


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """A run whose server is its own service, with keys and absolute paths all over its recipe."""
    home = tmp_path_factory.mktemp("planted")
    folder, base = home / "my recipes", "127.0.0.1:{echo.port}/v1"
    service = {
        "name": "echo",
        "command": ["{python}", echo.__file__, "{port}", str(home / "spy.jsonl")],
        "env": {"ECHO_TOKEN": key("env"), "ECHO_SECRET": "${INNOCENT}", "HOME": str(folder)},
        "random_env": ["ECHO_RANDOM"],
        "metrics_url": f"http://127.0.0.1:{{port}}/metrics?token={url_key('metrics')}",
        "version_command": ["{python}", "-c", "import os; print(os.environ['ECHO_TOKEN'])"],
    }
    recipe = write_recipe(
        folder,
        {
            "bearer": {"url": base, "api_key_env": "FIRST"},
            "header": {"url": base, "headers_env": {"x-tenant": "SECOND"}},
            "literal": {"url": base, "headers": {"x-whatever": key("literal")}},
            "url": f"http://me:{url_key('password')}@{base}?code={url_key('query')}",
        },
        description=f"Uses {folder}/traces.jsonl",
        workload={"traces": str(folder / "traces.jsonl")},
        load={"rounds": 1, "max_error_rate": 1},
        models=[{"name": str(home / "model.gguf")}],
        services=[service],
    )
    recipe.write_text(f"# the old one was {key('comment')}\n{recipe.read_text()}")
    keys = {"FIRST": key("bearer"), "SECOND": key("header"), "INNOCENT": key("variable")}
    environment = keys | {"XDG_STATE_HOME": str(home / "state")}
    return home, run_recipe(recipe, env=environment), environment


def test_no_planted_key_is_found_anywhere(planted):
    home, run, _ = planted
    assert run.status == 0, run.stderr
    spied = read_lines(home / "spy.jsonl")
    heard = " ".join(spied[-1]["heard"])
    for name in ("bearer", "header", "literal", "password", "query", "env", "variable"):
        assert f"{MARK}{name}" in heard
    [random_key] = [secret for secret in spied[-1]["heard"] if secret.startswith("sk-")]
    texts = everything_in(run.folder, home / "state") | {"out": run.stdout, "err": run.stderr}
    texts["commands"] = json.dumps([line["commands"] for line in spied])
    assert "echo.py" in texts["commands"]
    assert holding(MARK, texts) == holding(random_key[:12], texts) == {}
    redacted = {Path(name).name for name in holding("[redacted]", texts)}
    assert redacted >= {"records.jsonl", "echo.log", "echo.metrics.txt", "receipt.json"}


def test_figures_survive_redaction(planted):
    _, run, _ = planted
    assert {record["input_tokens"] for record in run.records(ok=True)} == {1234}
    assert holding("tokens_total 1234", everything_in(run.folder))


def test_neither_prompts_nor_replies_are_stored(planted):
    home, run, _ = planted
    texts = everything_in(run.folder)
    assert holding("[prompt]", texts)
    assert holding(echo.REPLY, texts) == {}
    sent = {" ".join(line["prompt"].split()[8:12]) for line in read_lines(home / "spy.jsonl")}
    assert sent - {""}  # a probe's first message is shorter
    for words in sent - {""}:
        assert holding(words, texts) == {}


def test_no_absolute_path_is_stored_and_the_server_still_gets_its_own(planted):
    home, run, _ = planted
    texts = everything_in(run.folder)
    for folder in (home.parent, Path(echo.__file__).parent, sys.prefix):
        assert holding(str(folder), texts) == {}
    assert {line["model"] for line in read_lines(home / "spy.jsonl")} == {f"{home}/model.gguf"}
    assert {point["model"] for point in run.summary["points"]} == {"model.gguf"}


def test_a_moved_run_verifies_and_reproduces_even_without_its_origin(
    planted, tmp_path, monkeypatch
):
    home, run, environment = planted
    moved = shutil.copytree(run.folder, tmp_path / "moved")
    monkeypatch.chdir(tmp_path)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert abreast.verify(moved).intact
    assert abreast.reproduce(moved).result.summary.verdict == "pass"

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another machine"))
    with pytest.raises(abreast.InputError, match=r"workload.traces: .* --recipe-dir"):
        abreast.reproduce(moved, trust=True)
    done = command("reproduce", moved, "--recipe-dir", home / "my recipes", "--json", "--trust")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["recipe_digest"] == run.summary["recipe_digest"]
    assert holding(MARK, everything_in(tmp_path)) == {}


@pytest.mark.parametrize(("path", "words"), [("refuse", "bad key"), ("redirect", "redirected to")])
def test_keys_on_the_command_line_of_compare_stay_out_of_its_errors(tmp_path, path, words):
    with serving([sys.executable, echo.__file__, 0]) as base:
        url = f"{base}/{path}/v1?key={url_key('query')}"
        url = url.replace("//", f"//me:{url_key('password')}@")
        environment = {"XDG_STATE_HOME": str(tmp_path / "state")}
        done = command("compare", url, url, "--model", "m", cwd=tmp_path, env=environment)
    assert done.returncode == 2
    assert words in done.stderr and "[redacted]" in done.stderr and "`url`" not in done.stderr
    texts = everything_in(tmp_path) | {"out": done.stdout, "err": done.stderr}
    assert holding("key=[redacted]", texts)
    assert holding(MARK, texts) == {}


def test_a_kept_reply_stays_whole_even_if_it_reads_like_a_prompt(tmp_path):
    with serving([sys.executable, echo.__file__, 0]) as base:
        settings = {"workload": {"keep_replies": True}, "load": {"rounds": 1}}
        recipe = write_recipe(tmp_path, {"direct": f"{base}/parrot/v1"}, **settings)
        run = Run(abreast.run(recipe, out=tmp_path / "run").folder)
    assert len(run.records(phase="measure")[0]["reply_text"].split()) == 256
