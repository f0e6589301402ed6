"""The recording's program: the tap's, with a decoder that appends each call to a journal.

Its arguments are the folder, and the chosen names of models as JSON.
"""

import contextlib
import errno
import io
import itertools
import json
import sys
from pathlib import Path
from time import monotonic, time

import brotli

from abreast.files.compression import zstd
from abreast.proxy import tap
from abreast.proxy.decoding import api_of, reply_of
from abreast.proxy.passing import MOST_KEPT_BYTES, Seen
from abreast.recording.outcome import Outcome
from abreast.recording.prefixes import Prefixes
from abreast.recording.prompts import read_prompt
from abreast.recording.sessions import Sessions
from abreast.wire.framing import Unpacker
from abreast.wire.values import decode_json
from abreast.workload.traces.calls import LoggedCall, cache_use, whole_input
from abreast.workload.traces.formats.journal import Journal
from abreast.workload.traces.model_names import ModelNames
from abreast.workload.traces.weka import MAX_INPUT_TOKENS, MAX_OUTPUT_TOKENS


class Decoder:
    """Turns what passed into lines of a journal."""

    def __init__(self, folder: Path, model_names: dict[str, str] | None = None) -> None:
        self._paths = (folder / f"calls-{number}.jsonl" for number in itertools.count(1))
        self._file: io.FileIO | None = None
        self._journal = Journal(time(), model_names)
        self._sessions, self._prefixes = Sessions(), Prefixes()

    def __call__(self, seen: Seen) -> Outcome:
        """Record a call, or say why not. No call ends the recording."""
        try:
            return self._record(seen)
        except Exception:  # its words may quote the prompt, so they go nowhere
            return Outcome(left_out="unreadable")

    def _record(self, seen: Seen) -> Outcome:
        seen.target = seen.target.replace(b"/responses/compact", b"/responses")
        if (api := api_of(seen)) is None:
            return Outcome()
        if seen.call.ending == "unreachable" or seen.call.status not in (None, 200):
            return Outcome(left_out="failed")
        if seen.is_too_large:
            return Outcome(left_out="too_large")
        # The monotonic clock stands still while a laptop sleeps, and such pauses count.
        to_wall_s = time() - monotonic()
        start_s, ended = seen.call.first_byte_at + to_wall_s, seen.call.ended_at
        if seen.reply:
            ended = seen.reply[-1][0]
            body = _unpacked([data for *_, data in seen.reply], seen.reply_headers)
            seen.reply = [(ended, 0.0, body)]
        reply = reply_of(seen, api)
        if reply.input_tokens is None or reply.output_tokens is None:
            return Outcome(left_out="cut_short" if reply.failure else "no_usage")
        written = reply.cache_write_tokens, reply.long_cache_write_tokens
        cache = cache_use(reply.cached_tokens, *written)
        tokens = whole_input(reply.input_tokens, cache)
        if tokens > MAX_INPUT_TOKENS or reply.output_tokens > MAX_OUTPUT_TOKENS:
            return Outcome(left_out="unreadable")  # and it would spoil its session's trace

        request = decode_json(_unpacked(seen.body, seen.headers))
        prompt = read_prompt(request)
        stored_as = [reply.response_id] if api == "responses" and reply.response_id else []
        stored_as += [prompt.continues] if request.get("conversation") and prompt.continues else []
        agent = self._sessions.agent_of(prompt, seen.headers, reply, start_s, stored_as)
        call = LoggedCall(
            session=f"session {agent.session}",
            agent=f"agent {agent.number}" if agent.number else "",
            start_s=start_s,
            end_s=ended + to_wall_s,
            model=reply.served_model or prompt.model,
            input_tokens=tokens,
            output_tokens=reply.output_tokens,
            cache=cache,
            blocks=self._prefixes.blocks_of(prompt, tokens, stored_as),
        )
        try:
            self._append(self._journal.line(call))
        except OSError:
            return Outcome(left_out="unwritten")
        return Outcome(*agent, call.input_tokens, call.output_tokens)

    def _append(self, line: bytes) -> None:
        """Write a whole line or none. A recording without calls leaves no file."""
        while self._file is None:
            with contextlib.suppress(FileExistsError):
                self._file = io.FileIO(next(self._paths), "x")
        size = self._file.tell()
        if self._file.write(line) < len(line):
            self._file.truncate(self._file.seek(size))
            raise OSError(errno.ENOSPC, "a short write")


def _unpacked(pieces: list[bytes], headers: dict[str, str]) -> bytes:
    """Undo a body's encoding, which leaves its headers. An agent chooses it, so any may come."""
    body = b"".join(pieces)
    match headers.pop("content-encoding", "").strip().lower():
        case "zstd":
            with zstd.open(io.BytesIO(body)) as file, io.BytesIO() as unpacked:
                with contextlib.suppress(EOFError):  # the agent left at the last event
                    while unpacked.tell() < MOST_KEPT_BYTES and (more := file.read1()):
                        unpacked.write(more)
                return unpacked.getvalue()
        case "br":
            return bytes(brotli.Decompressor().process(body, output_buffer_limit=MOST_KEPT_BYTES))
        case encoding:
            return Unpacker({"content-encoding": encoding}).feed(body)


if __name__ == "__main__":
    ModelNames()("load the price list")  # now, and not while a call waits to be written
    tap.run(Decoder(Path(sys.argv[1]), json.loads(sys.argv[2])))
