"""Notice that a `${VARIABLE}` has changed between two tries of a run, without storing its value."""

import functools
import hashlib
import re
from collections.abc import Iterator, Mapping

from abreast.recipe.credentials import change_secrets
from abreast.recipe.key_names import looks_secret
from abreast.recipe.placeholders import VARIABLE, placed_strings
from abreast.recipe.places import Keys, SettingError, spell
from abreast.recipe.portable import PATH_PREFIX, SECRET_PREFIX
from abreast.recipe.routes import routes_of, services_of
from abreast.runner.preparation import Prepared

# A service's `env` and `files` hold passwords under any name, so only these count there.
_ADDRESS_OR_MODEL = re.compile(r"(?i)(url|base|endpoint|upstream|host|port|model)\d*(_|$)")


def fingerprints_of(job: Prepared, variables: Mapping[str, str], salt: str) -> dict[str, str]:
    """Return a fingerprint of each setting that a variable fills, by a name for the setting."""
    return {name: _fingerprint(text, salt) for name, _, text in _filled(job, variables)}


def check_fingerprints(
    job: Prepared, variables: Mapping[str, str], salt: str, before: Mapping[str, str]
) -> None:
    """Refuse to join rounds that went to different systems."""
    for name, keys, text in _filled(job, variables):
        if name in before and before[name] != _fingerprint(text, salt):
            fix = "Set it as it was when the run began, or start a new run."
            raise SettingError(keys, "a variable in this setting has changed since", fix)


def _filled(job: Prepared, variables: Mapping[str, str]) -> Iterator[tuple[str, Keys, str]]:
    """Yield the settings that say which system is measured, less the keys, which may be renewed."""
    random = {name for _, service, _ in services_of(job.recipe) for name in service.random_env}

    def value_of(keys: Keys, match: re.Match[str]) -> str:
        name, value = match["variable"], variables.get(match["variable"], "").strip()
        if name in random or name.startswith((SECRET_PREFIX, PATH_PREFIX)):
            return ""
        if keys[-1] == "model" or "://" in value:
            return value
        is_private = {"env", "files", "documents"} & {*keys} and not _ADDRESS_OR_MODEL.search(name)
        return "" if is_private or looks_secret(name) else value

    for owner, place, settings in _settings(job):
        for keys, text in placed_strings(settings, place):
            if VARIABLE.search(text):
                filled = VARIABLE.sub(functools.partial(value_of, keys), text)
                public = filled if keys[-1] == "model" else change_secrets(filled, keys, _nothing)
                yield f"{owner} {spell(keys[len(place) - 1 :])}", keys, public


def _settings(job: Prepared) -> Iterator[tuple[str, Keys, object]]:
    for route in routes_of(job.recipe):
        owner = ".".join(route.key)
        yield owner, route.keys_of("model"), route.requested_model
        for setting in ("url", "extra_body", "router_url", "ledger"):
            yield owner, route.keys_of(setting), getattr(route.arm, setting)
    for name, service, keys in services_of(job.recipe):
        yield name, keys, job.gateways[keys].service() if keys in job.gateways else service


def _nothing(_: str) -> str:
    return ""


@functools.lru_cache
def _fingerprint(text: str, salt: str) -> str:
    """Slow and short, since it is published: enough to notice a change, and little to guess by."""
    data = text.encode(errors="surrogateescape")
    return hashlib.scrypt(data, salt=salt.encode(), n=2**14, r=8, p=1, dklen=3).hex()
