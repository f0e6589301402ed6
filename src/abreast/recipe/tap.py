"""The rules for a recipe's [tap]."""

from urllib.parse import urlsplit

from abreast.recipe.model import LOCAL, Recipe, Tap
from abreast.recipe.places import SettingError
from abreast.recipe.profiles import profile_told_by, profiles
from abreast.recipe.routes import (
    API_PATHS,
    complete_url,
    is_loopback,
    leads_to_tap,
    routes_of,
    split_origin,
)

TAP = "tap"  # as if it were a service's name
TAP_PORT = f"{TAP}.port"


def through_tap(url: str, port: int | str = f"{{{TAP_PORT}}}") -> str:
    """Return the URL by which an upstream's is reached through the tap."""
    return f"http://127.0.0.1:{port}{split_origin(url)[1]}"


def base_of(url: str, port: int) -> str:
    """Return what a gateway is to have as its upstream: no endpoint, and no query with its key."""
    base = complete_url(through_tap(url, port)).partition("?")[0]
    return next((base.removesuffix(end) for end in API_PATHS.values() if base.endswith(end)), base)


def check_tap(recipe: Recipe, tap: Tap) -> None:
    """Raise `SettingError` for a tap that cannot work, or would let a run spend unchecked."""
    if recipe.engine != "native" or recipe.ray or recipe.provider:
        problem = "a tap needs the native engine on this machine, without `ray` or a provider"
        raise SettingError((TAP,), problem, "Remove one of them.")
    for index, service in enumerate(recipe.services):
        if service.name == TAP:
            raise SettingError(("services", index, "name"), "this is the tap's name", "Rename it.")
    if leads_to_tap(tap.url, tap):
        raise SettingError((TAP, "port"), "the tap would call itself", "Choose another port.")
    routes = routes_of(recipe)
    if any(route.is_at_tap and not route.arm.owned for route in routes):
        _refuse_owned(recipe)


def check_upstream(recipe: Recipe, url: str) -> None:
    """Refuse a filled `url` with which keys would go astray, or a vendor pass for owned."""
    origin = split_origin(url)[0]
    if "@" in origin:
        fix = "Remove it: the tap adds no key, so give it to the arms and gateways."
        raise SettingError((TAP, "url"), "this URL has a login", fix)
    if "://" not in origin and not is_loopback(urlsplit(f"//{origin}").hostname or ""):
        fix = "Start the URL with https://, or with http:// if that is what you mean."
        raise SettingError((TAP, "url"), "without a scheme, keys would travel unencrypted", fix)
    profile = profiles().get(profile_told_by(url) or "")
    if profile and profile.arm.get("vendor") != LOCAL:
        _refuse_owned(recipe)


def _refuse_owned(recipe: Recipe) -> None:
    for route in routes_of(recipe):
        if route.arm.owned:
            problem = f"arm `{route.arm.name}` is marked as owned, and the tap's upstream is not"
            fix = "Remove it, and add a [budget]: what passes through the tap may cost money."
            raise SettingError(route.keys_of("owned"), problem, fix)
