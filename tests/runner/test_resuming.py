"""A resumed run measures one system, and does not take an outage for a result."""

import contextlib
import json
import os
import pty
import signal
import subprocess
import threading

import pytest
from support.command import ABREAST, run_recipe, small_trace, write_recipe
from support.lifecycle import PRICED, contents, discarded, run_here, wait_until, whole_lines
from support.provider import Answer, Provider, providing, service

import abreast
from abreast.records import Record
from abreast.runner.outages import rounds_of_outages

pytestmark = pytest.mark.slow

ROUNDS, TURNS, PROBES = 4, 3, 2


def recipe_for(folder, arm, **settings):
    usual = {"load": {"rounds": ROUNDS}, "models": PRICED, "traces": [small_trace()]}
    return write_recipe(folder, {"only": arm}, **usual | settings)


def interrupting_at(number):
    def answer(request):
        if request.number == number:
            os.kill(os.getpid(), signal.SIGINT)

    return answer


def test_a_changed_variable_is_refused_by_its_setting_and_a_renewed_key_is_not(
    tmp_path, monkeypatch
):
    with providing(interrupting_at(PROBES + TURNS + 1)) as provider:
        values = {"WHERE": "eu-west", "NAME": "tiny-v1", "EFFORT": "lowest", "BASE_URL": "one"}
        values |= {"BACKEND": "llama-3-70b-instruct-fp8", "VIA": "openai", "DEPLOYMENT": "blue"}
        keys = {"API_KEY": "first-key-51c0ffee", "CACHE_PW": "hunter-two"}
        for name, value in (values | keys).items():
            monkeypatch.setenv(name, value)
        arm = {
            "url": provider.url("${WHERE}") + "?api_key=${API_KEY}&backend=${BACKEND}",
            "headers": {"x-upstream": "${VIA}", "x-api-key": "${API_KEY}"},
            "model": "${NAME}",
            "extra_body": {"reasoning": {"effort": "${EFFORT}"}},
        }
        env = {"UP": "${BASE_URL}", "PW": "${CACHE_PW}"}
        recipe = recipe_for(
            tmp_path,
            arm,
            services=[
                service(name="helper", env=env, files={"a.yaml": "model: os.environ/DEPLOYMENT"})
            ],
        )
        folder = run_here(recipe).folder
        before, sent = contents(folder), len(provider.requests)
        assert not any(value.encode() in before["receipt.json"] for value in values.values())
        places = ["arms[0].url", "arms[0].model", "extra_body.reasoning.effort", "env.UP"]
        places += ["arms[0].url", "headers.x-upstream", "files.a.yaml"]
        public = json.loads(before["receipt.json"])["fingerprints"]
        assert set(public) == {
            f"m.only {s}" for s in ("model", "url", "extra_body.reasoning.effort")
        }
        for name, place in zip(values, places, strict=True):
            with monkeypatch.context() as patch, pytest.raises(abreast.InputError) as refusal:
                patch.setenv(name, "another")
                run_here(recipe, resume=True)
            assert f"{place}: a variable in this setting has changed" in str(refusal.value)
        assert (contents(folder), len(provider.requests)) == (before, sent)
        for name in keys:
            monkeypatch.setenv(name, "second-key-0ddba11")
        assert abreast.run(folder, resume=True).summary.verdict == "pass"


@contextlib.contextmanager
def dying_server(last_request, port=0):
    """Serve until a request of this number has come, and then refuse connections."""

    def answer(request):
        if request.number == last_request:
            server.shutdown()
            server.server_close()
        return Answer(headers={"connection": "close"})

    with Provider(answer, port) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def assert_played_again(run, from_round):
    assert run.summary["verdict"] == "pass"
    assert [record["ok"] for record in run.records(phase="measure")] == [True] * ROUNDS * TURNS
    assert min(record["round"] for record in discarded(run.folder)) == from_round
    assert any(f"went down in round {from_round + 1}" in note for note in run.summary["notes"])
    assert abreast.verify(run.folder).intact


@pytest.mark.parametrize("dies_in", [1, ROUNDS - 1])
def test_the_rounds_since_a_server_died_are_played_again(tmp_path, dies_in):
    with dying_server(PROBES + dies_in * TURNS + 1) as server:
        recipe = recipe_for(tmp_path, server.url())
        first = run_recipe(recipe)
    if dies_in < ROUNDS - 1:
        assert (first.status, "To go on" in first.stderr) == (3, True)
        assert "`only` could not be reached in round 3" in first.summary["notes"][0]
    with dying_server(None, server.server_port):
        assert_played_again(run_here(recipe, resume=True), dies_in)


