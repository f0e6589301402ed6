"""Profiles: the habits of a provider or server, as arm settings. Each is a TOML file in here.

What a profile sets is written into the recipe that a run stores, so no stored run reads them.
"""

import copy
import functools
import re
import tomllib
from collections.abc import Mapping
from fnmatch import fnmatchcase
from importlib import resources
from typing import Any
from urllib.parse import urlsplit

import msgspec

from abreast.errors import suggest
from abreast.recipe.apis import api_named_by
from abreast.recipe.defaults import Document
from abreast.recipe.model import ApiName, Recipe
from abreast.recipe.placeholders import PORT_OF_SERVICE, VARIABLE
from abreast.recipe.places import SettingError
from abreast.recipe.routes import Route, complete_url, routes_of

NO_PROFILE = "none"

_FOR_EVERY_ENGINE = ("profile", "vendor")  # an outside engine writes its own requests
_MADE_FOR_CHAT = {"output_limit_field", "extra_body"}


class Habit(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Arm settings that hold only on one API, or only for some models."""

    api: ApiName | None = None
    model: str = ""  # a regular expression, looked for in the requested name in lower case
    arm: dict[str, Any]


class Profile(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The content of a profile's file."""

    title: str
    tried: bool = False  # against the real thing, and not only built from its documentation
    hosts: tuple[str, ...] = ()  # shell patterns for the HOST:PORT of a URL that is told as this
    api: ApiName | None = None  # where chat is only a lesser way in
    arm: dict[str, Any] = {}
    when: tuple[Habit, ...] = ()  # a later one wins


@functools.cache
def profiles() -> dict[str, Profile]:
    """Return every profile by its name."""
    files = sorted(resources.files(__name__).iterdir(), key=lambda file: file.name)
    return {
        file.name.removesuffix(".toml"): msgspec.convert(tomllib.loads(file.read_text()), Profile)
        for file in files
        if file.name.endswith(".toml")
    }


def profile_told_by(url: str) -> str | None:
    """Return the name of the profile that a URL's host and port belong to."""
    try:
        parts = urlsplit(complete_url(PORT_OF_SERVICE.sub("1", url)))
        address = f"{(parts.hostname or '').rstrip('.')}:{parts.port or ''}"
    except ValueError:  # the rules say what is wrong with it
        return None
    told = (n for n, each in profiles().items() if any(fnmatchcase(address, h) for h in each.hosts))
    return next(told, None)


def with_profiles(document: Document, recipe: Recipe, variables: Mapping[str, str]) -> Document:
    """Return a recipe's tables with what each arm's profile sets and the arm itself leaves out.

    Only here can a user's settings still be told from a profile's, so `adapt` is filled in too.
    """
    document, routes = copy.deepcopy(document), routes_of(recipe)
    for index, arm in enumerate(document["arms"]):
        name, added = arm["name"], []
        own_routes = routes[index :: len(recipe.arms)]
        for model, route in zip(document["models"], own_routes, strict=True):
            written = arm.keys() | model.get("arms", {}).get(name, {}).keys()
            settings = _settings_of(route, written, variables)
            if recipe.engine != "native":
                settings = {key: settings[key] for key in _FOR_EVERY_ENGINE if key in settings}
            elif "adapt" not in written:
                settings["adapt"] = _adaptable(recipe, written | document["workload"].keys())
            added.append(settings)
        shared = {k: v for k, v in added[0].items() if all(each.get(k) == v for each in added)}
        arm |= shared
        for model, settings in zip(document["models"], added, strict=True):
            if rest := {key: value for key, value in settings.items() if key not in shared}:
                model.setdefault("arms", {}).setdefault(name, {}).update(rest)
    return document


def _adaptable(recipe: Recipe, written: set[str]) -> list[str]:
    own = ("temperature", "prompt_cache") if recipe.workload.tasks else ("least_output",)
    return [name for name in ("output_limit_field", *own) if name not in written]


def _settings_of(route: Route, written: set[str], variables: Mapping[str, str]) -> dict[str, Any]:
    def filled(text: str) -> str:
        return VARIABLE.sub(lambda blank: variables.get(blank[1], "").strip(), text)

    url, api = filled(route.arm.url or ""), route.arm.api
    name = route.arm.profile or profile_told_by(url)
    if name is None or name == NO_PROFILE:
        return {}
    if name not in profiles():
        fix = suggest(name, [*profiles(), NO_PROFILE])
        raise SettingError(route.keys_of("profile"), f"there is no profile `{name}`", fix)
    profile = profiles()[name]
    settings = {"profile": name} | profile.arm
    if profile.api and not ({"api", *_MADE_FOR_CHAT} & written or api_named_by(url) == "chat"):
        settings["api"] = api = profile.api
    model = filled(route.requested_model).lower()
    for habit in profile.when:
        if habit.api in (None, api) and re.search(habit.model, model):
            settings |= habit.arm
    return {key: value for key, value in settings.items() if key not in written}
