"""Notice that a `${VARIABLE}` has changed between two tries of a run, without storing its value."""

import functools
import hashlib
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from abreast.recipe.grading import with_judge
from abreast.recipe.key_names import looks_secret
from abreast.recipe.placeholders import VARIABLE, placed_strings
from abreast.recipe.places import Keys, SettingError, spell
from abreast.recipe.portable import PATH_PREFIX, SECRET_PREFIX
from abreast.recipe.routes import services_of
from abreast.runner.preparation import Prepared
from abreast.services.environment import variables_named_in

_OWN_BLANKS = (SECRET_PREFIX, PATH_PREFIX)
_LOGIN = re.compile(r"(?:^|(?<=://))[^/?#]*@")
_QUERY_ITEM = re.compile(r"(?<=[?&])([^=&#]+)=[^&#]*")


class Filled(NamedTuple):
    """A setting that variables fill, and their values. A key is none: it may be renewed."""

    name: str  # the same however the recipe is laid out
    keys: Keys
    values: str
    is_public: bool  # else it may be a weak password, whose fingerprint stays on this machine


def filled_settings(job: Prepared, variables: Mapping[str, str]) -> Iterator[Filled]:
    """Yield the settings in which variables say which system is measured."""
    random = {name for _, service, _ in services_of(job.recipe) for name in service.random_env}
    for name, keys, used, is_public in _uses(job):
        if kept := [n for n in used if n not in random and not n.startswith(_OWN_BLANKS)]:
            texts = (variables.get(each, "").strip() for each in kept)
            values = repr([_without_keys(text) if "://" in text else text for text in texts])
            yield Filled(name, keys, values, is_public and not any(map(looks_secret, kept)))


def fingerprints_of(settings: list[Filled], salt: str, *, public: bool) -> dict[str, str]:
    """Return the fingerprints that may stand in a receipt, or else the others."""
    return {s.name: fingerprint(s.values, salt) for s in settings if s.is_public == public}


def check_fingerprints(settings: list[Filled], salt: str, before: Mapping[str, str]) -> None:
    """Refuse to join rounds that went to different systems."""
    for name, keys, values, _ in settings:
        if name in before and before[name] != fingerprint(values, salt):
            fix = "Set it as it was when the run began, or start a new run."
            raise SettingError(keys, "a variable in this setting has changed since", fix)


def _uses(job: Prepared) -> Iterator[tuple[str, Keys, list[str], bool]]:
    for route in with_judge(job.recipe, {}):
        arm = route.arm
        own = {"model": route.requested_model, "url": _without_keys(arm.url or "")}
        for setting in ("model", "url", "extra_body", "headers", "router_url", "ledger"):
            place = route.keys_of(setting)
            for keys, text in placed_strings(own.get(setting, getattr(arm, setting)), place):
                if not any(looks_secret(str(key)) for key in keys[len(place) :]):
                    name = f"{'.'.join(route.key)} {spell(keys[len(place) - 1 :])}"
                    yield name, keys, VARIABLE.findall(text), setting != "headers"
    if tap := job.recipe.tap:
        yield "tap url", ("tap", "url"), VARIABLE.findall(_without_keys(tap.url)), True
    for name, service, place in services_of(job.recipe):
        gateway = job.gateways.get(place)
        for keys, text in placed_strings(service, place):
            used = variables_named_in([text])
            used |= gateway.variables if gateway and keys[-1] == "routes" else set()
            if not looks_secret(str(keys[-1])):
                plain = sorted(each for each in used if not looks_secret(each))
                yield f"{name} {spell(keys[len(place) :])}", keys, plain, "command" in keys


def _without_keys(url: str) -> str:
    url = _QUERY_ITEM.sub(lambda item: "" if looks_secret(item[1]) else item[0], url)
    return _LOGIN.sub("", url, count=1)


@functools.lru_cache
def fingerprint(text: str, salt: str) -> str:
    """Slow and short: enough to notice a change, and little to guess a value by."""
    return hashlib.scrypt(text.encode(), salt=salt.encode(), n=2**14, r=8, p=1, dklen=3).hex()