def test_so_are_those_in_which_a_gateway_had_lost_its_upstream(tmp_path):
    down = range(PROBES + TURNS + 2, PROBES + ROUNDS * TURNS + 1)
    with providing(lambda r: Answer(status=502 if r.number in down else 200)) as gateway:
        recipe = recipe_for(tmp_path, gateway.url())
        assert run_here(recipe).summary["reasons"] == ["too_many_errors"]
        assert_played_again(run_here(recipe, resume=True), 1)
        assert "complete already" in run_here(recipe, resume=True).stderr


@pytest.mark.parametrize(
    ("rounds", "outage"),
    [
        ("... .c. ...", []),  # a full backlog
        ("... 555 ...", []),  # one bad trace
        ("... ... ..5", []),
        ("... 444 444", []),
        ("..c c.. ...", []),
        ("..c ccc c..", [0, 1, 2]),
        ("... ccc ...", [1]),
        ("... ... ..c", [2]),
        ("... .55 555", [1, 2]),
    ],
)
def test_failures_that_are_a_result_are_no_outage(rounds, outage):
    outcomes = {
        ".": {"ok": True, "status": 200},
        "c": {"ok": False, "error": "connect: refused"},
        "4": {"ok": False, "error": "http_400: no", "status": 400},
        "5": {"ok": False, "error": "http_502: no", "status": 502},
    }
    same = {"model": "m", "arm": "a", "concurrency": 1, "phase": "measure", "session": "s"}
    records = [
        Record(**same, stream="main", round=number, turn=turn, **outcomes[sign])
        for number, signs in enumerate(rounds.split())
        for turn, sign in enumerate(signs)
    ]
    assert sorted(key.round for key in rounds_of_outages(records)) == outage


def test_a_closed_terminal_is_an_interruption(tmp_path):
    with providing() as provider:
        recipe = recipe_for(tmp_path, provider.url(), load={"rounds": 10_000})
        window, terminal = pty.openpty()
        process = subprocess.Popen(
            [*ABREAST, "run", recipe, "--out", tmp_path / "run"],
            preexec_fn=lambda: os.login_tty(terminal),
            env={name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"},
        )
        os.close(terminal)
        wait_until(lambda: len(whole_lines(tmp_path / "run/records.jsonl")) > PROBES)
        os.close(window)
        wait_until(lambda: b'"stopped"' in (tmp_path / "run/journal.jsonl").read_bytes())
        process.send_signal(signal.SIGHUP)  # the shell's
        assert process.wait(60) == 130
    assert abreast.verify(tmp_path / "run").intact


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM])
def test_so_is_a_signal_before_the_first_request(tmp_path, number):
    helper = service(name="helper", version_command=["sh", "-c", "touch asked; sleep 60"])
    recipe = recipe_for(tmp_path, "http://127.0.0.1:{helper.port}/v1", services=[helper])
    with subprocess.Popen([*ABREAST, "run", recipe], cwd=tmp_path) as process:
        wait_until((tmp_path / "asked").exists)
        process.send_signal(number)
    assert process.returncode == 130


def test_the_services_of_ones_own_run_of_format_1_go_on_as_they_began(tmp_path, monkeypatch):
    monkeypatch.setenv("GATEWAY_DELAY", "100")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    script = ["sh", "-c", 'printenv GATEWAY_DELAY > seen; exec "$@"', "-", *service()["command"]]
    with providing(interrupting_at(PROBES + 1)) as provider:
        recipe = recipe_for(tmp_path, provider.url(), services=[{"name": "s", "command": script}])
        folder = run_here(recipe).folder
        assert (tmp_path / "seen").read_text() == ""
        receipt = json.loads((folder / "receipt.json").read_text()) | {"format": 1}
        del receipt["recipe"]
        (folder / "receipt.json").write_text(json.dumps(receipt))
        [origin] = tmp_path.glob("abreast/origins/*")
        origin.write_text(json.dumps({"folder": str(tmp_path), "paths": {}}))
        assert run_here(recipe, resume=True).summary["verdict"] == "pass"
    assert (tmp_path / "seen").read_text() == "100\n"


def test_a_recipe_resumes_its_run_with_the_defaults_that_the_run_began_with(tmp_path):
    timed = {"rounds": 2, "sessions": None, "duration_s": 0.2}
    with providing(interrupting_at(PROBES + 1)) as provider:
        began = recipe_for(tmp_path, provider.url(), load=timed | {"start_ratio": [0, 0]})
        assert run_here(began).summary["reasons"] == ["incomplete"]
        with pytest.raises(abreast.InputError, match="another recipe"):
            moved = timed | {"start_ratio": "anywhere"}
            run_here(recipe_for(tmp_path, provider.url(), load=moved), resume=True)
        run = run_here(recipe_for(tmp_path, provider.url(), load=timed), resume=True)
    assert run.point("only")["rounds"] == 2
    assert {record["stream"] for record in run.records(phase="warmup")} == {"probe"}
