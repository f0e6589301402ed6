import json
from decimal import Decimal
from importlib.metadata import version

import pytest
from support.command import abreast as command
from support.git_server import WRITE_TOKEN, git, running_git_server
from support.made_up import TRACES_SHA256, fail, made_up_run, on, setting

import abreast

pytestmark = pytest.mark.slow


def canonical_run(folder, service, change=lambda record: None, **settings):
    canonical = {
        "class": "canonical",
        "workload": {"sha256": TRACES_SHA256},
        "load": {"rounds": 8, "duration_s": 900},
        "gates": [{"metric": "requests", "min": 1}],
        "provider": {"name": "openagents", "origin": service.base},
    }
    made_up_run(folder, change, **canonical | settings)
    return folder


def rows(service):
    return [row["body"] for row in service.state()["gym"]]


@pytest.fixture
def forge(tmp_path, monkeypatch):
    monkeypatch.setenv("RESULTS_TOKEN", WRITE_TOKEN)
    with running_git_server(tmp_path / "forge") as server:
        server.url = server.create("bench-results")
        yield server


def refs(forge):
    return git(forge.root / "bench-results.git", "for-each-ref")


def test_publishing_twice_changes_nothing_and_a_reproduction_is_not_swallowed(
    tmp_path, service, forge
):
    first = canonical_run(tmp_path / "first", service)
    arguments = "--repo", forge.url, "--token-env", "RESULTS_TOKEN"
    done = command("publish", first, *arguments)
    assert (done.returncode, done.stdout.count("- sent: Gym row"), len(rows(service))) == (0, 2, 2)
    pushed = refs(forge)
    again = command("publish", first, *arguments)
    assert (again.returncode, again.stdout.count("already there")) == (0, 3)
    assert (refs(forge), len(rows(service))) == (pushed, 2)

    second = canonical_run(tmp_path / "second", service)
    abreast.publish_run(second, repo=forge.url, token_env="RESULTS_TOKEN")
    assert len({row["report"]["recipe_digest"] for row in rows(service)}) == 1
    assert (len(rows(service)), refs(forge) != pushed) == (4, True)


def test_a_row_holds_the_routes_figures(tmp_path, service):
    def change(record):
        if (record.round, record.turn, record.stream) == (5, 3, "trace1"):
            fail(record)

    abreast.publish_run(canonical_run(tmp_path / "run", service, on("proxy", change)))
    direct, proxy = rows(service)
    report, digest = direct.pop("report"), direct.pop("recipe_digest")
    assert direct == {
        "suite": "made-up",
        "agent": "abreast",
        "agent_version": version("abreast"),
        "model": "m",
        "lane": "direct",
        "tasks_total": 64,
        "tasks_passed": 64,
        "input_tokens": 160_000,
        "output_tokens": 1344,
        "cost_microusd": 160_640,
        "duration_seconds": 900,
    }
    assert report["recipe_digest"] in digest
    assert (len(report["sessions"]), report["sessions_cut"]) == (16, 0)
    assert report["sessions"][0] == ["trace0#0", 1, 0, 4, 4, 10_000, 84, 10_040]
    assert (proxy["tasks_passed"], proxy["report"]["sessions"][0][:5]) == (
        63,
        ["trace1#1", 1, 5, 4, 3],
    )


@pytest.mark.parametrize(("metered", "expected"), [(Decimal("0.04"), 320_000), (None, None)])
def test_the_grants_cost_goes_before_our_own_and_unpriced_is_null(
    tmp_path, service, metered, expected
):
    report = {"metered": {"requests": Decimal(8), "cost_usd": metered}}
    abreast.publish_run(canonical_run(tmp_path / "run", service, report=report))
    assert (rows(service)[1]["cost_microusd"], rows(service)[1]["report"]["cost_source"]) == (
        expected,
        "grants",
    )


def test_a_large_report_is_cut_to_its_byte_limit_and_says_so(tmp_path, service):
    def change(record):
        record.session = "長" * 40 + record.session

    abreast.publish_run(
        canonical_run(tmp_path / "run", service, change, sessions=250, turns=1, name="é" * 200)
    )
    report = rows(service)[0]["report"]
    assert len(report["sessions"]) + report["sessions_cut"] == 2000
    assert (report["sessions_cut"] > 0, "size limit" in report["cut"]) == (True, True)
    assert len(json.dumps(report, ensure_ascii=False, separators=(",", ":")).encode()) > 240_000


def test_a_lost_response_and_a_retry_give_one_row(tmp_path, service):
    run = canonical_run(tmp_path / "run", service)
    service.set(faults=[{"method": "POST", "path": "/gym/runs", "do": "lose_response"}])
    with pytest.raises(abreast.EvidenceError, match="no answer"):
        abreast.publish_run(run)
    service.set(faults=[])
    assert [sent.outcome for sent in abreast.publish_run(run).deliveries] == [
        "already there",
        "sent",
    ]
    assert [row["lane"] for row in rows(service)] == ["direct", "proxy"]


def test_each_refusal_says_what_to_fix(tmp_path, service, monkeypatch):
    run = canonical_run(tmp_path / "run", service)
    tokens = {
        "oa_pat_chat.only": {"scopes": ["chat:account"], "operator": True},
        "oa_pat_no.operator": {"scopes": ["forge:write"], "operator": False},
    }
    service.set(tokens=tokens, faults=[{"path": "/gym/runs", "do": 422, "skip": 2}])
    for token, words in (
        ("oa_pat_chat.only", "HTTP 401.*lacks the scope forge:write"),
        ("oa_pat_no.operator", "HTTP 403.*not an operator"),
        (service.token, "HTTP 422.*Change what it names"),
    ):
        monkeypatch.setenv("OPENAGENTS_TOKEN", token)
        with pytest.raises(abreast.InputError, match=words):
            abreast.publish_run(run)
    assert rows(service) == []


