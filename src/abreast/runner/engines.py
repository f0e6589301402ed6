"""Choose the engine that a recipe names, and install the outside tools that it needs."""

import functools
from collections.abc import Callable
from importlib.metadata import version
from importlib.util import find_spec

from abreast.engine.context import Play, RunContext
from abreast.engine.native import play_here
from abreast.engine.workers.pool import WorkerPool
from abreast.integrations.switchyard.routes_file import read_routes
from abreast.integrations.switchyard.service import install_release
from abreast.recipe.load import RecipeFile
from abreast.recipe.model import Recipe
from abreast.recipe.places import SettingError
from abreast.recipe.routes import routes_of
from abreast.recipe.workers import ray_address, worker_count
from abreast.runner.environment import services_of
from abreast.services.tool_environment import ToolEnvironment

Tools = dict[str, ToolEnvironment]  # by requirement; the engine's own comes first


def install_tools(source: RecipeFile, say: Callable[[str], None]) -> Tools:
    """Install what the recipe needs and the cache lacks."""
    if ray_address(source.recipe, source.variables) and not find_spec("ray"):
        fix = "Install abreast with its `ray` extra, abreast[ray], here and on every node."
        raise SettingError(("ray",), "Ray is not installed", fix)
    tools = []
    if source.recipe.engine == "agentx":
        from abreast.integrations.agentx.driver import install_harness

        tools.append(install_harness(source, say))
    elif source.recipe.engine == "nemo-gym":
        from abreast.integrations.nemo_gym.driver import install_gym

        tools.append(install_gym(source, say))
    for _, service, keys in services_of(source.recipe):
        if service.switchyard and (box := install_release(source, service.switchyard, keys, say)):
            tools.append(box)
    return {tool.requirement: tool for tool in tools}


def file_digests(source: RecipeFile, recipe: Recipe) -> dict[str, str]:
    """Check the files that the recipe names, other than its data, and return their digests."""
    digests = {}
    names = [service.name or "" for service in recipe.services]
    for index, service in enumerate(recipe.services):
        if service.switchyard:
            file = read_routes(source, service.switchyard, ("services", index))
            file.check_ports(names[:index])
            digests[service.switchyard.routes] = file.sha256
    for route in routes_of(recipe):
        if settings := route.arm.service and route.arm.service.switchyard:
            file = read_routes(source, settings, route.keys_of("service"))
            file.check_ports(names)
            file.check_serves(route)
            digests[settings.routes] = file.sha256
    return digests


def engine_version(recipe: Recipe) -> str:
    """Return the engine's name and version, for the receipt."""
    pinned = {"agentx": recipe.agentx.version, "nemo-gym": recipe.gym.version}
    return f"{recipe.engine} {pinned.get(recipe.engine) or version('abreast')}"


def player_for(context: RunContext, tools: Tools) -> Play | WorkerPool:
    """Return what plays an arm's share of a round."""
    material, recipe = context.material, context.material.recipe
    if recipe.engine == "agentx":
        from abreast.integrations.agentx.driver import Harness

        return Harness(context, next(iter(tools.values()))).play
    if recipe.engine == "nemo-gym":
        from abreast.integrations.nemo_gym.driver import Gym

        return Gym(context, next(iter(tools.values()))).play
    if recipe.ray or worker_count(recipe) > 1:
        return WorkerPool(context, ray_address(recipe, context.variables))
    return functools.partial(play_here, material)
