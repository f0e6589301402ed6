"""The variables that a run uses, and which of their values are secrets."""

from collections.abc import Iterable, Iterator, Mapping

from abreast.recipe.grading import CHECKER, as_service, with_judge
from abreast.recipe.key_names import inherited_secrets
from abreast.recipe.load import RecipeFile
from abreast.recipe.placeholders import PORT_OF_SERVICE
from abreast.recipe.portable import SECRET_PREFIX
from abreast.recipe.proxies import passwords_in
from abreast.recipe.routes import Route, routes_of, services_of
from abreast.recipe.target import Target, resolve_target
from abreast.runner.tapping import orders_for
from abreast.services.environment import (
    add_random_keys,
    printable_values,
    refuse_keys_in_commands,
    refuse_written_keys,
    secrets_of,
    shown_anyway,
    variables_named_in,
    worth_hiding,
)
from abreast.services.gateway import Gateway


def run_variables(source: RecipeFile) -> dict[str, str]:
    """Return the environment, with a new random key for each `random_env` that is not set."""
    variables = source.variables
    add_random_keys(variables, (service for _, service, _ in services_of(source.recipe)))
    return variables


def check_environment(
    source: RecipeFile, variables: Mapping[str, str], gateways: Iterable[Gateway] = ()
) -> set[str]:
    """Check that every blank can be filled, and return the values that must never be written."""
    recipe = source.recipe
    used, printable = {*_sent_secrets(source, variables)}, inherited_secrets(variables)
    printable.update(passwords_in(variables))
    used.update(value for name, value in variables.items() if name.startswith(SECRET_PREFIX))
    programs = [(service, keys) for _, service, keys in services_of(recipe)]
    programs += [(as_service(recipe.checker), CHECKER)] if recipe.checker else []
    for service, keys in programs:
        used.update(secrets_of(service, keys, variables))
        printable.update(printable_values(variables_named_in(service), variables))
    for gateway in gateways:
        used.update(gateway.secrets(variables))
        printable.update(printable_values(gateway.variables, variables))
    models = [(*r.key, r.requested_model, r.model.aliases) for r in routes_of(recipe)]
    names = (recipe.name, *recipe.prices, models, shown_anyway(recipe, variables))
    used = worth_hiding(used, names, variables)
    for service, keys in programs:
        refuse_keys_in_commands(service, keys, variables, used)
    refuse_written_keys(recipe, used)
    return used | worth_hiding(printable, names, variables)


def target_before_start(source: RecipeFile, route: Route, variables: Mapping[str, str]) -> Target:
    """Return a route's target, with any number for the ports that services do not have yet."""
    blanks = PORT_OF_SERVICE.finditer(f"{route.arm.url} {route.arm.proxy}")
    return resolve_target(source, route, variables, {blank[0][1:-1]: "1" for blank in blanks})


def _sent_secrets(source: RecipeFile, variables: Mapping[str, str]) -> Iterator[str]:
    if tap := source.recipe.tap:
        proxy = orders_for(source, tap, variables, None).proxy
        yield from (*(proxy.secrets if proxy else ()), *secrets_of(tap, ("tap",), variables))
    for route in with_judge(source.recipe, variables):
        arm, target = route.arm, target_before_start(source, route, variables)
        yield from target.proxy.secrets if target.proxy else ()
        yield target.credentials.get("authorization", "").partition(" ")[2]
        yield from (variables[name] for name in arm.headers_env.values())
        for setting in ("url", "headers", "extra_body", "ledger", "router_url"):
            yield from secrets_of(getattr(arm, setting), route.keys_of(setting), variables)
