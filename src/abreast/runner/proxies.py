"""Which of a run's routes go through an HTTP proxy, in a form that may be stored."""

from collections.abc import Iterator, Mapping

from abreast.evidence.receipt import Proxied, Receipt
from abreast.recipe.load import RecipeFile
from abreast.recipe.placeholders import PORT_OF_SERVICE
from abreast.recipe.places import SettingError
from abreast.recipe.proxies import Proxy
from abreast.recipe.routes import Route, routes_of
from abreast.runner.environment import target_before_start
from abreast.runner.fingerprints import fingerprint


def routes_with_proxies(
    source: RecipeFile, variables: Mapping[str, str]
) -> Iterator[tuple[Route, Proxy]]:
    """Yield each route that has a proxy in its path."""
    for route in routes_of(source.recipe):
        if proxy := target_before_start(source, route, variables).proxy:
            yield route, proxy


def proxied_routes(source: RecipeFile, variables: Mapping[str, str], salt: str) -> list[Proxied]:
    """Return what a receipt says of those routes."""
    return [_stored(route, proxy, salt) for route, proxy in routes_with_proxies(source, variables)]


def check_proxies(source: RecipeFile, variables: Mapping[str, str], began: Receipt) -> None:
    """Refuse to join rounds that took different paths. A proxy's login may change."""
    then, now = (
        {(each.model, each.arm): each for each in entries}
        for entries in (began.proxies, proxied_routes(source, variables, began.salt))
    )
    for route in routes_of(source.recipe):
        old, new = then.get(route.key), now.get(route.key)
        if (old and old.fingerprint) != (new and new.fingerprint):
            went = f"through the proxy of {old.named_by}" if old else "without a proxy"
            goes = f"through {'another' if old else 'that'} of {new.named_by}" if new else "direct"
            problem = f"arm `{route.arm.name}` began {went}, and would now go {goes}"
            fix = "Set the proxy variables and NO_PROXY as they were then, or start a new run."
            raise SettingError(route.keys_of("proxy"), problem, fix)


def in_words(entries: list[Proxied]) -> Iterator[str]:
    """Yield a sentence for each setting or variable that put a proxy in the path."""
    for named_by in dict.fromkeys(each.named_by for each in entries):
        arms = dict.fromkeys(f"`{each.arm}`" for each in entries if each.named_by == named_by)
        yield (
            f"An HTTP proxy, named by {named_by}, is in the path of {', '.join(arms)}. "
            "Its delay is part of what is measured."
        )


def _stored(route: Route, proxy: Proxy, salt: str) -> Proxied:
    # A service's port is new at each start, so its blank stands for it.
    blank = PORT_OF_SERVICE.search(route.arm.proxy)
    return Proxied(
        model=route.model.name,
        arm=route.arm.name,
        named_by=proxy.named_by,
        fingerprint=fingerprint(proxy.address + (blank[0] if blank else ""), salt),
    )
