"""A run as InferenceX's aggregate JSON, and as CSV."""

import csv
import io
import json

import numpy as np
import pytest
from support.command import read_lines, write_recipe
from support.harness_exports import row, session, varied_rows, write_export
from typer.testing import CliRunner

import abreast
from abreast import InputError
from abreast.cli.inspecting import app

FORMULA = "=1+1"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Replies end at 0.08, 1.11, 1.34 and 3.17 s, with 3, 6, 9 and 12 ms between tokens."""
    folder, refusal = tmp_path_factory.mktemp("export"), {"code": 500, "message": 'a "b",\nc'}
    starts = (0, 1, 1.2, 3)
    rows = [row(turn=n, at_s=at_s, gaps=[10 * (n + 1)] * 3) for n, at_s in enumerate(starts)]
    rows += [row("w", phase="warmup"), row(turn=9, at_s=2, error=refusal)]
    folders = {
        "direct": write_export(folder / "a", rows, theoretical_prefix_cache_hit={"avg": 75.0}),
        FORMULA: write_export(folder / "b", session(turns=4, ttft=40.0, gaps=(0.1, 0.1))),
    }
    prices = {"m": {"input": 0.0001, "output": 0}}
    return abreast.import_agentx(folders, out=folder / "run", prices=prices).folder


def table(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def test_an_aggregate_is_in_seconds_and_inverts_statistics(run):
    direct, _ = abreast.export_inferencex(run, server={"hw": "h200", "num_gpus": "2"})
    metrics = direct["request_metrics"]
    itl = {"mean": 7.5, "p50": 7.5, "p75": 9.75, "p90": 11.1, "p95": 11.55, "std": 11.25**0.5}
    assert metrics["latency"]["itl"] == pytest.approx({k: ms / 1e3 for k, ms in itl.items()})
    assert metrics["latency"]["intvty"]["p90"] == pytest.approx(1 / 0.0111)
    assert metrics["latency"]["e2e_norm_intvty"]["p50"] == pytest.approx(11 / 0.125)
    assert metrics["throughput"]["duration_seconds"] == pytest.approx(3.17)
    assert metrics["throughput"]["total"]["tokens_per_second"] == pytest.approx(4044 / 3.17)
    assert metrics["throughput"]["per_gpu"]["output_tput_tps"] == pytest.approx(22 / 3.17)
    assert [metrics["qps"][key] for key in ("samples", "mean", "p75")] == [3, 1, 1.5]
    assert metrics["cache"] == {"theoretical_cache_hit_rate": 0.75}
    assert (direct["hw"], direct["framework"], direct["conc"]) == ("h200", None, 1)
    assert direct["request_accounting"] == {
        "records_total": 6,
        "records_profiled": 4,
        "records_dropped_total": 2,
        "records_warmup_dropped": 1,
        "records_error_dropped": 1,
        "error_categories": {"http_500": 1},
    }


def test_an_aggregate_warns_where_its_definition_rewards_buffering(run):
    _, held = abreast.export_inferencex(run)
    assert held["request_metrics"]["latency"]["itl"]["p50"] == pytest.approx(0.00002)
    assert any("held back as fast" in words for words in held["warnings"])
    assert held["abreast"]["stamp"] == "bring-up evidence, not publishable"


@pytest.mark.parametrize(
    ("server", "words"), [({"num_gpu": 8}, "Did you mean `num_gpus`"), ({"tp": "many"}, "`tp`")]
)
def test_a_wrong_description_of_the_server_is_refused(run, server, words):
    with pytest.raises(InputError, match=words):
        abreast.export_inferencex(run, server=server)


def test_an_aggregate_has_the_statistics_of_the_rows(tmp_path):
    rows, truth = varied_rows()
    run = abreast.import_agentx(write_export(tmp_path / "a", rows), out=tmp_path / "run").folder
    [aggregate] = abreast.export_inferencex(run)
    names = {"ttft": "ttft_ms", "e2el": "e2e_ms", "itl": "tpot_ms", "full_response_itl": "tpot_ms"}
    for ours, name in names.items():
        seconds = np.array(truth[name]) / 1e3
        wanted = {f"p{n}": np.percentile(seconds, n) for n in (50, 75, 90, 95)}
        wanted |= {"mean": seconds.mean(), "std": seconds.std()}
        assert aggregate["request_metrics"]["latency"][ours] == pytest.approx(wanted, rel=1e-5)


@pytest.mark.real_data
def test_the_real_exports_aggregate_has_the_harnesss_own_figures(shared, tmp_path):
    folder = shared / "data/agentx/harness-export"
    theirs = json.loads((folder / "profile_export_aiperf.json").read_text())
    [aggregate] = abreast.export_inferencex(abreast.import_agentx(folder, out=tmp_path).folder)
    names = {
        "ttft": "time_to_first_token",
        "e2el": "request_latency",
        "itl": "inter_token_latency",
        "full_response_itl": "full_response_inter_token_latency",
    }
    for ours, name in names.items():
        figures = aggregate["request_metrics"]["latency"][ours]
        wanted = {key: theirs[name][key.replace("mean", "avg")] / 1e3 for key in figures}
        assert (len(figures), figures) == (6, pytest.approx(wanted, rel=1e-5))


def test_a_native_runs_rounds_are_timed_apart_and_missing_usage_is_not_zero(yardstick, tmp_path):
    recipe = write_recipe(tmp_path, {"a": yardstick.url(), "b": yardstick.url("nousage")})
    run = abreast.run(recipe, out=tmp_path / "run").folder
    counted, uncounted = (found["request_metrics"] for found in abreast.export_inferencex(run))
    records = [r for r in read_lines(run / "records.jsonl") if r["phase"] == "measure"]
    rounds = [[r for r in records if (r["arm"], r["round"]) == ("a", n)] for n in (0, 1)]
    seconds = sum(rs[-1]["sent_s"] + rs[-1]["total_ms"] / 1e3 - rs[0]["sent_s"] for rs in rounds)
    assert counted["throughput"]["output"]["tokens_per_second"] == pytest.approx(48 / seconds)
    assert 0 < counted["cache"]["theoretical_cache_hit_rate"] < 1
    assert uncounted["throughput"]["output"] == {"tokens_per_second": None}
    assert uncounted["latency"]["itl"] == {}


def test_each_point_is_a_row_with_its_comparison(run):
    direct, held = table(abreast.render(abreast.summarise(run), "csv"))
    assert (direct["ttft_ms.p50"], direct["ttft_ms.delta"], direct["baseline"]) == ("50.0", "", "")
    assert (held["arm"], held["baseline"], held["pairs"]) == (f"'{FORMULA}", "direct", "4")
    assert (held["ttft_ms.delta"], held["ttft_ms.low"], held["tpot_ms.p50"]) == ("-10.0", "", "")
    assert (held["findings"], held["counterbalanced"]) == ("buffering", "false")
    assert (direct["cost_usd"], direct["errors"]) == ("0.0000004", '{"http_500":1}')


def test_the_command_prints_a_row_for_each_record_and_exits_by_the_verdict(run):
    done = CliRunner().invoke(app, ["report", str(run), "--format", "records-csv"])
    rows = table(done.stdout)
    [failed] = [line for line in rows if line["ok"] == "false"]
    assert (done.exit_code, len(rows), rows[-1]["arm"]) == (1, 10, f"'{FORMULA}")
    assert (failed["error"], failed["ttft_ms"], failed["cost_usd"]) == (
        'http_500: a "b", c',
        "",
        "",
    )
    assert rows[-1]["cost_usd"] == "0.0000001"


def test_no_text_can_open_a_formula(tmp_path):
    names = ["+a", "-a", "@a", " =a", "\t=a", '"=a', "\uff1da"]
    folder = write_export(tmp_path / "x", [row(name, at_s=n) for n, name in enumerate(names)])
    run = abreast.import_agentx(folder, out=tmp_path / "run").folder
    rows = table("".join(abreast.export_records_csv(run)))
    assert [line["stream"] for line in rows] == [
        "'+a",
        "'-a",
        "'@a",
        "' =a",
        "' =a",
        "'\"=a",
        "'\uff1da",
    ]
