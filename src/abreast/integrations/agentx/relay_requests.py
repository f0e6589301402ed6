"""Take a request from the harness, and keep it out of memory if it will have to wait."""

import io
import re
import tempfile
import uuid
from typing import IO, Annotated

import msgspec
from aiohttp import web

from abreast.engine.sender import Prompt
from abreast.records import Phase
from abreast.workload.traces.session import Role

PHASE_HEADER = "x-abreast-phase"  # `warmup`, or else the request is measured
LARGEST_BODY = 64 << 20

# Gateways may keep a session on one server by the second.
_IDS_PASSED_ON = ("x-request-id", "x-correlation-id")
_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)

_Limit = Annotated[int, msgspec.Meta(ge=1, le=2**31)]


class _Message(msgspec.Struct):
    role: Role
    content: msgspec.Raw  # unescaping it and back would stall other streams' clocks

    def __post_init__(self) -> None:
        if not str(self.content, "utf-8").startswith('"'):
            raise ValueError("`content` is not text")


class _Body(msgspec.Struct):
    """All that the harness decides. The model and every other field are the arm's."""

    messages: list[_Message]
    max_tokens: _Limit | None = None
    max_completion_tokens: _Limit | None = None


class Asked:
    """One request of the harness. It holds the prompt until that is taken, or until `close`."""

    def __init__(self, request: web.BaseRequest, *, on_disk: bool) -> None:
        self._request, self._on_disk = request, on_disk
        self._file: IO[bytes] = tempfile.TemporaryFile() if on_disk else io.BytesIO()  # noqa: SIM115
        self._body: _Body | None = None
        self.output_limit = 0
        given = {name: request.headers.get(name, "") for name in _IDS_PASSED_ON}
        self.ids = {"x-request-id": str(uuid.uuid4())}
        self.ids |= {name: value for name, value in given.items() if _ID.fullmatch(value)}
        self.phase: Phase = "warmup" if request.headers.get(PHASE_HEADER) == "warmup" else "measure"

    async def receive(self) -> None:
        """Read and check the body, or raise the HTTP error that refuses it.

        Leaving it unread would bound memory too, but would hide that the harness has hung up.
        """
        async for piece in self._request.content.iter_any():
            self._file.write(piece)
            if (size := self._file.tell()) > LARGEST_BODY:
                raise web.HTTPRequestEntityTooLarge(LARGEST_BODY, size)
        try:
            body = self._read()
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise web.HTTPBadRequest(text=f"abreast's relay cannot read this: {error}") from None
        if (limit := body.max_completion_tokens or body.max_tokens) is None:
            raise web.HTTPBadRequest(text="abreast's relay needs an output limit, for the budget")
        self.output_limit = limit
        self._body = None if self._on_disk else body

    def take_prompt(self) -> Prompt:
        """Return the prompt, once."""
        messages = (self._body or self._read()).messages
        self.close()
        escaped = [(each.role, bytes(memoryview(each.content)[1:-1])) for each in messages]
        return Prompt(escaped, None, any_text=True)

    def close(self) -> None:
        """Let go of the prompt."""
        self._body = None
        self._file.close()

    def _read(self) -> _Body:
        self._file.seek(0)
        return msgspec.json.decode(self._file.read(), type=_Body)
