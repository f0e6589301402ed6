"""Each API's stream as a client reads it: put together into a reply, and held to its grammar.

They put a reply together as the vendors' SDKs do, and the tests hold them to that.
After a breach they read on as well as they can, so that one fault is not reported as many.
"""

from abreast.conformance.streams.chat import ChatStream
from abreast.conformance.streams.grammar import Stream
from abreast.conformance.streams.messages import MessagesStream
from abreast.conformance.streams.responses import ResponsesStream
from abreast.serving.neutral import Api

STREAMS: dict[Api, type[Stream]] = {
    "chat": ChatStream,
    "responses": ResponsesStream,
    "messages": MessagesStream,
}
