"""Put a league's gateways through the checks of `abreast check`, once its rounds are played."""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor, as_completed

from abreast.conformance.named import check_route
from abreast.conformance.results import GatewayResult
from abreast.errors import InputError
from abreast.evidence.stored import StoredRun
from abreast.recipe.load import RecipeFile
from abreast.recipe.routes import Route, routes_of
from abreast.records import Checks
from abreast.services.gateway import GatewayOf

_POLL_S = 0.1


def unchecked(run: StoredRun) -> list[Route]:
    """Return the routes that are still to be checked: those of named gateways that did start."""
    if not (run.recipe.league and run.recipe.league.checks):
        return []
    history = run.history
    never_ran = (arm for arm, out in history.dropouts.items() if out.stage != "load")
    done = {*history.checks, *never_ran}
    return [r for r in routes_of(run.recipe) if r.arm.gateway and r.arm.name not in done]


def check_all(
    source: RecipeFile, routes: list[Route], gateway_of: GatewayOf, keep: Callable[[Checks], None]
) -> None:
    """Check each route's gateway before a scripted upstream, and `keep` each result as it comes."""
    leaving = threading.Event()

    async def unless_leaving(checking: Coroutine[None, None, GatewayResult]) -> GatewayResult:
        """Ctrl-C reaches only the main thread, which would wait minutes for the others."""
        task = asyncio.create_task(checking)
        while not (task.done() or leaving.is_set()):
            await asyncio.wait([task], timeout=_POLL_S)
        task.cancel()
        return await task

    def run(checking: Coroutine[None, None, GatewayResult]) -> GatewayResult:
        return asyncio.run(unless_leaving(checking))

    def check(route: Route) -> Checks:
        try:
            found = check_route(source, route, gateway_of, lambda _: None, run).checks
        except InputError as error:
            return Checks(arm=route.arm.name, problem=error.problem)
        return Checks(
            arm=route.arm.name,
            passed=sum(each.outcome == "pass" for each in found),
            failed={each.name: each.reason for each in found if each.outcome == "fail"},
            not_tested=sum(each.applies and each.outcome == "not tested" for each in found),
        )

    # Checks mostly wait, but a start may take a core, and some checks would notice the lack.
    pool = ThreadPoolExecutor(os.cpu_count())
    try:
        for future in as_completed([pool.submit(check, route) for route in routes]):
            keep(future.result())
    finally:
        leaving.set()
        pool.shutdown(cancel_futures=True)
