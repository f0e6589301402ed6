"""Install a run's gateways, and ask its services for their versions."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from abreast.errors import InputError
from abreast.recipe.places import Keys
from abreast.recipe.routes import routes_of, services_of
from abreast.runner.preparation import Prepared
from abreast.services.group import Versions
from abreast.services.tool_environment import ToolEnvironment


class Installed(NamedTuple):
    """What is ready to be started."""

    tools: list[ToolEnvironment]
    versions: dict[str, str | None]  # by service
    missing: dict[str, str]  # why, for each of a league's arms that has to do without


def install_services(
    job: Prepared,
    variables: Mapping[str, str],
    clean: Callable[[str], str],
    say: Callable[[str], None],
    left_out: Collection[str] = (),
) -> Installed:
    """Install all but the services of the arms that are `left_out`. Only a league's may fail."""
    entrants: dict[Keys, str] = {
        route.keys_of("service"): route.arm.name
        for route in routes_of(job.recipe)
        if route.arm.name in job.recipe.entrants
    }
    installed, versions = Installed([], {}, {}), Versions(job.source, variables, clean)
    for name, service, keys in services_of(job.recipe):
        if (arm := entrants.get(keys)) in left_out:
            continue
        try:
            gateway = job.gateways.get(keys)
            tools = gateway.install(say) if gateway else []
            installed.versions[name] = versions.of(name, service, keys, gateway)
            installed.tools.extend(tools)
        except InputError as error:
            if arm is None:
                raise
            installed.missing[arm] = error.problem
            say(f"`{arm}` could not be installed, so the league goes on without it.")
    return installed
