"""The ready Switchyard service, with a stand-in for a user's own build."""

import hashlib
import json
import signal
import subprocess
import sys
import threading
import tomllib
from pathlib import Path

import psutil
import pytest
import tomlkit
from support.command import read_lines
from support.lifecycle import Remarks, contents, events, run_here

import abreast
from abreast.integrations.registry import gateway_of
from abreast.integrations.switchyard.meter import pages_under
from abreast.recipe.load import load_recipe

pytestmark = pytest.mark.slow

STANDIN = Path(__file__).parents[2] / "support/switchyard_standin.py"
PROGRAM = f"""#!/bin/sh
[ "$1" = --version ] && exec echo switchyard-server 0.9.9
exec "{sys.executable}" -S "{STANDIN}" "$@"
"""
ROUTES = """\
# Last year's key was hunter2hunter2.
[llm_clients.local]
base_url = "http://127.0.0.1:9/v1"

[targets]
weak = { id = "weak", llm_client = "local", extra_body = { top_k = 1 } }
judge = { id = "judge", llm_client = "local" }

[routes]
fixed = { id = "fixed" }
judged = { id = "judged", prompt = 'Reply like {"p": 1} in {python}, for $${PRICE}.' }
"""
BUILD = {"routes": "routes.toml", "binary": "bin/switchyard-server"}
PRICES = {name: {"input": 1, "output": 2} for name in ("weak", "judge", "fixed", "judged")}


def arm(name, script=None, **settings):
    service = {"switchyard": BUILD, "env": {"STANDIN": json.dumps(script or {})}}
    # Without adapting there are exactly two probes, which the scripts count on.
    usual = {"model": name, "owned": True, "service": service, "adapt": []}
    return {"name": name} | usual | settings


def write(folder, *arms, routes=ROUTES, workload=None, **settings):
    (folder / "bin").mkdir(parents=True, exist_ok=True)
    (folder / BUILD["binary"]).write_text(PROGRAM)
    (folder / BUILD["binary"]).chmod(0o755)
    (folder / "routes.toml").write_bytes(routes if isinstance(routes, bytes) else routes.encode())
    recipe = {
        "workload": {"tasks": "builtin:routing", "limit": 4} | (workload or {}),
        "load": {"rounds": 2},
        "arms": arms or [arm("judged")],
        "models": [{"name": "m"}],
        "prices": PRICES,
    }
    (folder / "recipe.toml").write_text(tomlkit.dumps(recipe | settings))
    return folder / "recipe.toml"


def starts(run):
    return read_lines(run.folder.parent / "started.jsonl")


def routers(run):
    return [[a["router"] for a in e["arms"]] for e in events(run.folder, "round_finished")]


def saved_stats(folder, round_=0):
    return json.loads((folder / f"logs/m.c1.round{round_}/m.judged.c1.stats.txt").read_text())


