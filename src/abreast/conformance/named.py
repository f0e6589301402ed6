"""Check the gateway that an arm of a benchmark names."""

import asyncio
from collections.abc import Callable

from msgspec.structs import replace

from abreast.conformance.checks import CHECKS
from abreast.conformance.results import GatewayResult
from abreast.conformance.rig import CheckRig
from abreast.conformance.runner import RunLoop, run_checks
from abreast.conformance.settings import CheckRecipe, from_arm
from abreast.recipe.load import RecipeFile
from abreast.recipe.routes import Route
from abreast.services.gateway import GatewayOf

# A benchmark measures latency better, and the rest can run on a busy machine.
_UNTIMED = [name for name in CHECKS if not name.startswith("latency.")]


def check_route(
    source: RecipeFile,
    route: Route,
    gateway_of: GatewayOf,
    say: Callable[[str], None],
    run: RunLoop = asyncio.run,
) -> GatewayResult:
    """Start a copy of a route's gateway before the scripted upstream, and check the route's API.

    It takes free ports, so threads may run several. Raise `InputError` if it cannot be started.
    """
    assert route.upstream
    gateway = replace(from_arm(route.arm, [route.upstream.arm.api]), apis=(route.arm.api,))
    recipe = CheckRecipe(gateways=(gateway,))
    rig = CheckRig(recipe, [gateway], source, ("127.0.0.1", 0), gateway_of, say)
    with rig.redacting_errors():
        return run_checks(rig, _UNTIMED, waive=(), wait_s=20, run=run).gateways[0]
