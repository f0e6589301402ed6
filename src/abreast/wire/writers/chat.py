"""OpenAI chat completions: the request body."""

from itertools import repeat

from abreast.wire.ask import TOOL_SCHEMA, Ask, Body, Pieces, Said, array, body_of

_HEADS = {
    role: b'{"role":"%s","content":' % role.encode() for role in ("system", "user", "assistant")
}
# A made-up call has no reasoning. DeepSeek and Moonshot take a blank; Google documents this value.
_BLANK_REASONING = b'"reasoning_content":" ",'
_NO_SIGNATURE = (
    b'"extra_content":{"google":{"thought_signature":"skip_thought_signature_validator"}},'
)


def request_body(ask: Ask) -> Body:
    """Return a request. A stream has usage only if that is asked for."""
    options = {"stream_options": {"include_usage": True}} if ask.stream else {}
    tools = ask.tools()
    return body_of(
        {"stream": ask.stream, **options, **ask.fields},
        tools=array(_definition(*tool) for tool in tools) if tools else None,
        messages=array(map(_message, ask.dialogue(), repeat(ask))),
    )


def _definition(name: bytes, description: Pieces) -> Pieces:
    head = b'{"type":"function","function":{"name":"%s","description":"' % name
    return head, *description, b'","parameters":%s}}' % TOOL_SCHEMA


def _message(said: Said, ask: Ask) -> Pieces:
    if said.kind == "call":
        return _call(said, ask.reasoning_field)
    if said.kind == "result":
        head = b'{"role":"tool","tool_call_id":"%s","content":' % said.call_id
        if ask.marks_results_outside:
            return head + b'"', *said.text, b'"%s}' % said.marker
    else:
        head = _HEADS[said.kind]
    # All that may be marked is in parts, so that a message keeps its form when a marker moves on.
    if ask.marker and said.kind != "assistant":
        return head, *said.as_part(b"text"), b"}"
    return head + b'"', *said.text, b'"}'


def _call(said: Said, reasoning_field: str | None) -> Pieces:
    reasoning = _BLANK_REASONING if reasoning_field == "reasoning_content" else b""
    signature = _NO_SIGNATURE if reasoning_field == "thought_signature" else b""
    head = b'{"role":"assistant","content":null,%s"tool_calls":[{%s' % (reasoning, signature)
    call = b'"id":"%s","type":"function","function":{"name":"%s",' % (said.call_id, said.tool)
    return head + call + b'"arguments":', *said.quoted_arguments, b"}}]}"
