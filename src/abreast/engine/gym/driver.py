"""Run NeMo Gym for one arm's share of a round."""

from collections.abc import Callable

from abreast.engine.control import RoundKey
from abreast.engine.material import Stage
from abreast.engine.sender import Sender
from abreast.engine.toolbox import Toolbox, install, interpreter_of
from abreast.recipe.load import RecipeFile
from abreast.records import ArmRound


def install_gym(source: RecipeFile, say: Callable[[str], None]) -> Toolbox:
    """Return the environment of the recipe's version."""
    settings = source.recipe.gym
    python = interpreter_of(source, settings.python, ("gym", "python"))
    return install(f"nemo-gym=={settings.version}", python=python, keys=("gym",), say=say)


class Gym:
    """NeMo Gym as an engine."""

    def __init__(self, stage: Stage, toolbox: Toolbox) -> None:
        self._stage, self._toolbox = stage, toolbox

    async def play(self, key: RoundKey, sender: Sender) -> ArmRound:
        """Run it once."""
        raise NotImplementedError
