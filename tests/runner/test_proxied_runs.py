"""Whole commands behind a forward proxy, which alone can reach the arms' host."""

import asyncio

from support.command import Run, write_recipe
from support.forward_proxy import HOST, LOGIN, PASSWORD, SENT_LOGIN, certified, forward_proxy
from support.in_process import command
from support.real_stack import files_holding
from support.scripted import GOOD, refusal, scripted
from support.servers import running_simulator

from abreast.recipe.proxies import proxy_for
from abreast.recipe.target import Target
from abreast.services.listeners import free_port
from abreast.services.pages import fetch_page


def run(recipe, *options):
    done = command("run", recipe, "--out", folder := recipe.parent / "run", *options)
    return Run(folder, done.returncode, done.stdout, done.stderr)


def afar(served):
    return served.url().replace("127.0.0.1", HOST)


def test_a_run_says_which_arms_were_proxied_and_keeps_the_password(tmp_path, monkeypatch):
    context, ca_file = certified(tmp_path)

    def answer(request):  # some proxies' error pages repeat the request
        return refusal(500, f"{SENT_LOGIN} {PASSWORD} {LOGIN}") if request.number == 0 else GOOD

    with scripted(answer, context) as served, forward_proxy() as one, forward_proxy() as two:
        monkeypatch.setenv("SSL_CERT_FILE", ca_file)
        monkeypatch.setenv("HTTPS_PROXY", one.url())
        arms = {
            "direct": afar(served),
            "alike": {"url": afar(served), "proxy": one.url()},
            "other": {"url": served.url(), "proxy": two.url()},
            "local": served.url(),
        }
        done = run(
            write_recipe(tmp_path, arms, workers=2, load={"concurrency": [2], "sessions": 2})
        )
    assert done.status == 0, done.stdout + done.stderr
    assert all(record["ok"] for record in done.records(phase="measure"))
    assert {target for _, target in one.asked} == {f"{HOST}:{served.port}"}
    assert {target for _, target in two.asked} == {f"127.0.0.1:{served.port}"}
    notes = " ".join(done.summary["notes"])
    assert "named by HTTPS_PROXY, is in the path of `direct`." in notes
    assert "named by `proxy`, is in the path of `alike`, `other`." in notes
    assert "unlike_proxies" not in done.codes("alike")
    assert "different HTTP proxies" in done.finding("unlike_proxies", "other")["message"]
    assert "and `local` did not" in done.finding("unlike_proxies", "local")["message"]
    assert "[redacted]" in done.records(ok=False)[0]["error"]
    for secret in (PASSWORD, LOGIN[4:], SENT_LOGIN):
        assert files_holding(done, secret) == [] and secret not in done.stdout + done.stderr


def test_a_resume_refuses_another_path_and_takes_a_new_password(tmp_path, monkeypatch):
    with scripted() as served, forward_proxy() as proxy, forward_proxy() as other:
        recipe = write_recipe(tmp_path, {"direct": afar(served)})
        monkeypatch.setenv("http_proxy", proxy.url("ada:expired"))
        refused = run(recipe)
        assert refused.status == 2
        assert "of HTTP_PROXY refused the user and password" in refused.stderr
        assert "add the server's host to NO_PROXY" in refused.stderr
        monkeypatch.setenv("http_proxy", other.url())
        assert "would now go through another of HTTP_PROXY" in run(recipe, "--resume").stderr
        monkeypatch.setenv("http_proxy", proxy.url())
        assert (run(recipe, "--resume").status, other.asked) == (0, [])


def test_nemo_gym_refuses_a_proxy_that_it_would_go_round(tmp_path):
    (tmp_path / "q.csv").write_text("question,A,B,answer\nWhich?,this,that,A\n")
    workload = {"traces": None, "tasks": "q.csv", "prompt_cache": "on"}
    arms = {"a": {"url": f"http://127.0.0.1:{free_port()}/v1", "proxy": "127.0.0.1:1"}}
    settings = {"engine": "nemo-gym", "workload": workload, "load": {"sessions": None, "rounds": 1}}
    refused = run(write_recipe(tmp_path, arms, **settings))
    assert "arms[0].proxy: NeMo Gym's requests would not go through the proxy" in refused.stderr


def test_a_page_takes_its_arms_way_on_that_host_and_else_the_variables(monkeypatch):
    with running_simulator() as base, forward_proxy() as own, forward_proxy() as usual:
        page = f"{base}/v1/models"
        monkeypatch.setenv("HTTP_PROXY", usual.url())
        proxy = proxy_for("", own.url(), (), {}, {})
        target = Target(
            url=page, headers={}, credentials={}, body_fields={}, ca_file=None, proxy=proxy
        )
        for url in (page, remote := page.replace("127.0.0.1", HOST)):
            assert "sim-small" in asyncio.run(fetch_page(url, target))
    assert (own.asked, usual.asked) == ([("GET", page)], [("GET", remote)])
