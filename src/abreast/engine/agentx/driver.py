"""Run the harness for one arm's share of a round."""

from collections.abc import Callable

from abreast.engine.control import RoundKey
from abreast.engine.material import Stage
from abreast.engine.sender import Sender
from abreast.engine.toolbox import Toolbox, install, interpreter_of
from abreast.recipe.load import RecipeFile
from abreast.records import ArmRound


def install_harness(source: RecipeFile, say: Callable[[str], None]) -> Toolbox:
    """Return the environment of the recipe's version."""
    settings = source.recipe.agentx
    python = interpreter_of(source, settings.python, ("agentx", "python"))
    return install(f"agentx-harness=={settings.version}", python=python, keys=("agentx",), say=say)


class Harness:
    """The official harness as an engine."""

    def __init__(self, stage: Stage, toolbox: Toolbox) -> None:
        self._stage, self._toolbox = stage, toolbox

    async def play(self, key: RoundKey, sender: Sender) -> ArmRound:
        """Run it once."""
        raise NotImplementedError
