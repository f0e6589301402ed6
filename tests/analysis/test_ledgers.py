import csv
import gzip
import json
from decimal import Decimal

import pytest
from support.command import Run, write_recipe
from support.in_process import command
from support.made_up import arm, fail, made_up_run, on, setting
from support.servers import running_simulator

import abreast
from abreast.evidence.ledgers import read_export
from abreast.services import meters

HEADER = "request_id,prompt_tokens,completion_tokens,cost\n"
ROWS = [("a", {"input_tokens": 1234, "output_tokens": 5, "cost_usd": Decimal("0.0025")})]


@pytest.mark.parametrize(
    "content",
    [
        HEADER + "a,1234,5,0.0025\n",
        "\ufeff" + (HEADER + "\n,,,\na,1234,5,0.0025").replace("\n", "\r\n"),
        'Usage, May\n\nRequest ID;Input Tokens;Output Tokens;Cost (USD);;\n"a";1.234;5;0,0025;;\n',
        "id\ttokens_prompt\ttokens_completion\tspend\n a \t1234.0\t5\t2.5e-3\n",
        HEADER + 'a,"1,234",5,$0.0025\n',
        (HEADER + "a,1234,5,0.0025\n").encode("utf-16"),
        '```\r# usage\r{"id": "a", "input_tokens": 1234, "output_tokens": 5, "cost": 0.0025}\r```',
        gzip.compress((HEADER + "a,1234,5,0.0025\n").encode(), mtime=0),
        '{"id": "a", "usage": {"prompt_tokens": 1234, "completion_tokens": 5}, "cost": 0.0025}\n\n',
        '[{"requestId": "a", "inputTokens": "1234",\n "outputTokens": 5, "cost": 0.0025}]',
    ],
)
def test_exports_load_alike_however_they_were_saved(tmp_path, content):
    (tmp_path / "usage").write_bytes(content if isinstance(content, bytes) else content.encode())
    assert list(read_export(tmp_path / "usage", {})) == ROWS


@pytest.mark.parametrize(
    ("content", "named", "words"),
    [
        (HEADER + 'a,1,5,"1,234"\n', {}, "usage:2: cost: `1,234` is not plainly an amount"),
        (HEADER + "a,12.5,5,1\n", {}, "usage:2: prompt_tokens: `12.5` is not plainly a count"),
        (HEADER + "a,1,234,5,1\n", {}, "usage:2: more cells than columns"),
        ("call,prompt_tokens\na,1\n", {}, "no column `request_id`"),
        (HEADER + "a,1,5,1\n", {"cost_usd": "costs"}, "Did you mean `cost`?"),
        ('{"id": "a", "cost": 1}\n', {"output_tokens": "out"}, "no row has a column `out`"),
        (HEADER + "a,21.000,5,1\n", {}, "`21.000` is not plainly a count"),
        (HEADER + "a,0.125,5,1\n", {}, "`0.125` is not plainly a count"),
        (HEADER + 'a,"1,234.000",5,1\n', {}, "`1,234.000` is not plainly a count"),
        ('{"id": "a", "input_tokens": 12.345}\n', {}, "`12.345` is not plainly a count"),
        (" \n", {}, "the file is empty"),
        ("id,colour\na,red\n", {}, "no row has a column of tokens or cost"),
        ('{"id": "a", "cost": 1}\n{"id": \n', {}, "usage:2: not a row"),
    ],
)
def test_an_unclear_export_gets_a_message_with_its_place(tmp_path, content, named, words):
    (tmp_path / "usage").write_text(content)
    with pytest.raises(abreast.InputError) as caught:
        list(read_export(tmp_path / "usage", named))
    assert words in str(caught.value)


def export_of(folder, edit=lambda rows: None):
    rows = [
        [record["response_id"], record["input_tokens"], record["output_tokens"], ""]
        for record in Run(folder).records(arm="proxy", ok=True)
    ]
    edit(rows)
    with (folder.parent / "usage.csv").open("w") as file:
        file.write(HEADER)
        csv.writer(file).writerows(rows)
    return folder.parent / "usage.csv"


def test_an_export_that_agrees_raises_nothing_and_other_traffic_is_counted(tmp_path):
    made_up_run(tmp_path / "run")
    export = export_of(tmp_path / "run", lambda rows: rows.append(["stranger", 9, 9, 9]))
    summary = abreast.summarise(tmp_path / "run", ledgers={"proxy": export})
    [check] = summary.ledgers
    assert (check.matches, check.other_rows, summary.findings) == (True, 1, [])
    assert check.figures["input_tokens"].metered == check.figures["input_tokens"].seen == 80_000
    assert check.figures["cost_usd"].metered is None


