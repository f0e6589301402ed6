"""`abreast check` finds what is known of real LiteLLM, Switchyard and nginx."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support.real_stack import EXAMPLES, require_stack

import abreast

pytestmark = pytest.mark.real_stack

RECIPE = EXAMPLES.parent / "check/gateways.toml"
CHOSEN = ["request.ignore_eos", "reply.text.*", "buffering.whole_body", "buffering.compression"]
LOST_IGNORE_EOS = {"responses.request.ignore_eos", "messages.request.ignore_eos"}
KNOWN_FAILURES = {
    "litellm": LOST_IGNORE_EOS,
    "switchyard": LOST_IGNORE_EOS,
    "nginx": set(),
    "nginx-gzip": {f"{api}.buffering.compression" for api in ("chat", "responses", "messages")},
}


def test_nginx_changes_nothing_in_a_request_or_a_reply():
    require_stack()
    only = ["request.*", "cache.*", "reply.*", "usage.*"]
    (gateway,) = abreast.check(RECIPE, gateways=["nginx"], only=only).gateways
    assert {check.outcome for check in gateway.checks if check.applies} == {"pass"}


def test_the_known_faults_fail_and_the_checks_beside_them_pass():
    require_stack()

    def not_passed(name):
        (gateway,) = abreast.check(RECIPE, gateways=[name], only=CHOSEN).gateways
        assert len(gateway.checks) == 15
        return {
            check.full_name: check.outcome for check in gateway.checks if check.outcome != "pass"
        }

    with ThreadPoolExecutor(len(KNOWN_FAILURES)) as pool:
        found = dict(zip(KNOWN_FAILURES, pool.map(not_passed, KNOWN_FAILURES), strict=True))
    assert found == {name: dict.fromkeys(names, "fail") for name, names in KNOWN_FAILURES.items()}
