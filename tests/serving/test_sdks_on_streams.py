"""The vendors' SDKs read streams over a socket. What they reject or assemble differently must fail.

This file stands beside the other that imports them, so that one worker pays for the imports.
"""

import json
import threading
import warnings
from http.server import BaseHTTPRequestHandler, HTTPServer
from random import Random

import pytest
from support.judged_streams import failures, response_of, scripted
from support.stream_changes import KINDS, bytes_of, changed, events_in

from abreast.conformance.strict_reader import read

APIS = ("chat", "responses", "messages")
ASKED = [{"role": "user", "content": "Go on."}]
# What the harmless list lets a gateway set at the top of a reply.
ITS_OWN = ("id", "model", "created", "created_at", "parallel_tool_calls", "tool_choice", "tools")


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        head = b"HTTP/1.0 200 OK\r\ncontent-type: text/event-stream\r\n\r\n"
        self.wfile.write(head + self.server.stream)


def filled(value):
    """Leave out the fields that hold nothing, which the SDKs fill in as they like."""
    if isinstance(value, dict):
        fields = ((key, filled(item)) for key, item in value.items())
        return {key: item for key, item in fields if item not in (None, "", [], {})}
    return list(map(filled, value)) if isinstance(value, list) else value


def essence(reply):
    return filled({key: value for key, value in reply.items() if key not in ITS_OWN})


@pytest.fixture(scope="module")
def sdk():
    """Return what an API's SDK makes of some bytes: the reply, and the pieces that it showed."""
    import anthropic
    import openai

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    options = {"base_url": f"http://127.0.0.1:{server.server_port}", "api_key": "none"}
    gpt = openai.OpenAI(**options, http_client=openai.DefaultHttpxClient(trust_env=False))
    claude = anthropic.Anthropic(
        **options, http_client=anthropic.DefaultHttpxClient(trust_env=False)
    )

    def assemble(api, data):
        server.stream, shown = data, {}
        with warnings.catch_warnings(action="ignore"):  # pydantic's, on fields of the wrong type
            if api == "chat":
                with gpt.chat.completions.stream(model="m", messages=ASKED) as stream:
                    reply = stream.until_done().current_completion_snapshot
            elif api == "messages":
                with claude.messages.stream(model="m", max_tokens=16, messages=ASKED) as stream:
                    reply = stream.get_final_message()
            else:
                with gpt.responses.stream(model="m", input=ASKED) as stream:
                    for event in stream:
                        if event.type.endswith(".delta"):
                            shown[event.output_index] = (
                                shown.get(event.output_index, "") + event.delta
                            )
                    reply = stream.get_final_response()
            return essence(json.loads(reply.to_json())), shown

    with server, gpt, claude:
        yield assemble
        server.shutdown()


@pytest.mark.parametrize("api", APIS)
def test_a_whole_turn_is_assembled_as_the_sdk_assembles_it(sdk, api):
    reading = read(response_of(scripted(api)), api)
    assert sdk(api, scripted(api))[0] == essence(reading.reply)
    assert not reading.breaches


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("each", [3, pytest.param(200, marks=pytest.mark.long)])
def test_what_the_sdk_rejects_or_assembles_differently_fails(sdk, api, each):
    events, faithful = events_in(scripted(api)), sdk(api, scripted(api))
    upset, passed = 0, []
    for kind in KINDS:
        for seed in range(each):
            new, words = changed(events, Random(f"sdk {kind} {seed}"), kind, harmless_too=True)
            try:
                outcome = sdk(api, bytes_of(new))
            except Exception as error:  # of any kind: they fail by assertions and indices too
                outcome = repr(error)
            if outcome != faithful:
                upset += 1
                if not failures(api, bytes_of(new)):
                    passed.append((words, outcome if isinstance(outcome, str) else "differs"))
    print(f"{api}: {upset} of {each * len(KINDS)} upset the SDK")
    assert upset >= each
    assert passed == []
