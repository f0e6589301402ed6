"""Check a gateway's fidelity, or serve the scripted upstream for checks by hand."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path

from abreast.conformance import settings
from abreast.conformance.check_report import claim_folder, write_logs, write_report
from abreast.conformance.results import CheckReport
from abreast.conformance.rig import CheckRig
from abreast.conformance.runner import run_checks
from abreast.integrations.registry import gateway_of
from abreast.runner.execution import refuse_running_loop

Say = Callable[[str], None]


def check(
    target: str | Path,
    *,
    model: str | None = None,
    api_key_env: str | None = None,
    apis: Sequence[str] = (),
    gateways: Sequence[str] = (),
    only: Sequence[str] = (),
    waive: Sequence[str] = (),
    max_added_ms: float | None = None,
    upstream_port: int | None = None,
    upstream_host: str = "127.0.0.1",
    wait_s: float = 20.0,
    allow_exposed: bool = False,
    out: str | Path | None = None,
    say: Say = lambda _: None,
) -> CheckReport:
    """Check that gateways pass requests, replies and faults on as they are.

    `target` is a gateway's name or file, a check recipe, or the URL of a gateway that sends `model`
    to the scripted upstream at `upstream_port`. `gateways` picks some of a recipe's by name. `only`
    and `waive` take names of checks, or globs. `allow_exposed` lets a named gateway listen beyond
    loopback. A failed check is a result; an unreachable gateway is an `InputError`.
    """
    refuse_running_loop("check")
    with settings.naming_flags():
        settings.check_patterns(only, ("only",))
        settings.check_patterns(waive, ("waive",))
        recipe, source = settings.load(
            target,
            apis,
            allow_exposed,
            model=model,
            api_key_env=api_key_env,
            max_added_ms=max_added_ms,
        )
        chosen = settings.choose(recipe, gateways, apis)
    folder = None if out is None else claim_folder(Path(out))
    with source.locating_errors() if source.name else settings.naming_flags():
        rig = CheckRig(recipe, chosen, source, (upstream_host, upstream_port), gateway_of, say)
        with rig.redacting_errors():
            try:
                report = run_checks(rig, only, (*waive, *recipe.waive), wait_s)
            finally:
                if folder:
                    write_logs(folder, rig.logs, rig.redactor.clean_reply)
    if folder:
        write_report(folder, report)
    return report


def serve_check_upstream(
    recipe: str | Path | None = None,
    *,
    apis: Sequence[str] = (),
    gateways: Sequence[str] = (),
    upstream_port: int | None = None,
    upstream_host: str = "127.0.0.1",
    allow_exposed: bool = False,
    say: Say = lambda _: None,
    show: Say = print,
) -> None:
    """Serve the scripted upstream until interrupted, so that a check's curl line can be run.

    `show` gets one line of JSON for each request that arrives, and another for a reply that its
    client left. With a recipe or a gateway's name, the gateways are started too, as `check` starts
    them for these `apis`.
    """
    refuse_running_loop("serve_check_upstream")
    loaded, source = settings.CheckRecipe(gateways=()), settings.source_of("", Path.cwd(), "")
    chosen: list[settings.Gateway] = []
    if recipe is not None:
        with settings.naming_flags():
            loaded, source = settings.load(Path(recipe), apis, allow_exposed)
            chosen = settings.choose(loaded, gateways, ())
    with source.locating_errors():
        rig = CheckRig(loaded, chosen, source, (upstream_host, upstream_port), gateway_of, say)
        with rig.redacting_errors(), contextlib.suppress(KeyboardInterrupt):
            asyncio.run(rig.serve(show))
