"""Real Switchyard as a ready service: over the simulator, and over an upstream that misbehaves."""

import json
import threading
import tomllib
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import tomlkit
from support.lifecycle import events, run_here

import abreast
from abreast.api.starters import bundled_recipe

pytestmark = pytest.mark.real_stack

DEMO = tomllib.loads(bundled_recipe("demo-routing.toml"))


def from_template(folder, base_url, *edits, arms=slice(None), **settings):
    """Do as the template says: fill in the models."""
    recipe = abreast.init(folder / "recipe.toml", template="routing").read_text()
    routes = (folder / "routes.toml").read_text()
    usual = [
        ("http://127.0.0.1:8000", base_url),
        ("my-strong-model", "sim-large"),
        ("my-weak-model", "sim-small"),
    ]
    for old, new in (*usual, *edits):
        assert old in routes
        routes = routes.replace(old, new)
    (folder / "routes.toml").write_text(routes)
    recipe = tomllib.loads(recipe)
    recipe["arms"] = [arm | {"owned": True} for arm in recipe["arms"][arms]]
    recipe |= {
        "prices": DEMO["prices"],
        "workload": DEMO["workload"],
        "load": DEMO["load"],
        "gates": [],
    }
    (folder / "recipe.toml").write_text(tomlkit.dumps(recipe | settings))
    return folder / "recipe.toml"


def test_it_routes_the_demos_questions_as_the_simulated_router_does(tmp_path):
    (tmp_path / "demo.toml").write_text(bundled_recipe("demo-routing.toml"))
    simulated = run_here(tmp_path / "demo.toml", out="simulated")
    real = run_here(
        from_template(tmp_path, "http://127.0.0.1:{simulator.port}", services=DEMO["services"])
    )

    def outcomes(run):
        fields = ("arm", "session", "served_model", "reward", "input_tokens", "output_tokens")
        return sorted([record[name] for name in fields] for record in run.records(phase="measure"))

    assert outcomes(real) == outcomes(simulated)
    routing = real.point("policy-model")["routing"]
    assert routing["fail_opens"] == simulated.point("policy-model")["routing"]["fail_opens"] != {}
    assert (routing["classifier_calls"], routing["unusable_verdicts"]) == (60, 0)
    shares = [(e["round"], a) for e in events(real.folder, "round_finished") for a in e["arms"]]
    assert shares
    for number, arm in shares:
        records = real.records(arm=arm["arm"], round=number, phase="measure")
        counted = {name: use["calls"] for name, use in arm["router"]["answers"].items()}
        assert counted == Counter(record["served_model"] for record in records)
    assert real.receipt["versions"]["services"]["my-models.weak-only"] == "switchyard 0.3.0"
    assert "nemo-switchyard==0.3.0" in real.receipt["versions"]["tools"]


def verdict(boundary="supported", p_solve=0.9):
    fields = {"crux": "x", "primary_rule": "SUP-1", "capability_boundary": boundary}
    return json.dumps(fields | {"p_solve": p_solve})


VERDICTS = {
    "sound": verdict(),
    "weak-fails": verdict(),
    "cut-off": verdict()[:20],
    "contradictory": verdict(boundary="unsupported"),
    "out-of-range": verdict(p_solve=9),
    "judge-fails": None,
}


class Misbehaving(BaseHTTPRequestHandler):
    """Each question's text says what happens to it."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        case = next((c for c in VERDICTS if c in str(body["messages"][-1])), "sound")
        if "response_format" in body:
            text, part, frame = VERDICTS[case], "message", "%s"
        else:
            fails = (case, body["model"]) == ("weak-fails", "sim-small")
            text, part, frame = (
                None if fails else r"\boxed{A}",
                "delta",
                "data: %s\n\ndata: [DONE]\n\n",
            )
        details = {"cached_tokens": 3, "cache_write_tokens": 2}
        reply = {
            "choices": [
                {"index": 0, part: {"role": "assistant", "content": text}, "finish_reason": "stop"}
            ],
            "usage": {
                "prompt_tokens": 10,
                "completion_tokens": 4,
                "prompt_tokens_details": details,
            },
        }
        self.send_response(200 if text else 500)
        self.end_headers()
        self.wfile.write((frame % json.dumps(reply)).encode())

    def log_message(self, *_):
        pass


def test_each_way_in_which_a_judge_or_a_model_fails_is_counted(tmp_path):
    rows = [{"question": case, "choices": ["yes", "no"], "answer": "A"} for case in VERDICTS]
    (tmp_path / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with ThreadingHTTPServer(("127.0.0.1", 0), Misbehaving) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            url, workload = f"http://127.0.0.1:{server.server_port}", {"tasks": "tasks.jsonl"}
            run = run_here(
                from_template(
                    tmp_path, url, arms=slice(1, 2), workload=workload, load={"rounds": 1}
                )
            )
        finally:
            server.shutdown()
    [[arm]] = (finished["arms"] for finished in events(run.folder, "round_finished"))
    router = arm["router"]
    router["fail_opens"].pop("call_error", None)  # a judge's error is counted so only at times
    assert (router["fail_opens"], router["unusable_verdicts"]) == ({"parse_error": 1}, 2)
    assert (router["classifier_errors"], router["fallbacks"]) == (1, {"unavailable": 1})
    answers = {name: (use["calls"], use["errors"]) for name, use in router["answers"].items()}
    assert answers == {"sim-small": (1, 1), "sim-large": (4, 0)}
    judge = router["classifiers"]["sim-small"]
    figures = (
        "calls",
        "errors",
        "input_tokens",
        "cached_tokens",
        "cache_write_tokens",
        "output_tokens",
    )
    assert [judge[name] for name in figures] == [5, 1, 50, 15, 10, 20]
    assert [record["status"] for record in run.records(ok=False)] == [500]


def test_a_setting_that_switchyard_refuses_is_named(tmp_path):
    recipe = from_template(tmp_path, "http://127.0.0.1:9", ("base_threshold", "treshold"))
    with pytest.raises(abreast.InputError, match="unknown field `treshold`"):
        run_here(recipe)
