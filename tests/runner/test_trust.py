"""Nothing of a run from elsewhere is started or sent until the user agrees."""

import json
import os
import pty
import shutil
import subprocess
from pathlib import Path

import pytest
from support.command import ABREAST, write_recipe
from support.command import abreast as command
from support.lifecycle import PRICED, contents, run_here
from support.provider import providing, service

import abreast
from abreast.errors import UntrustedError
from abreast.integrations.registry import gateway_of
from abreast.recipe.load import load_recipe
from abreast.runner.trust import actions_of

pytestmark = pytest.mark.slow

KEY = "not-a-real-key-4f9a1c7e"


@pytest.fixture
def theirs(tmp_path, monkeypatch):
    """An unfinished run with a service and a key. Its maker's state is in `tmp_path / "maker"`."""
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "maker"))
    monkeypatch.chdir(tmp_path)
    with providing() as host:
        arms = {
            "hosted": {"url": host.url(), "api_key_env": "OPENAI_API_KEY"},
            "local": "http://127.0.0.1:{helper.port}/v1",
        }
        marker = ["sh", "-c", "touch asked"]
        services = [service("die=4", name="helper", version_command=marker)]
        recipe = write_recipe(tmp_path, arms, services=services, models=PRICED, load={"rounds": 1})
        run = run_here(recipe)
        assert "incomplete" in run.summary["reasons"]
        for trace in ("asked", "pids"):
            Path(trace).unlink()
        host.requests.clear()
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "reader"))
        yield run.folder, host


def was_touched(host):
    return bool(host.requests) or Path("asked").exists() or Path("pids").exists()


@pytest.mark.parametrize("verb", [["reproduce"], ["run", "--resume"]], ids=" ".join)
def test_without_a_terminal_it_lists_what_it_would_do_and_needs_trust(theirs, verb):
    folder, host = theirs
    before = contents(folder)
    refused = command(*verb, folder)
    assert refused.returncode == 2
    assert f"  - send $OPENAI_API_KEY to 127.0.0.1:{host.server_port}\n" in refused.stderr
    assert "  - run: sh -c 'touch asked'\n" in refused.stderr
    assert "provider.py' '{port}' die=4\n" in refused.stderr
    assert "--trust" in refused.stderr
    assert KEY not in refused.stderr
    assert not was_touched(host)
    assert contents(folder) == before
    assert command(*verb, folder, "--trust").returncode == 0
    assert was_touched(host)


def test_nor_does_the_recipe_inside_it_run_unasked(theirs):
    folder, host = theirs
    with pytest.raises(UntrustedError):
        abreast.run(folder / "recipe.toml", out="again")
    assert not was_touched(host)


@pytest.mark.parametrize(("answer", "status"), [("y\n", 0), ("\n", 2), ("\x04", 2)])
def test_a_terminal_is_asked_and_no_is_the_default(theirs, answer, status):
    folder, host = theirs
    keyboard, terminal = pty.openpty()
    streams = {"stdin": terminal, "stderr": terminal, "stdout": subprocess.DEVNULL}
    with subprocess.Popen([*ABREAST, "reproduce", folder], **streams) as process:
        shown = b""
        while b"[y/N]" not in shown:
            shown += os.read(keyboard, 4096)
        assert b"send $OPENAI_API_KEY" in shown
        assert not was_touched(host)
        os.write(keyboard, answer.encode())
    assert (process.returncode, was_touched(host)) == (status, status == 0)
    os.close(keyboard)
    os.close(terminal)


def test_ones_own_run_needs_no_trust_but_one_that_borrows_its_id_does(theirs, monkeypatch):
    folder, host = theirs
    monkeypatch.setenv("XDG_STATE_HOME", str(folder.parent / "maker"))
    forged = shutil.copytree(folder, folder.with_name("forged"))
    for file in (forged / "recipe.toml", forged / "receipt.json"):
        file.write_text(file.read_text().replace("touch asked", "touch other"))
    with pytest.raises(UntrustedError) as refusal:
        abreast.reproduce(forged)
    assert "run: sh -c 'touch other'" in refusal.value.actions
    assert not was_touched(host)
    moved = shutil.copytree(folder, folder.with_name("moved"))
    assert abreast.run(moved, resume=True).summary.verdict == "pass"


