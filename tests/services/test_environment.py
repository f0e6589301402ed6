"""What a service is given of abreast's environment, and what of that its log may show."""

import json

import pytest
from support import echo
from support.command import write_recipe
from support.lifecycle import run_here

import abreast
from abreast.recipe.model import Service
from abreast.services.environment import INHERITED, variables_named_in

OWN = "http://127.0.0.1:{port}/parrot/v1"
VARIABLES = {
    "CACHE_PW": "made-up-1-cache",
    "HF_TOKEN": "made-up-2-hub",
    "XDG_SESSION_COOKIE": "made-up-3-desktop",
    "HTTPS_PROXY": "http://me:made-up-4-proxy@127.0.0.1:1",
    "FIRST": "made-up-5-first",
    "SECOND": "made-up-6-second",
    "PASSED": "made-up-7-passed",
    "IN_A_FILE": "made-up-8-file",
    "THREADS": "12",
    "SERVED": "small-135m",
    "CUDA_VISIBLE_DEVICES": "1",
}


def telling(name, **settings):
    """Return a service that saves its environment, prints it, and then serves."""
    script = f"env | tee {name}.env; exec {{python}} {echo.__file__} {{port}}"
    return {"name": name, "command": ["sh", "-c", script], **settings}


def environment_of(folder, name):
    found = dict(line.split("=", 1) for line in (folder / f"{name}.env").read_text().splitlines())
    return {name: value for name, value in found.items() if name in {*VARIABLES, "RANDOM_ONE"}}


@pytest.fixture(autouse=True)
def _variables(monkeypatch):
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)


def test_a_service_gets_the_basics_what_it_names_and_the_keys_that_it_is_sent(tmp_path):
    shared = telling("shared", random_env=["RANDOM_ONE"])
    own = telling(
        "own",
        env={name: f"${{{name}}}" for name in ("PASSED", "THREADS", "SERVED")},
        files={"a.yaml": "a: os.environ/IN_A_FILE\nb: os.environ/RANDOM_ONE"},
        version_command=["sh", "-c", "env > version.env"],
    )
    arms = {
        "first": {"url": "http://127.0.0.1:{shared.port}/parrot/v1", "api_key_env": "FIRST"},
        "second": {"url": OWN, "headers_env": {"x-team": "SECOND"}, "service": own},
    }
    settings = {"load": {"rounds": 1}, "models": [{"name": "small-135m"}]}
    run = run_here(write_recipe(tmp_path, arms, services=[shared, telling("idle")], **settings))

    basics = {"CUDA_VISIBLE_DEVICES"}
    assert environment_of(tmp_path, "idle").keys() == basics
    assert environment_of(tmp_path, "shared").keys() == basics | {"FIRST", "RANDOM_ONE"}
    named = basics | {"SECOND", "PASSED", "THREADS", "SERVED", "IN_A_FILE"}
    random_one = {"RANDOM_ONE": environment_of(tmp_path, "shared")["RANDOM_ONE"]}
    wanted = {name: VARIABLES[name] for name in named} | random_one
    assert environment_of(tmp_path, "own") == environment_of(tmp_path, "version") == wanted

    logs = "".join(path.read_text() for path in (run.folder / "logs").glob("*.log"))
    assert "made-up" not in logs + json.dumps(run.receipt)
    for line in ("PASSED=[redacted]", "RANDOM_ONE=[redacted]", "THREADS=12", "SERVED=small-135m"):
        assert f"{line}\n" in logs


def test_a_gateway_under_check_gets_its_own_key_and_no_other(tmp_path):
    (recipe := tmp_path / "check.toml").write_text(
        '[[gateways]]\nname = "g"\nmodel = "m"\nurl = "http://127.0.0.1:{port}"\n'
        'api_key_env = "FIRST"\nservice.env.PASSED = "${PASSED}"\n'
        'service.command = ["sh", "-c", "env > g.env; echo $PASSED $FIRST; exit 1 # {port}"]\n'
    )
    with pytest.raises(abreast.InputError, match=r"status 1: \[redacted\] \[redacted\]\."):
        abreast.check(recipe)
    assert environment_of(tmp_path, "g").keys() == {"CUDA_VISIBLE_DEVICES", "FIRST", "PASSED"}


@pytest.mark.parametrize("setting", ["command", "version_command"])
def test_a_service_that_misses_a_variable_is_told_how_to_get_it(tmp_path, setting):
    needy = telling("needy") | {setting: ["sh", "-c", "printenv HF_TOKEN # {port}"]}
    recipe = write_recipe(tmp_path, {"a": "127.0.0.1:{needy.port}"}, services=[needy])
    with pytest.raises(abreast.InputError, match=r'inherits only .* env.NAME = "\$\{NAME\}"'):
        run_here(recipe)


def test_a_variable_that_a_service_sets_for_its_own_file_is_not_asked_of_the_user():
    config = "a: os.environ/OWN\nb: os.environ/YOURS\nc: os.environ/BOTH"
    service = Service(command=("x",), files={"c": config}, env={"OWN": "1", "BOTH": "${BOTH}"})
    assert variables_named_in(service) == {"YOURS", "BOTH"}


def test_the_manual_states_every_inherited_variable(pytestconfig):
    manual = (pytestconfig.rootpath / "docs/recipes.md").read_text()
    assert [name for name in INHERITED if f"`{name}`" not in manual] == []