def test_a_dry_run_prints_what_would_be_sent_and_needs_no_token(
    tmp_path, service, forge, monkeypatch
):
    run = canonical_run(tmp_path / "run", service)
    monkeypatch.delenv("OPENAGENTS_TOKEN")
    done = command("publish", run, "--repo", forge.url, "--dry-run")
    assert (done.returncode, done.stdout.count("would send"), "would push" in done.stdout) == (
        0,
        2,
        True,
    )
    assert '"cost_microusd": 160640' in " ".join(done.stdout.split())
    assert (service.state()["requests"], forge.requests) == ([], [])


def test_a_smoke_run_reaches_neither_the_index_nor_the_gym(tmp_path, service, forge):
    run = canonical_run(tmp_path / "run", service, **{"class": "smoke"})
    refused = command("publish", run, "--repo", forge.url)
    assert (refused.returncode, "--archive" in refused.stderr, forge.requests) == (2, True, [])
    done = abreast.publish_run(run, repo=forge.url, token_env="RESULTS_TOKEN", archive=True)
    git(tmp_path, "clone", forge.root / "bench-results.git", "clone")
    assert done.repository.path.startswith("not-publishable/")
    clone = tmp_path / "clone"
    assert (clone / done.repository.path / "summary.json").exists()
    assert {path.name for path in clone.iterdir()} == {
        ".git",
        "abreast-results.json",
        "not-publishable",
    }
    assert done.repository.path not in (clone / "abreast-results.json").read_text()
    assert (done.deliveries, service.state()["requests"]) == ([], [])


def test_altered_evidence_is_never_published(tmp_path, service):
    run = canonical_run(tmp_path / "run", service)
    (run / "summary.json").write_text("{}")
    with pytest.raises(abreast.EvidenceError, match="does not verify"):
        abreast.publish_run(run)
    assert rows(service) == []


def test_the_account_token_goes_to_the_providers_own_forge_only(
    tmp_path, service, forge, monkeypatch
):
    monkeypatch.setenv("OPENAGENTS_TOKEN", WRITE_TOKEN)
    with pytest.raises(abreast.InputError, match="the server wants credentials"):
        abreast.publish_run(canonical_run(tmp_path / "elsewhere", service), repo=forge.url)
    assert {request.authorization for request in forge.requests} == {None}
    provider = {"name": "openagents", "origin": forge.origin, "repo": forge.url}
    own = canonical_run(tmp_path / "own", service, provider=provider, **{"class": "fast"})
    assert abreast.publish_run(own, archive=True).repository.outcome == "pushed"


def test_a_run_without_a_provider_can_name_one(tmp_path, service, monkeypatch):
    settings = {"class": "canonical", "workload": {"sha256": TRACES_SHA256}}
    settings |= {
        "load": {"rounds": 8, "duration_s": 900},
        "gates": [{"metric": "requests", "min": 1}],
    }
    made_up_run(tmp_path, **settings)
    with pytest.raises(abreast.InputError, match="nowhere to send"):
        abreast.publish_run(tmp_path)
    monkeypatch.setenv("OPENAGENTS_ORIGIN", service.base)
    abreast.publish_run(tmp_path, provider="openagents")
    assert len(rows(service)) == 2


def test_a_grant_that_missed_calls_gives_no_cost_and_the_row_says_why(tmp_path, service):
    report = {"metered": {"requests": Decimal(2), "cost_usd": Decimal("0.005")}}
    abreast.publish_run(canonical_run(tmp_path / "run", service, report=report))
    row = rows(service)[1]
    assert (row["cost_microusd"], "ledger_mismatch" in row["report"]["findings"]) == (None, True)


def test_another_models_replies_get_no_row_but_may_go_to_the_repository(tmp_path, service, forge):
    run = canonical_run(tmp_path / "run", service, on("proxy", setting(served_model="other")))
    where = {"repo": forge.url, "token_env": "RESULTS_TOKEN"}
    with pytest.raises(abreast.InputError, match=r"did not come from `m`.*is in the repository"):
        abreast.publish_run(run, **where)
    assert abreast.publish_run(run, repo_only=True, **where).repository.outcome == "already there"
    assert rows(service) == []


def test_a_stored_run_can_follow_the_api_to_another_prefix(tmp_path, service, monkeypatch):
    provider = {"name": "openagents", "origin": service.base, "api_prefix": "/api/v3"}
    run = canonical_run(tmp_path / "run", service, provider=provider)
    with pytest.raises(abreast.InputError, match="OPENAGENTS_API_PREFIX"):
        abreast.publish_run(run)
    monkeypatch.setenv("OPENAGENTS_API_PREFIX", "/api/v1")
    assert len(abreast.publish_run(run).deliveries) == 2


def test_a_row_holds_the_hop_alone_where_that_is_known(tmp_path, service):
    def change(record):
        hop_ms = 20 if record.arm == "proxy" else 5
        record.upstream_ttft_ms = record.ttft_ms - hop_ms

    abreast.publish_run(canonical_run(tmp_path / "known", service, change))
    abreast.publish_run(canonical_run(tmp_path / "unknown", service))
    known, unknown = (r["report"]["overhead"][0] for r in rows(service) if r["lane"] == "proxy")
    assert known["hop_ttft_ms"]["delta"] == pytest.approx(15)
    assert "hop_ttft_ms" not in unknown
