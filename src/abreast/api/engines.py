"""Choose the engine that a recipe names, and install the outside tools that it needs."""

import functools
from collections.abc import Callable
from importlib.metadata import version
from importlib.util import find_spec

from abreast.engine.environment import services_of
from abreast.engine.material import Play, Stage
from abreast.engine.native import play_here
from abreast.engine.switchyard.routes_file import read_routes
from abreast.engine.switchyard.service import install_release
from abreast.engine.toolbox import Toolbox
from abreast.engine.workers.crew import Crew
from abreast.recipe.load import RecipeFile
from abreast.recipe.model import Recipe
from abreast.recipe.places import SettingError
from abreast.recipe.routes import routes_of
from abreast.recipe.workers import ray_address, worker_count

Tools = dict[str, Toolbox]  # by requirement; the engine's own comes first


def install_tools(source: RecipeFile, say: Callable[[str], None]) -> Tools:
    """Install what the recipe needs and the cache lacks."""
    if ray_address(source.recipe, source.variables) and not find_spec("ray"):
        fix = "Install abreast with its `ray` extra, abreast[ray], here and on every node."
        raise SettingError(("ray",), "Ray is not installed", fix)
    toolboxes = []
    if source.recipe.engine == "agentx":
        from abreast.engine.agentx.driver import install_harness

        toolboxes.append(install_harness(source, say))
    elif source.recipe.engine == "nemo-gym":
        from abreast.engine.gym.driver import install_gym

        toolboxes.append(install_gym(source, say))
    for _, service, keys in services_of(source.recipe):
        if service.switchyard and (box := install_release(source, service.switchyard, keys, say)):
            toolboxes.append(box)
    return {toolbox.requirement: toolbox for toolbox in toolboxes}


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


def player_for(stage: Stage, tools: Tools) -> Play | Crew:
    """Return what plays an arm's share of a round."""
    material, recipe = stage.material, stage.material.recipe
    if recipe.engine == "agentx":
        from abreast.engine.agentx.driver import Harness

        return Harness(stage, next(iter(tools.values()))).play
    if recipe.engine == "nemo-gym":
        from abreast.engine.gym.driver import Gym

        return Gym(stage, next(iter(tools.values()))).play
    if recipe.ray or worker_count(recipe) > 1:
        return Crew(stage, ray_address(recipe, stage.variables))
    return functools.partial(play_here, material)
