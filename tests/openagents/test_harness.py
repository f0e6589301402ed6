import asyncio

import pytest
from support.catalog_runs import catalog_recipe, grants, live_grants
from support.relaying import run_relayed


@pytest.mark.parametrize(("deployment", "cap"), [("buffered", 12), ("streamed", 24)])
def test_the_relay_gives_both_arms_the_proxys_terms_and_each_phase_its_grant(
    tmp_path, start_service, yardstick, deployment, cap
):
    async def warm_up_then_measure(caller):
        await caller.ask("priming", phase="warmup", max_completion_tokens=1)
        asking = (caller.ask("code", system='\n\t say "hi"\n\n', ignore_eos=True) for _ in range(3))
        return await asyncio.gather(*asking)

    service = start_service("--upstream", yardstick.base, "--deployment", deployment)
    recipe = catalog_recipe(tmp_path, service, yardstick.base, load={"rounds": 1})
    run, [_, proxied] = run_relayed(recipe, warm_up_then_measure)
    assert {c["object"] for answer in proxied for c in answer.chunks} == {"chat.completion.chunk"}
    bodies = [
        row["body"] for row in yardstick.log() if row["body"]["messages"][-1]["content"] == "code"
    ]
    assert bodies == [bodies[0]] * 6
    assert (bodies[0]["max_tokens"], bodies[0]["messages"][0]["content"]) == (cap, 'say "hi"')
    assert [grant["call_count"] for grant in grants(service)] == [2, 1, 3]  # probes come first
    assert run.summary["ledgers"][0]["matches"]
    assert run.comparison("proxy")["pairs"] == 3
    assert live_grants(service) == []
