"""OpenAI chat completions: the request body."""

from abreast.wire.ask import TOOL_SCHEMA, Ask, Body, Pieces, Said, array, body_of


def request_body(ask: Ask) -> Body:
    """Return a request. A stream has usage only if that is asked for."""
    options = {"stream_options": {"include_usage": True}} if ask.stream else {}
    tools = ask.tools()
    return body_of(
        {"stream": ask.stream, **options, **ask.fields},
        tools=array(_definition(*tool) for tool in tools) if tools else None,
        messages=array(map(_message, ask.dialogue())),
    )


def _definition(name: bytes, description: Pieces) -> Pieces:
    head = b'{"type":"function","function":{"name":"%s","description":"' % name
    return head, *description, b'","parameters":%s}}' % TOOL_SCHEMA


def _message(said: Said) -> Pieces:
    if said.kind == "call":
        head = b'{"role":"assistant","content":null,"tool_calls":[{"id":"%s",' % said.call_id
        function = b'"type":"function","function":{"name":"%s","arguments":' % said.tool
        return head, function, *said.quoted_arguments, b"}}]}"
    if said.kind == "result":
        return b'{"role":"tool","tool_call_id":"%s","content":"' % said.call_id, *said.text, b'"}'
    return b'{"role":"%s","content":"' % said.kind.encode(), *said.text, b'"}'
