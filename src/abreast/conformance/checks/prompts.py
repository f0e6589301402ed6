"""Do the prompt, the tools and the history of calls reach the upstream intact?"""

from collections.abc import Iterator
from typing import Any

from abreast.conformance import scripts
from abreast.conformance.checks.base import Check, Finding, on_the_way_up
from abreast.conformance.conversation import Ask, Call, Json, Returned, Said
from abreast.conformance.paths import at, compact, list_at, parsed, text_at, walk
from abreast.conformance.probe import Probe

SYSTEM = "You are a coding agent.\n\n  Keep naïve 日本語 as it is."
CALL = Call("call_earlier", scripts.LIST_FILES.name, '{"folder":"lib"}')
RESULT = Returned(CALL.id, "one.py\ntwo.py")
REMARK, QUESTION = Said("assistant", "There are two files."), Said("user", 'Open "one.py".\t')
TOOLS = (scripts.WRITE_FILE, scripts.LIST_FILES)
# A coding agent's request in small: it has every kind of block.
CONVERSATION = Ask(system=SYSTEM, tools=TOOLS, turns=(CALL, RESULT, REMARK, QUESTION))


def turns_of(body: Json) -> list[Any]:
    """Return a request's messages, in any API."""
    return list_at(body, "messages") or list_at(body, "input")


def _texts(body: Json) -> Iterator[tuple[str, str]]:
    """Yield each text of a request with the role that says it."""
    system = {"role": "system", "content": body.get("system") or body.get("instructions")}
    for turn in [system, *turns_of(body)]:
        role = text_at(turn, "role").replace("developer", "system")
        yield from ((role, text) for _, text in walk(at(turn, "content")) if isinstance(text, str))


def _objects(value: Any) -> list[Json]:
    return [found for _, found in walk(value) if isinstance(found, dict)]


async def _prompt(probe: Probe) -> Finding:
    exchange = await probe.send(Ask(system=SYSTEM, turns=(REMARK, QUESTION)))
    evidence, texts = on_the_way_up(exchange), _texts(exchange.arrivals[-1].body)
    for wanted in [("system", SYSTEM), REMARK, QUESTION]:
        if wanted not in texts:  # which consumes them, so the order counts too
            return evidence.failed(f"the {wanted[0]} text was dropped, changed or moved")
    return evidence.passed("system, assistant and user text arrived in order")


async def _tools(probe: Probe) -> Finding:
    exchange = await probe.send(Ask(tools=TOOLS))
    evidence = on_the_way_up(exchange)
    arrived = {text_at(t, "name"): t for t in _objects(exchange.arrivals[-1].body.get("tools"))}
    for name, description, schema in TOOLS:
        if (tool := arrived.get(name)) is None:
            return evidence.failed(f"the tool `{name}` was dropped or renamed")
        if tool.get("description") != description:
            return evidence.failed(f"the description of `{name}` was changed")
        if tool.get("parameters", tool.get("input_schema")) != schema:
            return evidence.failed(f"the schema of `{name}` was changed")
    return evidence.passed("names, descriptions and schemas arrived")


async def _tool_history(probe: Probe) -> Finding:
    exchange = await probe.send(Ask(tools=TOOLS, turns=(CALL, RESULT)))
    evidence, blocks = on_the_way_up(exchange), _objects(turns_of(exchange.arrivals[-1].body))
    call_ids = [
        block.get("call_id") or block.get("id")
        for block in blocks
        if at(called := block.get("function", block), "name") == CALL.name
        and (at(called, "input") or parsed(text_at(called, "arguments"))) == parsed(CALL.arguments)
    ]
    result_ids = [
        block.get("tool_call_id") or block.get("tool_use_id") or block.get("call_id")
        for block in blocks
        if compact(RESULT.text) in compact(block)
    ]
    if not any(call_ids):
        return evidence.failed("the earlier call was dropped or changed")
    if not any(id and id in result_ids for id in call_ids):
        return evidence.failed("the tool's result was dropped, changed or parted from its call")
    return evidence.passed("the earlier call arrived with its result")


CHECKS = (
    Check("request.prompt", _prompt),
    Check("request.tools", _tools),
    Check("request.tool_history", _tool_history),
)
