"""Measure abreast beside other load generators: uv run benchmarks/peers

Each tool plays the same load against an endpoint that logs its true times. The method is in
docs/performance.md. Run it on a quiet Linux machine.
"""

import argparse
import dataclasses
import json
import os
import platform
import re
import resource
import shutil
import sys
import tempfile
from pathlib import Path
from time import monotonic

import psutil
from cases import CORPUS, STEADY_TRACES, YARDSTICK, Case, cases_of
from figures import measure
from targets import Results, markdown, verdicts
from tools import TOOLS
from weight import weigh

DEFAULT_TOOLS = ["abreast", "agentx", "aiperf"]


def parse_arguments() -> argparse.Namespace:
    """Read the command line."""
    names = ["install", *cases_of(1)]
    parser = argparse.ArgumentParser("benchmarks/peers", description=__doc__)
    add = parser.add_argument
    add("--tools", nargs="+", choices=TOOLS, default=DEFAULT_TOOLS)
    add("--cases", nargs="+", choices=names, default=names)
    add("--seconds", type=float, default=20, help="length of a steady case; the others follow it")
    add("--minutes", type=float, default=12, help="skip the runs that would end later than this")
    add("--json", type=Path, default=Path("peers.json"), help="where to write every figure")
    add("--keep", type=Path, help="a folder in which to keep each run's settings and output")
    arguments = parser.parse_args()
    if sys.platform != "linux":
        parser.error("it reads /proc, and so needs Linux")
    if missing := [path for path in (YARDSTICK, STEADY_TRACES, CORPUS) if not path.exists()]:
        parser.error(f"{missing[0]} is missing: set ABREAST_TEST_DATA")
    return arguments


def machine() -> str:
    """Describe the hardware."""
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{len(os.sched_getaffinity(0))} cores of {named[1] if named else platform.machine()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, Linux {platform.release()}, "
        f"Python {platform.python_version()}. The tool and the endpoint share the cores."
    )


def attempt(tool, case: Case | None, scratch: Path, keep: Path | None) -> dict:
    """Return the figures of one run, or why there are none. No case means the install."""
    name = f"{case.name if case else 'install'}-{tool.name}"
    print(f"Running {name}", file=sys.stderr)
    (folder := scratch / name).mkdir()
    try:
        found = measure(tool, case, case.traces(scratch), folder) if case else weigh(tool, folder)
        return dataclasses.asdict(found)
    except Exception as error:  # one tool's failure must not cost the others' figures
        return {"failure": str(error).replace(str(scratch), "") or repr(error)}
    finally:
        if keep and case:
            shutil.copytree(folder, keep / name, dirs_exist_ok=True)
        shutil.rmtree(folder, ignore_errors=True)


def main() -> None:
    """Print the tables, and write the figures after each run."""
    arguments = parse_arguments()
    cases = cases_of(arguments.seconds)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    results: Results = {}
    tools, broken = [TOOLS[name] for name in arguments.tools], {}
    for tool in tools:
        try:
            tool.install()
        except Exception as error:
            broken[tool.name] = {"failure": str(error)}
    labels = {tool.name: tool.label for tool in tools}
    deadline = monotonic() + 60 * arguments.minutes
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.cases:
            case, runs = cases.get(name), results.setdefault(name, {})
            for tool in (tool for tool in tools if case is None or tool.plays(case)):
                longest_s = max((run.get("wall_s", 0) for run in runs.values()), default=0)
                if monotonic() + longest_s > deadline:
                    runs[tool.name] = {"failure": "skipped for time; raise --minutes"}
                else:
                    failed = broken.get(tool.name)
                    runs[tool.name] = failed or attempt(tool, case, Path(scratch), arguments.keep)
                targets = list(map(dataclasses.asdict, verdicts(results)))
                whole = {"machine": machine(), "seconds": arguments.seconds, "tools": labels}
                whole |= {"runs": results, "targets": targets}
                arguments.json.write_text(json.dumps(whole, indent=2) + "\n")
    print(markdown(results, labels, machine()))


main()
