"""Measure abreast itself on this machine, with real runs against an endpoint that knows better."""

import contextlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

import tomlkit

import abreast
from abreast.analysis.calibration import (
    MOST_LANES,
    Calibration,
    Step,
    calibration_of,
    next_lanes,
    step_of,
)
from abreast.errors import EvidenceError, InputError
from abreast.evidence.origins import forget_origin
from abreast.evidence.stored import StoredRun
from abreast.host import describe_machine
from abreast.integrations.registry import integrations_for
from abreast.recipe.load import parse_recipe
from abreast.report.progress import Progress
from abreast.runner.run import Listener, execute

TTFT_MS, TPOT_MS = 100, 10
REPLY_TOKENS = (90, 90, 90)  # what each lane asks for, in turn: a second apiece
SEARCH_S = 28.0  # leaves time to start and to print within half a minute

_BLOCK_SIZE, _FIRST_BLOCKS, _BLOCKS_PER_TURN = 64, 64, 6
_TIMEOUT_S = 2.0  # so that a step far over the ceiling ends soon too
_SLOWEST_STEP_S = 7.0
_ENDPOINT = Path(abreast.__file__).with_name("simulator") / "calibration_endpoint.py"


def calibrate(*, lanes: Sequence[int] = (), listener: Listener | None = None) -> Calibration:
    """Return this machine's timing error, and the load up to which it stays small.

    The ceiling is searched for within 30 s. With `lanes`, just those loads are tried. Nothing
    leaves the machine, and no file is kept.
    """
    if not all(1 <= count <= MOST_LANES for count in lanes):
        problem, fix = "a load is out of range", f"Give numbers from 1 to {MOST_LANES:,}."
        raise InputError(problem, place="lanes", fix=fix)
    deadline = monotonic() + SEARCH_S
    with _workplace() as folder, _calibration_endpoint() as url:
        steps = [_step(count, url, folder, listener) for count in sorted(set(lanes))]
        while not lanes and (count := next_lanes(steps)):
            steps.append(_step(count, url, folder, listener))
            if monotonic() + _SLOWEST_STEP_S > deadline:
                break
    return calibration_of(steps, describe_machine())


@dataclass(frozen=True)
class _NamingTheLoad:
    """Passes a step's progress on."""

    listener: Listener
    lanes: int

    def update(self, progress: Progress) -> None:
        self.listener.update(progress._replace(activity=f"trying {self.lanes:,} lanes"))

    def say(self, words: str) -> None:
        self.listener.say(words)


def _step(lanes: int, url: str, folder: Path, listener: Listener | None) -> Step:
    recipe = {
        "name": "calibrate",
        "workload": {"traces": "session.json"},
        "load": {"concurrency": [lanes], "rounds": 1, "sessions": lanes},
        "arms": [{"name": "built-in", "url": url, "owned": True, "timeout_s": _TIMEOUT_S}],
        "models": [{"name": "steady"}],
    }
    source = parse_recipe(tomlkit.dumps(recipe), name="", folder=folder)
    named = None if listener is None else _NamingTheLoad(listener, lanes)
    result = execute(source, integrations_for(source), out=folder / str(lanes), listener=named)
    forget_origin(result.summary.run_id)
    if result.interrupted:
        raise KeyboardInterrupt
    return step_of(lanes, result.summary, StoredRun(result.folder).records())


@contextlib.contextmanager
def _workplace() -> Iterator[Path]:
    """Yield a temporary folder that holds one session without pauses."""
    sizes = range(_FIRST_BLOCKS, sys.maxsize, _BLOCKS_PER_TURN)
    calls = [
        {"type": "s", "t": 0, "in": size * _BLOCK_SIZE, "out": out, "hash_ids": list(range(size))}
        for size, out in zip(sizes, REPLY_TOKENS, strict=False)
    ]
    trace = {"id": "steady", "block_size": _BLOCK_SIZE, "hash_id_scope": "local", "requests": calls}
    with contextlib.ExitStack() as stack:
        try:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="abreast-")))
            (folder / "session.json").write_text(json.dumps(trace))
        except OSError as error:
            problem = f"the temporary folder cannot be written ({error.strerror})"
            raise EvidenceError(problem, fix="Make room, or set TMPDIR to another.") from None
        yield folder


@contextlib.contextmanager
def _calibration_endpoint() -> Iterator[str]:
    """Yield the endpoint's URL. It ends when its input closes, so it cannot outlive us."""
    command = [sys.executable, "-I", str(_ENDPOINT), str(TTFT_MS), str(TPOT_MS)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
    ) as process:
        if not (port := process.stdout and process.stdout.readline().strip()):
            fix = "Check that this machine lets programs listen on 127.0.0.1."
            raise EvidenceError("the built-in endpoint did not start", fix=fix)
        yield f"http://127.0.0.1:{int(port)}/v1/chat/completions"
