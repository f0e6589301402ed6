"""Record any agent's calls, through a proxy on this machine."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

import msgspec

from abreast.errors import EvidenceError, InputError
from abreast.files.compression import AnyPath
from abreast.files.text import stream_text
from abreast.proxy.tap import Orders
from abreast.recipe.places import SettingError
from abreast.recipe.proxies import proxy_by_variables
from abreast.recipe.routes import is_loopback
from abreast.recipe.rules import check_url
from abreast.recording.agents import settings_for
from abreast.recording.outcome import REASONS, Outcome
from abreast.serving.hosting import bind, url_of
from abreast.workload.traces.formats import weka
from abreast.workload.traces.sources import trace_files


class Recording(msgspec.Struct, kw_only=True):
    """What a recording holds."""

    folder: str
    calls: int = 0
    sessions: int = 0
    subagents: int = 0
    input_tokens: int = 0  # cached ones included
    output_tokens: int = 0
    left_out: dict[str, int] = {}  # calls that were passed on and not recorded, by reason
    other_requests: int = 0  # that asked no model, such as for a list of them
    broke_off: bool = False  # one of its processes was killed, so later calls are missing

    @property
    def is_whole(self) -> bool:
        """Whether every call is there that a model answered to its end."""
        return not (self.broke_off or self.left_out.keys() - {"failed", "cut_short"})


class Recorder:
    """A running proxy. It ends with its `with` block, with `close`, or with this process."""

    def __init__(
        self,
        orders: Orders,
        url: str,
        folder: Path,
        model_names: Mapping[str, str],
        say: Callable[[str], None] | None,
    ) -> None:
        self.url = url
        self.settings = settings_for(orders.url, url)  # by agent
        self.recording = Recording(folder=str(folder))  # so far
        self._say, self._is_closing = say or (lambda _: None), False
        arguments = str(folder.absolute()), json.dumps(dict(model_names))
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "abreast.recording.decoder", *arguments],
            stdin=subprocess.PIPE,  # which closes, and ends it, however abreast ends
            stdout=subprocess.PIPE,
            pass_fds=[orders.listener],
            start_new_session=True,  # so that Ctrl-C lets it write the calls that have ended
        )
        assert self._process.stdin
        assert self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout
        os.write(self._input.fileno(), msgspec.json.encode(orders) + b"\n")
        is_ready = self._output.readline()
        self._reading = threading.Thread(target=self._read, daemon=True)
        self._reading.start()
        if not is_ready:
            self.close()
            raise EvidenceError("the proxy did not start", fix="Its own error is above.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def wait(self) -> None:
        """Block for as long as the proxy passes calls on."""
        self._process.wait()

    def close(self) -> Recording:
        """Cut the calls in flight, write those that have ended, and return what was recorded."""
        self._is_closing = True
        self._input.close()
        self.recording.broke_off |= self._process.wait() != 0
        self._reading.join()
        return self.recording

    def _read(self) -> None:
        with self._output:
            for line in self._output:
                if words := self._count(msgspec.json.decode(line, type=Outcome)):
                    self._tell(words)
        if not self._is_closing:
            self.recording.broke_off = True
            self._tell("Recording has stopped, as one of its processes was killed.")

    def _tell(self, words: str) -> None:
        with contextlib.suppress(Exception):  # or else the decoder would wait for this thread
            self._say(words)

    def _count(self, outcome: Outcome) -> str | None:
        total = self.recording
        if reason := outcome.left_out:
            total.left_out[reason] = total.left_out.get(reason, 0) + 1
            return f"A call is left out: {REASONS[reason]}"
        if not outcome.session:
            total.other_requests += 1
            return None
        total.calls += 1
        total.sessions = max(total.sessions, outcome.session)
        total.subagents = max(total.subagents, outcome.subagent)
        total.input_tokens += outcome.input_tokens
        total.output_tokens += outcome.output_tokens
        subagent = f", subagent {outcome.subagent}" if outcome.subagent else ""
        tokens = f"{outcome.input_tokens:,} tokens in, {outcome.output_tokens:,} out"
        return f"Call {total.calls:,}, session {outcome.session}{subagent}: {tokens}"


def record(
    upstream: str,
    *,
    out: AnyPath,
    port: int = 8484,
    model_names: Mapping[str, str] | None = None,
    say: Callable[[str], None] | None = None,
) -> Recorder:
    """Start a proxy to `upstream` on loopback, which adds anonymous traces to the folder `out`.

    Port 0 takes a free one. A model's name that may be private becomes `model-1` and so on, unless
    `model_names` maps it to another. `say` gets a line for each call, on another thread.
    """
    upstream = _checked(upstream.strip())
    parts, proxy, folder = urlsplit(upstream), proxy_by_variables(upstream), Path(out).expanduser()
    with bind("127.0.0.1", port, fix="Choose another port, or 0 for a free one.") as listener:
        port = listener.getsockname()[1]
        if parts.port == port and parts.hostname in ("127.0.0.1", "localhost", "0.0.0.0"):
            fix = "Give the URL that the agent used before."
            raise InputError("this is the proxy's own address", place="--upstream", fix=fix)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            problem, fix = f"cannot be written to ({error.strerror})", "Choose another folder."
            raise InputError(problem, place=str(folder), fix=fix) from None
        _refuse_other_traces(folder)
        orders = Orders(listener.fileno(), upstream, proxy=proxy)
        return Recorder(orders, url_of("127.0.0.1", port), folder, model_names or {}, say)


def _refuse_other_traces(folder: Path) -> None:
    """A corpus has one format, so a recording would make the folder unreadable."""
    for path in trace_files(folder.iterdir()):
        if weka.recognises(next(stream_text(path), b"")):
            fix = "Record into a folder of its own."
            raise InputError("these traces are not a recording", place=str(path), fix=fix)


def _checked(upstream: str) -> str:
    """Return the URL with a scheme. No message repeats it, as it may hold a key."""
    try:
        check_url(upstream, ())
    except SettingError as error:
        fix = "Write it like https://api.anthropic.com or https://api.openai.com/v1."
        raise InputError(error.problem, place="--upstream", fix=fix) from None
    parts = urlsplit(upstream if "://" in upstream else f"//{upstream}")
    if "@" in parts.netloc or parts.query:
        fix = "Remove it: the proxy adds nothing to a call, so give it to the agent."
        raise InputError("this URL has a login or a query", place="--upstream", fix=fix)
    scheme = parts.scheme or ("http" if is_loopback(parts.hostname or "") else "https")
    return parts._replace(scheme=scheme).geturl()
