"""Start the real command without waiting for it, or run a recipe in this process."""

import contextlib
import hashlib
import json
import shutil
from time import monotonic, sleep

import abreast
from support import warm
from support.command import ABREAST, Run, read_lines

# With a price of its own, a run need not load the catalog.
PRICED = [{"name": "m", "price": {"input": 1, "output": 2}}]


class Remarks(list):
    """A listener that keeps what is said."""

    say = list.append

    def update(self, progress):
        pass


def run_here(recipe, out="run", **options):
    remarks = Remarks()
    result = abreast.run(recipe, out=recipe.parent / out, listener=remarks, **options)
    return Run(result.folder, stderr="\n".join(remarks))


@contextlib.contextmanager
def started(recipe, *arguments, out="run", **options):
    command = [*ABREAST, "run", recipe, "--out", recipe.parent / out, *arguments]
    with warm.start(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition, timeout_s=60):
    deadline = monotonic() + timeout_s
    while not condition():
        assert monotonic() < deadline, "this never came true"
        sleep(0.002)


def whole_lines(path):
    """Read a JSONL file that may be missing, or end in half a line."""
    text = path.read_bytes() if path.exists() else b""
    return [json.loads(line) for line in text.split(b"\n")[:-1]]


def events(folder, kind):
    return [event for event in whole_lines(folder / "journal.jsonl") if event["event"] == kind]


def discarded(folder):
    return [record for path in sorted(folder.glob("discarded/*")) for record in read_lines(path)]


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def reseal(folder):
    files = {name: data for name, data in contents(folder).items() if name != "SHA256SUMS"}
    lines = (f"{hashlib.sha256(data).hexdigest()}  {name}\n" for name, data in files.items())
    (folder / "SHA256SUMS").write_text("".join(lines))


def resumed_before_last_round(run, folder):
    """Copy a run to `folder`, forget that its last round finished, and resume it there."""
    shutil.copytree(run.folder, folder)
    lines = (folder / "journal.jsonl").read_text().splitlines(keepends=True)
    last = max(n for n, line in enumerate(lines) if json.loads(line)["event"] == "round_finished")
    (folder / "journal.jsonl").write_text("".join(lines[:last]))
    reseal(folder)
    abreast.run(run.folder.parent / "recipe.toml", out=folder, resume=True)
    return folder
