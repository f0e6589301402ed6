import pytest
from support.command import Run
from support.command import abreast as command

import abreast

pytestmark = pytest.mark.slow


def test_the_demo_finds_each_fault_where_it_is_and_reproduces_itself(tmp_path):
    done = command("demo", "--out", "demo", cwd=tmp_path, timeout=300, cold=True)
    assert done.returncode == 0, done.stderr
    assert "The stack is simulated" in done.stdout
    assert "Reproduction" in done.stdout
    assert max(map(len, done.stdout.splitlines())) <= 100
    assert len(done.stdout.splitlines()) + 2 <= 50  # standard error ends with where the runs are
    first, again = Run(tmp_path / "demo"), Run(tmp_path / "demo-again")
    assert again.receipt["reproduces"] == first.receipt["run_id"]
    for run in (first, again):
        assert abreast.verify(run.folder).intact
        assert len({record["stream"] for record in run.records(phase="measure")}) > 1
        for code, arm in [("buffering", "buffering"), ("cache_loss", "cache-breaking")]:
            found = {(f["model"], f["arm"]) for f in run.summary["findings"] if f["code"] == code}
            assert found == {("sim-small", arm), ("sim-large", arm)}
