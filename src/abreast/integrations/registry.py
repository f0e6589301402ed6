"""The engines and gateways by name. Each is imported only when a recipe names it."""

from pkgutil import resolve_name

from abreast.integrations.switchyard.meter import find_router
from abreast.recipe.load import RecipeFile
from abreast.recipe.model import EngineName, Service
from abreast.recipe.places import Keys
from abreast.runner.engines import Integrations
from abreast.services.gateway import Gateway

ENGINES: dict[EngineName, str] = {
    "native": "abreast.runner.engines:Native",
    "agentx": "abreast.integrations.agentx.driver:AgentXEngine",
    "nemo-gym": "abreast.integrations.nemo_gym.driver:GymEngine",
}
# By the setting of a service that names one.
GATEWAYS = {
    "switchyard": "abreast.integrations.switchyard.gateway:Switchyard",
    "gateway": "abreast.services.named_gateway:NamedGateway",
}


def integrations_for(source: RecipeFile) -> Integrations:
    """Return what the runner needs for this recipe."""
    return Integrations(resolve_name(ENGINES[source.recipe.engine])(), gateway_of, find_router)


def gateway_of(source: RecipeFile, service: Service, keys: Keys) -> Gateway | None:
    """Return the gateway that the service at these keys names, if it names one."""
    kinds = (resolve_name(home) for name, home in GATEWAYS.items() if getattr(service, name))
    return next((kind(source, service, keys) for kind in kinds), None)
