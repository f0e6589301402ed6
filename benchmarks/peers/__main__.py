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
import signal
import sys
import tempfile
from pathlib import Path
from time import monotonic

import psutil
from cases import Case, cases_of
from figures import measure
from targets import BUILDS, Results, markdown, verdicts
from tools import TOOLS, OtherBuild
from weight import weigh

DEFAULT_TOOLS = ["abreast", "agentx", "aiperf"]


def command_path(name: str) -> Path:
    """Find a command now, since each run has a working folder of its own."""
    if not (found := shutil.which(name)):
        raise argparse.ArgumentTypeError(f"{name} is not a command: give the path of `bin/abreast`")
    return Path(found).absolute()


def parse_arguments() -> argparse.Namespace:
    """Read the command line."""
    names = ["install", *cases_of(1)]
    parser = argparse.ArgumentParser("benchmarks/peers", description=__doc__)
    add = parser.add_argument
    add("--tools", nargs="+", choices=TOOLS, default=DEFAULT_TOOLS)
    add("--other", type=command_path, metavar="COMMAND", help="another build's `abreast` command")
    add("--cases", nargs="+", choices=names, default=names)
    add("--seconds", type=float, default=20, help="length of a steady case; the others follow it")
    add("--minutes", type=float, default=12, help="then skip the runs that no target needs")
    add("--json", type=Path, default=Path("peers.json"), help="where to write every figure")
    add("--keep", type=Path, help="a folder in which to keep each run's settings and output")
    arguments = parser.parse_args()
    if sys.platform != "linux":
        parser.error("it reads /proc, and so needs Linux")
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


def is_for_a_target(name: str, tool) -> bool:
    """Return whether a target needs this run. Those go first, and the clock may cut the rest."""
    peers_needed = {"install": TOOLS, "256": TOOLS, "corpus": ["agentx"]}
    return tool.name in (*BUILDS, *peers_needed.get(name, ()))


def expected_s(results: Results, name: str, tool) -> float:
    """Guess how long a run takes, from the others of its case and the tool's at 256 lanes."""
    alike = [*results[name].values(), results.get("256", {}).get(tool.name, {})]
    return max(run.get("wall_s", 0) for run in alike)


def install_all(tools: list) -> dict[str, dict]:
    """Return the failure of each tool that cannot be installed."""
    failures = {}
    for tool in tools:
        try:
            tool.install()
        except Exception as error:
            failures[tool.name] = {"failure": str(error)}
    return failures


def main() -> None:
    """Print the tables, and write the figures after each run."""
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the tools are ended too
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    cases, tools = cases_of(arguments.seconds), [TOOLS[name] for name in arguments.tools]
    if arguments.other:
        tools.insert(1, OtherBuild(arguments.other))
    failures, labels = install_all(tools), {tool.name: tool.label for tool in tools}
    about = {"machine": machine(), "seconds": arguments.seconds, "tools": labels}
    results: Results = {name: {} for name in arguments.cases}
    runs = [(n, tool) for n in results for tool in tools if n == "install" or tool.plays(cases[n])]
    deadline = monotonic() + 60 * arguments.minutes
    with tempfile.TemporaryDirectory() as scratch:
        for name, tool in sorted(runs, key=lambda run: not is_for_a_target(*run)):
            found = failures.get(tool.name)
            is_late = monotonic() + expected_s(results, name, tool) > deadline
            if is_late and not is_for_a_target(name, tool):
                found = {"failure": "skipped for time; raise `--minutes`"}
            found = found or attempt(tool, cases.get(name), Path(scratch), arguments.keep)
            results[name][tool.name] = found
            targets = list(map(dataclasses.asdict, verdicts(results)))
            whole = about | {"runs": results, "targets": targets}
            arguments.json.write_text(json.dumps(whole, indent=2) + "\n")
    print(markdown(results, labels, machine()))


main()
