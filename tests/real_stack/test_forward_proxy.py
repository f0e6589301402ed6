"""llama-server behind TLS, reached through tinyproxy with a password."""

import shutil

import pytest
import trustme
from support.command import run_recipe, small_trace, write_recipe
from support.needs import unavailable
from support.real_stack import example, files_holding, link_stack, require_stack

pytestmark = pytest.mark.real_stack

PASSWORD = "planted-4f9a1c7e55"
TINYPROXY = {
    "name": "tinyproxy",
    "command": ["tinyproxy", "-d", "-c", "{scratch}/conf"],
    "files": {
        "conf": "Listen 127.0.0.1\nPort {port}\nBasicAuth ada ${PASSWORD}\nLogLevel Connect\n"
    },
}
WORKLOADS = {
    "replay": {"traces": [small_trace(turns=2)], "load": {"rounds": 1}},
    "tasks": {
        "workload": {"traces": None, "tasks": "q.csv", "max_output_tokens": 8},
        "load": {"rounds": 1, "sessions": None},
    },
}


@pytest.mark.parametrize("workload", WORKLOADS)
def test_a_run_passes_through_a_tunnel_and_in_the_clear(tmp_path, monkeypatch, workload):
    require_stack()
    if not shutil.which("tinyproxy"):
        unavailable("install tinyproxy, as with: apt-get install tinyproxy-bin")
    link_stack(tmp_path)
    (tmp_path / "q.csv").write_text("question,A,B,answer\n1+1?,2,3,A\n1+2?,2,3,B\n")
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("PASSWORD", PASSWORD)

    llama, nginx = example("nginx.toml")["services"]
    del nginx["ready_url"]
    tls = f"{{port}} ssl; ssl_certificate {tmp_path}/pem; ssl_certificate_key {tmp_path}/pem;"
    nginx["files"]["nginx.conf"] = nginx["files"]["nginx.conf"].replace("{port};", tls)
    secure = "https://127.0.0.1:{nginx.port}/streaming"
    proxy = "http://ada:${PASSWORD}@127.0.0.1:{tinyproxy.port}"
    ledger = {"kind": "llama-server", "prometheus": f"{secure}/metrics"}
    llama["command"].append("--metrics")
    arms = {
        "direct": f"{secure}/v1",
        "tunnel": {"url": f"{secure}/v1", "proxy": proxy, "ledger": ledger},
        "clear": {"url": "http://127.0.0.1:{llama.port}/v1", "proxy": proxy},
    }
    settings = {"services": [llama, nginx, TINYPROXY], "models": [{"name": "smollm2-135m"}]}
    run = run_recipe(write_recipe(tmp_path, arms, **settings, **WORKLOADS[workload]), timeout=600)

    assert run.status == 0, run.stdout + run.stderr
    assert [record["error"] for record in run.records(phase="measure", ok=False)] == []
    assert all("unlike_proxies" in run.codes(arm) for arm in ("tunnel", "clear"))
    assert run.summary["ledgers"][0]["matches"]
    assert files_holding(run, "CONNECT 127.0.0.1:") == files_holding(run, "POST http://127.0.0.1:")
    assert files_holding(run, "CONNECT 127.0.0.1:") and not files_holding(run, PASSWORD)