def test_missing_duplicated_and_differing_rows_are_listed(tmp_path):
    def edit(rows):
        rows[2][2] += 1
        rows[0] = rows[1]

    made_up_run(tmp_path / "run")
    export = export_of(tmp_path / "run", edit)
    done = command("report", tmp_path / "run", "--ledger", f"proxy={export}", "--json")
    summary = json.loads(done.stdout)
    assert summary["ledgers"][0]["request_ids"] == {
        "missing": ["reply-m-proxy-1-0-0-0"],
        "duplicated": ["reply-m-proxy-1-0-0-1"],
        "differing": ["reply-m-proxy-1-0-0-2"],
    }
    assert [finding["code"] for finding in summary["findings"]] == ["ledger_mismatch"]
    assert abreast.verify(tmp_path / "run").intact


def test_a_billed_failure_is_a_mismatch(tmp_path):
    made_up_run(tmp_path / "run", on("proxy", lambda r: fail(r) if r.round + r.turn == 0 else None))
    export = export_of(
        tmp_path / "run", lambda rows: rows.append(["ours-m-proxy-1-0-0-0", 9, 0, 1])
    )
    [check] = abreast.summarise(tmp_path / "run", ledgers={"proxy": export}).ledgers
    assert check.rows == {"missing": 0, "duplicated": 0, "differing": 1}


def test_a_failure_that_is_listed_but_not_billed_is_no_request(tmp_path):
    made_up_run(tmp_path / "run", on("proxy", lambda r: fail(r) if r.round + r.turn == 0 else None))
    export = export_of(
        tmp_path / "run", lambda rows: rows.append(["ours-m-proxy-1-0-0-0", 0, 0, 0])
    )
    [check] = abreast.summarise(tmp_path / "run", ledgers={"proxy": export}).ledgers
    assert (check.matches, check.figures["requests"].metered) == (True, 30)


@pytest.mark.parametrize(
    ("usd", "matches", "bound"),
    [("0.02", True, True), ("0.04168", True, False), ("0.05", False, True)],
)
def test_without_cache_counts_our_cost_is_only_a_ceiling_for_the_meters(
    tmp_path, usd, matches, bound
):
    metered = {"metered": {"fresh_input_tokens": Decimal(8000), "cost_usd": Decimal(usd)}}
    summary = made_up_run(tmp_path, setting(cached_tokens=None), arms=[arm("a")], report=metered)
    assert summary.ledgers[0].figures["fresh_input_tokens"].seen is None
    assert (summary.ledgers[0].matches, summary.points[0].cost_is_upper_bound) == (matches, bound)


@pytest.mark.parametrize(("tolerance", "matches"), [(0, False), (0.01, True)])
def test_counters_may_be_off_by_the_tolerance(tmp_path, tolerance, matches):
    ledger = {"prometheus": "http://127.0.0.1:1/", "input_tokens": "n", "tolerance": tolerance}
    metered = {"metered": {"input_tokens": Decimal(20_100)}}
    [check] = made_up_run(tmp_path, arms=[arm("a", ledger=ledger)], report=metered).ledgers
    assert (check.matches, check.figures["input_tokens"].metered) == (matches, 80_400)


def test_a_recipes_ledgers_are_read_from_real_counters_and_files(tmp_path, yardstick, monkeypatch):
    monkeypatch.setattr(meters, "SETTLE_S", 0)  # the simulator counts before it answers
    right = {
        "requests": "simulator_requests_total",
        "input_tokens": 'simulator_prompt_tokens_total{model="sim-small"}',
        "output_tokens": "simulator_completion_tokens_total",
    }
    with running_simulator() as base:
        counters = {"prometheus": f"{base}/metrics"}
        ledgers = {
            "right": counters | right,
            "wrong": counters | {"input_tokens": "simulator_cached_tokens_total"},
            "misnamed": counters | {"input_tokens": "no_such_total"},
            "down": {"prometheus": f"{base}/nowhere"} | right,
            "late": {"file": "not-yet.csv"},
        }
        arms = {name: {"url": f"{base}/v1", "ledger": ledger} for name, ledger in ledgers.items()}
        columns = {"input_tokens": "prompt_tokens", "output_tokens": "tokens"}
        arms["file"] = {
            "url": yardstick.url(),
            "ledger": {"file": str(yardstick.log_path)} | columns,
        }
        load = {"rounds": 1, "start_ratio": [0.5, 0.5]}
        recipe = write_recipe(tmp_path, arms, models=[{"name": "sim-small"}], load=load)
        run = Run(tmp_path / "run", command("run", recipe, "--out", tmp_path / "run").returncode)
    assert run.status == 0
    assert {check["arm"]: check["matches"] for check in run.summary["ledgers"]} == {
        "right": True,
        "wrong": False,
        "misnamed": None,
        "down": None,
        "late": None,
        "file": True,
    }
    assert "metered" in run.finding("ledger_mismatch", "wrong")["message"]
    assert all("ledger_unavailable" in run.codes(name) for name in ("misnamed", "down", "late"))
    assert (
        "simulator_requests"
        in (run.folder / "logs/sim-small.c1.round0/right.ledger.after.txt").read_text()
    )
    assert abreast.verify(run.folder).intact
