"""Choose the engine that a recipe names, and install the outside tools that it needs."""

from collections.abc import Callable
from importlib.metadata import version

from abreast.engine.environment import services_of
from abreast.engine.lanes import Lanes
from abreast.engine.material import Play, Stage
from abreast.engine.rollouts import Rollouts
from abreast.engine.switchyard.routes_file import read_routes
from abreast.engine.switchyard.service import install_release
from abreast.engine.toolbox import Toolbox
from abreast.recipe.load import RecipeFile
from abreast.recipe.model import Recipe
from abreast.recipe.routes import routes_of

Tools = dict[str, Toolbox]  # by requirement; the engine's own comes first


def install_tools(source: RecipeFile, say: Callable[[str], None]) -> Tools:
    """Install what the recipe needs and the cache lacks."""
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


def player_for(stage: Stage, tools: Tools) -> Play:
    """Return what plays an arm's share of a round."""
    material = stage.material
    if material.recipe.engine == "agentx":
        from abreast.engine.agentx.driver import Harness

        return Harness(stage, next(iter(tools.values()))).play
    if material.recipe.engine == "nemo-gym":
        from abreast.engine.gym.driver import Gym

        return Gym(stage, next(iter(tools.values()))).play
    native = Rollouts if material.recipe.workload.tasks else Lanes
    return lambda key, sender: native(material, key, sender).play()