def git(folder, *arguments):
    who = ["-c", "user.name=t", "-c", "user.email=t@example.org", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", *who, *arguments], cwd=folder, text=True).strip()


SECRETS = {"UPSTREAM_LOGIN": "by-its-name-8f3k", "TENANT": 'in-a-"header"-2j9x'}
LITERAL = "written-out-in-the-file-77q1"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ready")
    routes = ROUTES.replace(
        ':9/v1"',
        ':{upstream.port}/v1"\napi_key_env = "UPSTREAM_LOGIN"\n'
        f'extra_headers = {{ x-tenant = "${{TENANT}}", x-api-key = "{LITERAL}" }}',
    )
    listen = (
        "import socket, time; s = socket.create_server(('127.0.0.1', {port})); "
        "print({port}, flush=True); time.sleep(600)"
    )
    own = arm("judged", service={"switchyard": BUILD | {"revision": "my-branch"}})
    recipe = write(
        folder,
        arm("fixed", owned=False),
        own,
        routes=routes,
        load={"rounds": 2, "concurrency": [1, 2]},
        services=[{"name": "upstream", "command": ["{python}", "-Sc", listen]}],
        budget={"tokens": 10**6},
    )
    (folder / "crates/switchyard-server").mkdir(parents=True)
    git(folder, "init", "-q")
    git(folder, "commit", "-qm", "first", "--allow-empty")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in SECRETS.items():
            patch.setenv(name, value)
        return run_here(recipe)


def test_each_point_has_its_own_process_config_and_log_and_none_outlives_the_run(run):
    assert len({s["pid"] for s in starts(run)}) == len({s["path"] for s in starts(run)}) == 4
    points = [(name, lanes) for lanes in (1, 2) for name in ("fixed", "judged")]
    for start, (name, lanes) in zip(starts(run), points, strict=True):
        log = (run.folder / f"logs/m.{name}.c{lanes}.log").read_text()
        assert log.startswith(f'{{"pid": {start["pid"]}, "port": "{start["port"]}"')
        assert (run.folder / f"logs/m.c{lanes}.round0/{name}/routes.toml").exists()
        assert (
            "build_info"
            in (run.folder / f"logs/m.c{lanes}.round1/m.{name}.c{lanes}.metrics.txt").read_text()
        )
        assert not psutil.pid_exists(start["pid"])
        assert not Path(start["path"]).exists()


def test_blanks_are_filled_and_other_braces_stay(run):
    config, port = starts(run)[0], (run.folder / "logs/upstream.log").read_text().strip()
    assert config["llm_clients"]["local"]["base_url"] == f"http://127.0.0.1:{port}/v1"
    assert config["llm_clients"]["local"]["extra_headers"]["x-tenant"] == SECRETS["TENANT"]
    assert config["routes"]["judged"]["prompt"] == 'Reply like {"p": 1} in {python}, for ${PRICE}.'


def test_only_an_owned_arms_targets_turn_the_prompt_cache_off(run):
    hosted, owned, _, owned_later = (start["targets"] for start in starts(run))
    assert hosted == tomllib.loads(ROUTES)["targets"]
    # Switchyard refuses two targets of one model whose `extra_body` differs.
    assert owned["weak"]["extra_body"] == owned["judge"]["extra_body"] | {"top_k": 1}
    for name in ("weak", "judge"):
        assert owned[name]["extra_body"]["cache_prompt"] is False
        assert (
            owned[name]["extra_body"]["cache_salt"] != owned_later[name]["extra_body"]["cache_salt"]
        )


def test_the_kept_copy_is_what_ran_without_its_secrets(run):
    kept = tomllib.loads((run.folder / "logs/m.c1.round0/judged/routes.toml").read_text())
    assert kept["targets"] == starts(run)[1]["targets"]
    headers = kept["llm_clients"]["local"]["extra_headers"]
    assert headers == {"x-tenant": "${TENANT}", "x-api-key": "[redacted]"}
    written = b"".join(contents(run.folder).values()).decode()
    for private in ("8f3k", "2j9x", LITERAL, "hunter2", str(run.folder.parent), "/abreast-"):
        assert private not in written


def test_a_rounds_counts_leave_out_the_warm_up_and_the_other_rounds(run):
    for fixed, judged in (routers(run)[0], routers(run)[1][::-1]):
        assert (fixed["answers"]["weak"]["calls"], fixed["classifiers"]) == (2, {})
        judge = judged["classifiers"]["judge"]
        assert (judge["calls"], judge["input_tokens"], judge["output_tokens"]) == (2, 200, 10)
    assert run.point("judged", concurrency=2)["routing"]["classifier_tokens"] == 4 * 105


def test_the_budget_is_charged_for_every_verdict_warm_up_included(run):
    spent = 12 * len(run.records()) + 105 * len(run.records(arm="judged"))
    assert events(run.folder, "committed")[-1]["tokens"] == spent


def test_a_build_is_recorded_by_version_digest_checkout_and_stated_revision(run):
    folder = run.folder.parent
    digest = hashlib.sha256((folder / BUILD["binary"]).read_bytes()).hexdigest()
    assert run.receipt["versions"]["services"]["m.judged"] == (
        f"switchyard-server 0.9.9, sha256 {digest}, stated revision my-branch, "
        f"in a checkout at {git(folder, 'rev-parse', 'HEAD')} with changes"
    )


def test_the_recipe_digest_follows_what_the_routes_mean(tmp_path):
    def digest(routes):
        return abreast.plan(write(tmp_path, routes=routes)).recipe_digest

    saved_on_windows = f"# another comment\n{ROUTES}".replace("\n", "\r\n").encode("utf-16")
    assert digest(ROUTES) == digest(saved_on_windows) != digest(ROUTES.replace("= 1 }", "= 2 }"))


@pytest.mark.parametrize(
    ("routes", "settings", "message"),
    [
        ("a = ${X}", {}, r"routes\.toml is not valid TOML: .*line 1.*inside quotes"),
        (b"# caf\xe9 au lait", {}, "is not UTF-8"),
        ("name = 'a recipe'", {}, "defines no routes"),
        (ROUTES.replace(":9", ":{llama.port}"), {}, r"local\.base_url .* no service `llama`"),
        (ROUTES.replace(":9", ":{port}"), {}, r"local\.base_url .*\{NAME\.port\}"),
        (ROUTES.replace(":9", ":${NO_SUCH_PORT}"), {}, "NO_SUCH_PORT is not set"),
        (ROUTES.replace("base_url", "api_key_env = 'NO_KEY'\nbase_url"), {}, "NO_KEY is not set"),
        (ROUTES, {"model": "juged"}, "no route with the id `juged`.*mean `judged`"),
        (ROUTES, {"service": {"switchyard": BUILD | {"routes": "bin"}}}, "cannot be read"),
        (ROUTES, {"service": {"switchyard": BUILD | {"binary": "./routes.toml"}}}, "not a program"),
    ],
)
def test_a_mistake_is_named_with_its_line_before_anything_starts(
    tmp_path, routes, settings, message
):
    with pytest.raises(abreast.InputError, match=rf"recipe\.toml:\d+: arms\[0\].*{message}"):
        run_here(write(tmp_path, arm("judged", **settings), routes=routes))
    assert not (tmp_path / "run").exists()


def test_a_routes_file_names_its_variables_and_gives_up_its_written_keys(tmp_path):
    routes = (
        'llm_clients.auth = { api_key_env = "FIRST", format = "chat", base_url = "${PASSED}" }\n'
        'targets.a.extra_body.credentials = [{ value = "k1" }]\n'
        'routes.a.prompt = "Send Bearer k2 along."\n'
    )
    source = load_recipe(write(tmp_path, routes=routes))
    gateway = gateway_of(source, source.recipe.arms[0].service, ())
    assert gateway.variables == {"FIRST", "PASSED"}
    assert {*gateway.secrets({"FIRST": "k0", "PASSED": "http://127.0.0.1:9"})} == {"k0", "k1", "k2"}


def test_counts_that_cannot_be_trusted_are_unknown_and_the_report_says_why(tmp_path):
    run = run_here(write(tmp_path, arm("fixed", {6: "reset"}), arm("judged", {6: "blind"})))
    assert [[router is None for router in both] for both in routers(run)] == [
        [False] * 2,
        [True] * 2,
    ]
    report = " ".join((run.folder / "report.md").read_text().split())
    assert "were reset between two readings" in report
    assert "HTTP 404" in report
    assert run.point("judged")["routing"] is None


def test_a_router_url_without_statistics_stops_the_run_before_any_request(tmp_path):
    recipe = write(tmp_path, arm("judged", router_url="http://127.0.0.1:{port}/elsewhere"))
    with pytest.raises(abreast.InputError, match=r"arm `judged`: .*HTTP 404.*`router_url`"):
        run_here(recipe)
    assert saved_stats(tmp_path / "run")["models"] == {}


@pytest.fixture(scope="module")
def with_one_proxy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared")
    git(folder, "init", "-q")
    git(folder, "commit", "-qm", "first", "--allow-empty")
    url = "http://127.0.0.1:{proxy.port}/v1"
    arms = [
        {"name": name, "model": name, "url": url, "owned": True} for name in ("judged", "fixed")
    ]
    shared = [{"name": "proxy", "switchyard": BUILD}]
    cache_on = {"prompt_cache": "on"}
    return run_here(write(folder, *arms, services=shared, workload=cache_on, load={"rounds": 1}))


def test_with_the_cache_on_the_targets_stay_as_they_are(with_one_proxy):
    assert starts(with_one_proxy)[0]["targets"] == tomllib.loads(ROUTES)["targets"]


def test_another_projects_checkout_is_not_taken_for_the_builds(with_one_proxy):
    assert "checkout" not in with_one_proxy.receipt["versions"]["services"]["proxy"]


def test_a_shared_switchyard_is_found_by_its_port_and_each_arm_gets_its_own_counts(with_one_proxy):
    run = with_one_proxy
    [[judged, fixed]] = routers(run)
    assert (judged["classifiers"]["judge"]["calls"], fixed["classifiers"]) == (4, {})
    assert (run.folder / "logs/m.c1.round0/proxy/routes.toml").exists()


@pytest.mark.parametrize("root", ["host:1/a?k=v", "http://host:1/a/?k=v", "http://host:1/a/v1?k=v"])
def test_a_router_url_may_be_written_like_an_arms_url(root):
    assert pages_under(root) == ("http://host:1/a/v1/stats?k=v", "http://host:1/a/metrics?k=v")


def test_the_pages_are_saved_even_after_a_second_ctrl_c(tmp_path):
    recipe = write(tmp_path, arm("judged", {4: "hang"}), load={"rounds": 1, "grace_s": 600})
    log = tmp_path / "run/logs/m.judged.c1.log"

    class Impatient(Remarks):
        presses = 0

        def update(self, progress):
            if self.presses < 2 and log.exists() and "hanging" in log.read_text():
                self.presses += 1
                signal.raise_signal(signal.SIGINT)

    assert threading.current_thread() is threading.main_thread()  # or the signal would end pytest
    with pytest.raises(KeyboardInterrupt):
        abreast.run(recipe, out=tmp_path / "run", listener=Impatient())
    assert saved_stats(tmp_path / "run")["classifier"]["models"]["judge"]["calls"] == 4
    assert (tmp_path / "run/logs/m.c1.round0/m.judged.c1.metrics.txt").exists()


def test_the_routes_that_are_served_are_those_that_were_digested(tmp_path):
    edit = ["sh", "-c", "echo '[routes.other]' > routes.toml"]  # between the digest and the start
    service = {"switchyard": BUILD, "version_command": edit}
    run = run_here(write(tmp_path, arm("judged", service=service), load={"rounds": 1}))
    assert (tmp_path / "routes.toml").read_text() == "[routes.other]\n"
    assert starts(run)[0]["routes"].keys() == {"fixed", "judged"}


@pytest.mark.parametrize("by_hand", [False, True])
def test_the_log_is_counted_however_switchyard_was_started(tmp_path, by_hand):
    judged = arm("judged", {1: "unsure", 3: "unsure"})
    if by_hand:
        flags = ["--config", "routes.toml", "--host", "127.0.0.1", "--port", "{port}"]
        service = {"command": [BUILD["binary"], *flags], "env": judged["service"]["env"]}
        root = "http://127.0.0.1:{port}"
        judged |= {"service": service, "url": f"{root}/v1", "router_url": root}
    [[router]] = routers(run_here(write(tmp_path, judged, load={"rounds": 1})))
    assert router["unusable_verdicts"] == 1  # the other was the warm-up's
