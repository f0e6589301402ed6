"""Changes that nobody listed: seeded, random, and made by code that knows nothing of the checks."""

from random import Random

import pytest
from support.faulty_gateway import Fault
from support.judged_streams import STREAMED, failures, scripted
from support.stream_changes import KINDS, bytes_of, changed, events_in

APIS = ("chat", "responses", "messages")


def cases(each):
    return [(api, kind, seed) for api in APIS for kind in KINDS for seed in range(each)]


def assert_nearly_all_caught(missed, total):
    print(f"{total - len(missed)} of {total} caught", *missed, sep="\n")
    assert len(missed) <= 0.02 * total, missed


@pytest.mark.parametrize("each", [14, pytest.param(400, marks=pytest.mark.long)])
def test_random_changes_to_a_stream_are_caught(each):
    streams, missed = {api: events_in(scripted(api)) for api in APIS}, []
    assert not any(failures(api, bytes_of(events)) for api, events in streams.items())
    for api, kind, seed in cases(each):
        events, words = changed(streams[api], Random(f"{api} {kind} {seed}"), kind)
        if not (found := failures(api, bytes_of(events))):
            missed.append(f"{api}: {words}")
        assert all(finding.curl for finding in found.values())
    assert_nearly_all_caught(missed, len(cases(each)))


@pytest.mark.long
def test_they_are_caught_when_a_gateway_makes_them(gateway):
    missed = []
    for api, kind, seed in cases(14):
        made = []

        def change(data, random=Random(f"{api} {kind} {seed}"), kind=kind, made=made):  # noqa: B008
            if b"call_third" not in data:  # only the richest reply, so that there is one change
                return data
            events, words = changed(events_in(data), random, kind)
            made.append(words)
            return bytes_of(events)

        report = gateway.check(Fault(stream=change), only=STREAMED, apis=[api])
        if report.verdict != "fail":
            missed.append(f"{api}: {made}")
    assert_nearly_all_caught(missed, len(cases(14)))
