"""Whole runs with the tap's own process."""

import contextlib
from collections import Counter

import psutil
import pytest
from support.command import write_recipe
from support.lifecycle import PRICED, Remarks, run_here, whole_lines
from support.scripted import GOOD, scripted

import abreast
from abreast.errors import InputError
from abreast.evidence.stored import StoredRun
from abreast.publish.packing import pack
from abreast.services.listeners import free_port

AT_TAP = "http://127.0.0.1:{tap.port}/v1"


def taps():
    """Return the tap that this test has started, and then its decoder."""
    found = []
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found += [child] * ("abreast.proxy.tap" in child.cmdline())
    return found


def facts(rows):
    return Counter((r.arm, r.round, r.mark, r.prompt_chars, r.request_bytes) for r in rows)


def test_a_dead_tap_stops_the_run_and_a_resume_cuts_its_calls_back(tmp_path):
    def answer(request):
        if request.number == 17:  # 6 probes, 9 requests of the first round, and 2 of the second
            taps()[0].kill()
        return GOOD

    with scripted(answer) as served:
        arms = {"direct": AT_TAP, "twin": AT_TAP, "around": served.url()}
        recipe = write_recipe(tmp_path, arms, tap={"url": served.url()}, models=PRICED)
        stopped = StoredRun(run_here(recipe).folder)
        assert "the tap: it ended in the middle of the run" in stopped.history.stop_reason
        assert len(stopped.history.rounds) == 1
        done = run_here(recipe, resume=True)
    assert taps() == []
    run = StoredRun(done.folder)
    measured = [r for r in run.records() if r.phase == "measure" and r.arm != "around"]
    played = [call for call in run.calls() if call.round is not None]
    assert len(facts(measured)) == 12 and facts(played) == facts(measured)
    by_mark = {call.mark: call for call in played}
    for record in measured:
        assert record.sent_at < by_mark[record.mark].first_token_at
        assert by_mark[record.mark].first_token_at < record.sent_at + record.ttft_ms / 1000
    assert any("no call of arm `around` came through" in note for note in done.summary["notes"])
    assert not abreast.verify(done.folder).problems

    copy = pack(run, abreast.summarise(done.folder), tmp_path / "copy")
    assert list(StoredRun(copy.folder).calls()) == list(run.calls())
    first_word = served.requests[-1].body["messages"][0]["content"][:20]
    assert first_word not in str(whole_lines(done.folder / "calls.jsonl"))


def test_an_upstream_that_goes_down_is_not_the_arms_failure(tmp_path):
    with contextlib.ExitStack() as upstream:

        def answer(request):
            if request.number == 4:  # the last of the first round
                upstream.close()
                request.send(GOOD)
                request.hang_up()
            return GOOD

        served = upstream.enter_context(scripted(answer))
        recipe = write_recipe(tmp_path, {"a": AT_TAP}, tap={"url": served.url()}, models=PRICED)
        history = StoredRun(run_here(recipe).folder).history
    assert history.stop_reason == "the tap could not reach its upstream in round 2"
    assert len(history.rounds) == 1


def test_compare_says_where_to_point_a_gateway_that_goes_round_the_tap(tmp_path):
    remarks, port = Remarks(), free_port()
    options = {"model": "m", "owned": True, "prices": {"m": {"input": 1, "output": 1}}}
    with scripted() as served:
        urls = [served.url(), served.url()]
        with pytest.raises(InputError, match="no call of arm `proxy`") as caught:
            abreast.compare(urls, tap=port, out=tmp_path / "a", listener=remarks, **options)
        assert f"Give that gateway http://127.0.0.1:{port}/v1 as" in caught.value.fix
        assert any(each.endswith(f"tap: http://127.0.0.1:{port}/v1") for each in remarks)
        assert len(served.requests) == 4  # only probes
        with pytest.raises(InputError, match="would call itself") as caught:
            abreast.compare(urls, tap=served.port, out=tmp_path / "b", **options)
        assert caught.value.place == "--tap"
        with scripted() as other, pytest.raises(InputError, match="cannot be listened on"):
            abreast.compare(urls, tap=other.port, out=tmp_path / "c", **options)