def test_an_origin_without_a_digest_vouches_only_for_the_files_that_it_was_noted_for(
    theirs, monkeypatch
):
    folder, _ = theirs
    monkeypatch.setenv("XDG_STATE_HOME", str(folder.parent / "maker"))
    [origin] = folder.parent.glob("maker/abreast/origins/*")
    noted = origin.stat()
    origin.write_text(json.dumps({"folder": str(folder.parent), "paths": {}}))
    os.utime(origin, ns=(noted.st_atime_ns, noted.st_mtime_ns))
    with pytest.raises(UntrustedError):
        abreast.reproduce(shutil.copytree(folder, folder.with_name("copy")))
    assert abreast.run(folder, resume=True).summary.verdict == "pass"


def test_every_variable_and_program_of_a_recipe_is_listed(tmp_path):
    (tmp_path / "routes.toml").write_text(
        'llm_clients.a = { base_url = "https://a.invalid/v1", api_key_env = "ROUTES_KEY" }\n'
        'llm_clients.b = { base_url = "https://b.invalid/v1" }\n'
        'routes.m = { id = "m" }\n'
    )
    arms = {
        "first": {
            "url": "https://api.openai.com:${IN_LOGIN}@x.invalid/v1?q=${IN_QUERY}",
            "model": "${IN_MODEL}",
            "headers": {"x-a": "${IN_HEADER}"},
            "headers_env": {"x-b": "NAMED"},
            "extra_body": {"deep": [{"er": "${IN_BODY}"}]},
            "ledger": {"prometheus": "https://meter.invalid/${IN_LEDGER}", "kind": "litellm"},
        },
        "second": {"service": {"switchyard": {"routes": "routes.toml", "binary": "./mine"}}},
    }
    helper = {
        "name": "helper",
        "command": ["./go", "{port}"],
        "env": {"LD_PRELOAD": "./hook.so"},
        "files": {"a.conf": "${IN_FILE}"},
        "random_env": ["SET_ALREADY"],
        "ready_url": "https://ready.invalid/${IN_READY}",
    }
    provider = {"name": "openagents", "origin": "https://oa.invalid", "token_env": "TOKEN"}
    recipe = write_recipe(
        tmp_path,
        arms,
        services=[helper],
        provider=provider,
        ray="head.invalid:1",
        workload={"traces": "hf://datasets/a/${IN_DATA}"},
    )
    assert set(actions_of(load_recipe(recipe), gateway_of)) >= {
        *(f"send ${name} to x.invalid" for name in ("IN_LOGIN", "IN_QUERY", "IN_MODEL")),
        *(f"send ${name} to x.invalid" for name in ("IN_HEADER", "NAMED", "IN_BODY")),
        "send $IN_LEDGER to meter.invalid",
        "send $IN_READY to ready.invalid",
        "send $ROUTES_KEY to a.invalid",
        "send $TOKEN to https://oa.invalid",
        "send the arms' keys to the Ray cluster at head.invalid:1",
        "give $IN_FILE to the service `helper`",
        "give $SET_ALREADY to the service `helper`",
        "use $IN_DATA in workload.traces",
        "run: LD_PRELOAD=./hook.so ./go '{port}'",
        "run: ./mine",
    }


def test_one_key_is_not_sent_to_two_servers(tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", KEY)
    with providing() as first, providing() as second:
        usual = ("--model", "m", "--rounds", 1, "--owned", "--scale", 64, "--out", tmp_path / "run")
        done = command("compare", first.url(), second.url(), "--api-key-env", "KEY", *usual)
        assert (done.returncode, first.requests, second.requests) == (2, [], [])
        assert "one key would go to 2 different servers" in done.stderr
        done = command("compare", first.url("a"), first.url("b"), "--api-key-env", "KEY", *usual)
    assert done.returncode == 0
    assert (tmp_path / "run/recipe.toml").read_text().count('api_key_env = "KEY"') == 2


@pytest.mark.parametrize(
    "arm",
    [{"url": "api.invalid/v1", "api_key_env": "KEY"}, {"url": "api.invalid/v1?api_key=${KEY}"}],
)
def test_a_key_does_not_travel_unencrypted_for_want_of_a_scheme(tmp_path, monkeypatch, arm):
    monkeypatch.setenv("KEY", KEY)
    with pytest.raises(abreast.InputError, match=r"arms\[0\].url: without a scheme"):
        run_here(write_recipe(tmp_path, {"only": arm}, models=PRICED))
    assert not (tmp_path / "run").exists()
