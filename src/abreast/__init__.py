"""Measure what the hop between a coding agent and its model really costs.

The names in `__all__` are the public interface. They load on first use, so that the command
line starts quickly.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from abreast.analysis.calibration import Calibration
    from abreast.analysis.diff import Diff
    from abreast.analysis.plan import Plan
    from abreast.analysis.summary import Summary
    from abreast.api.calibration import calibrate
    from abreast.api.checking import check, serve_check_upstream
    from abreast.api.exporting import export_inferencex, export_records_csv
    from abreast.api.importers import import_agentx, import_gym
    from abreast.api.publishing import Publication, publish_run, sync
    from abreast.api.quick_comparison import compare
    from abreast.api.results import diff, render, summarise
    from abreast.api.running import Listener, RunResult, plan, run
    from abreast.api.shortcuts import Reproduction, demo, reproduce
    from abreast.api.starters import init
    from abreast.api.traces import Distilled, distill, trace_stats
    from abreast.api.verifying import Verification, verify
    from abreast.conformance.results import CheckReport
    from abreast.errors import AbreastError, EvidenceError, InputError
    from abreast.simulator import serve as simulate

__all__ = [
    "AbreastError",
    "Calibration",
    "CheckReport",
    "Diff",
    "Distilled",
    "EvidenceError",
    "InputError",
    "Listener",
    "Plan",
    "Publication",
    "Reproduction",
    "RunResult",
    "Summary",
    "Verification",
    "calibrate",
    "check",
    "compare",
    "demo",
    "diff",
    "distill",
    "export_inferencex",
    "export_records_csv",
    "import_agentx",
    "import_gym",
    "init",
    "plan",
    "publish_run",
    "render",
    "reproduce",
    "run",
    "serve_check_upstream",
    "simulate",
    "summarise",
    "sync",
    "trace_stats",
    "verify",
]

_HOMES = {
    "analysis.calibration": ("Calibration",),
    "analysis.diff": ("Diff",),
    "analysis.plan": ("Plan",),
    "analysis.summary": ("Summary",),
    "api.calibration": ("calibrate",),
    "api.checking": ("check", "serve_check_upstream"),
    "api.exporting": ("export_inferencex", "export_records_csv"),
    "api.importers": ("import_agentx", "import_gym"),
    "api.publishing": ("Publication", "publish_run", "sync"),
    "api.quick_comparison": ("compare",),
    "api.results": ("diff", "render", "summarise"),
    "api.running": ("Listener", "RunResult", "plan", "run"),
    "api.shortcuts": ("Reproduction", "demo", "reproduce"),
    "api.starters": ("init",),
    "api.traces": ("Distilled", "distill", "trace_stats"),
    "api.verifying": ("Verification", "verify"),
    "conformance.results": ("CheckReport",),
    "errors": ("AbreastError", "EvidenceError", "InputError"),
    "simulator": ("simulate",),
}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            module = importlib.import_module(f"abreast.{home}")
            return getattr(module, "serve" if name == "simulate" else name)
    raise AttributeError(f"module 'abreast' has no attribute {name!r}")
