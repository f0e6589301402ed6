"""Choose the engine that a recipe names, and install the outside tools that it needs."""

from collections.abc import Callable
from importlib.metadata import version

from abreast.engine.lanes import Lanes
from abreast.engine.material import Play, Stage
from abreast.engine.rollouts import Rollouts
from abreast.engine.toolbox import Toolbox
from abreast.recipe.load import RecipeFile
from abreast.recipe.model import Recipe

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
    return {toolbox.requirement: toolbox for toolbox in toolboxes}


def file_digests(source: RecipeFile, recipe: Recipe) -> dict[str, str]:
    """Return the digests of the files that the recipe names, other than its data."""
    return {}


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
