"""Gateways by name. Each is a TOML file, in `services/gateways/` or of the user's own.

A file is written into the recipe that a run stores, so no stored run reads it again.
"""

import copy
import hashlib
import json
import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from abreast.errors import InputError, suggest
from abreast.files.text import decode, with_line_feeds
from abreast.recipe import shape
from abreast.recipe.apis import APIS_OF
from abreast.recipe.defaults import Document
from abreast.recipe.model import Arm, GatewayFacts, Recipe, Service, Version
from abreast.recipe.placeholders import map_strings, strings_in
from abreast.recipe.places import Keys, SettingError
from abreast.recipe.proxies import AUTO, NONE
from abreast.recipe.routes import Route, routes_of
from abreast.recipe.rules import check_service, check_url, with_sample_values

SHIPPED = Path(__file__).parent.parent / "services/gateways"

_MAX_BYTES = 1 << 20
_MISPLACED = "a gateway cannot be set here"
# Those of the baseline's settings that are about its own connection, and not about the work.
_NOT_INHERITED = ("name", "url", "service", "ledger", "router_url", "proxy", "ca_file")
_A_FILE_MAY_SET = ("model", "api_key_env", "headers", "extra_body", "ledger", "router_url")
# The variables by which a gateway is told the same, such as HTTPS_PROXY and SSL_CERT_FILE.
_ITS_OWN_WAY = {"proxy": re.compile("(?i)_PROXY$"), "ca_file": re.compile("CERT|CA_BUNDLE")}
_KEY_HEADERS = ("authorization", "x-api-key", "api-key")
_MERGED = ("service", "env", "files", "headers", "headers_env", "extra_body")


@dataclass(frozen=True)
class GatewayFile:
    """A gateway's file, at one version, as the tables of a recipe."""

    facts: GatewayFacts
    arm: Document  # what it sets on an arm
    service_table: Document  # with the facts as its `gateway`


def shipped() -> list[str]:
    """Return the names of the gateways that come with abreast."""
    return sorted(file.stem for file in SHIPPED.glob("*.toml"))


def read_gateway(setting: str, folder: Path, keys: Keys) -> GatewayFile:
    """Read `NAME` or a path from `folder`, either with `==VERSION` if it is not the file's own."""
    name, pinned, version = (part.strip() for part in setting.partition("=="))
    if "://" in name:
        fix = "Measure one that is running already by its URL, with `abreast compare`."
        raise SettingError(keys, "this is a URL, and no gateway's name or file", fix)
    if name.lower().endswith(".toml") or "/" in name:
        path = folder / os.path.expanduser(name)  # noqa: PTH111, since Path's raises for ~nobody
    elif name in shipped():
        path = SHIPPED / f"{name}.toml"
    else:
        forms = "A release is chosen with NAME==VERSION, and your own file ends in .toml."
        fix = f"{suggest(name.lower(), shipped())} {forms}"
        raise SettingError(keys, f"there is no gateway `{name}`", fix)
    if pinned:
        try:
            shape.convert(version, Version, keys)
        except SettingError:
            fix = f"Give a version's number alone, as in {name}==1.2.3."
            raise SettingError(keys, f"`{version}` is no version", fix) from None
    text = _text_of(path, keys)
    try:
        return _parsed(tomllib.loads(text), path.stem, version)
    except (ValueError, RecursionError) as error:
        problem = f"{path.name} is not valid TOML: {error}"
        raise SettingError(keys, problem, "Blanks such as {port} stand inside quotes.") from None
    except SettingError as error:
        within = error.located(path.name, text)
        raise SettingError(keys, f"{within.place}: {error.problem}", error.fix or "") from None


def _text_of(path: Path, keys: Keys) -> str:
    fix = "Name a gateway's file; a relative path starts at the recipe's folder."
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) <= _MAX_BYTES:
            return with_line_feeds(decode(data, path, "UTF-8").text)
    except OSError as error:
        raise SettingError(keys, f"{path} cannot be read ({error.strerror})", fix) from None
    except InputError:
        raise SettingError(keys, f"{path.name} is not UTF-8 text", "Save it as UTF-8.") from None
    raise SettingError(keys, f"{path.name} is over 1 MiB", fix)


def _parsed(document: Document, name: str, version: str) -> GatewayFile:
    # Of what it means, whatever its layout or comments.
    digest = hashlib.sha256(json.dumps(document, sort_keys=True, default=str).encode()).hexdigest()
    arm, table = (
        shape.convert(document.pop(part, {}), dict[str, Any], (part,))
        for part in ("arm", "service")
    )
    about = {"title": name} | document | {"name": name, "sha256": digest}
    is_pinned = any("{version}" in text for text in strings_in(about.get("install")))
    if version and not is_pinned:
        fix = "Remove ==VERSION, or write {version} in `install`."
        raise SettingError(("install",), "this file installs no version of choice", fix)
    about |= {"version": version} if version else {}
    if is_pinned:
        if not (chosen := shape.convert(about, GatewayFacts).version):
            raise SettingError(("version",), "`version` is missing", "Add the release to install.")
        about["install"] = map_strings(
            about["install"], lambda t, _: t.replace("{version}", chosen)
        )
    facts = shape.convert(about, GatewayFacts)
    for api, url in facts.urls.items():
        check_url(with_sample_values(url), ("urls", api))
    for key in sorted(arm.keys() - {*_A_FILE_MAY_SET}):
        raise SettingError(
            ("arm", key), f"a file cannot set `{key}`", suggest(key, _A_FILE_MAY_SET)
        )
    shape.convert(arm | {"name": "gateway"}, Arm, ("arm",))
    service = shape.convert(table | {"gateway": about}, Service, ("service",))
    check_service(service, ("service",), [])
    _refuse_key_in_commands(service, ("service", "command"))
    return GatewayFile(facts, arm, table | {"gateway": about})


def _refuse_key_in_commands(service: Service, keys: Keys) -> None:
    assert service.gateway
    own = (blank for table in service.gateway.upstreams.values() for blank in table.items())
    names = ["upstream_key", *(name for name, text in own if "{upstream_key}" in text)]
    words = strings_in([service.command, service.version_command, service.gateway.prepare])
    if any(f"{{{name}}}" in word for word in words for name in names):
        problem = "a command would show {upstream_key} to every user of this machine"
        raise SettingError(keys, problem, "Pass it in `env` or `files`.")


def with_gateways(document: Document, folder: Path) -> Document:
    """Return a well-shaped recipe with each named gateway spelled out as its arm's service.

    What the arm sets itself comes first, then what the file sets, and then the baseline's settings.
    """
    document = copy.deepcopy(document)
    baseline = document["arms"][0]
    for index, arm in enumerate(document["arms"]):
        keys = ("arms", index, "gateway")
        # The copy of a stored recipe has its gateways spelled out, as they were then.
        if "gateway" not in arm or "gateway" in arm.get("service", {}):
            continue
        if arm is baseline:
            fix = "Put an arm with the upstream's `url` first."
            raise SettingError(keys, "a gateway goes in front of the baseline, so is not it", fix)
        if "url" in arm:
            fix = "Remove `url`: the gateway's is known, and the upstream's goes on the first arm."
            raise SettingError(("arms", index, "url"), "this arm has a `gateway` too", fix)
        file = read_gateway(arm["gateway"], folder, keys)
        own = _merged(file.arm | {"service": file.service_table}, arm)
        if arm.get("allow_exposed"):
            own["service"]["gateway"]["exposed"] = True
        for model in document["models"]:
            overrides = model.get("arms", {})
            if inherited := _inherited(overrides.get(baseline["name"], {}), own):
                overrides[arm["name"]] = _merged(inherited, overrides.get(arm["name"], {}))
        arm |= _merged(_inherited(baseline, own), own)
        arm["gateway"] = re.sub(r"^.*/", "", arm["gateway"])  # its folder is this machine's
    return document


def _inherited(baseline: Document, own: Document) -> Document:
    left_out = {*_NOT_INHERITED, *(own.keys() - {*_MERGED})}
    if "api" in own:  # these are written for the baseline's API
        left_out |= {name for name, apis in APIS_OF.items() if own["api"] not in apis}
    kept = {key: copy.deepcopy(value) for key, value in baseline.items() if key not in left_out}
    for table in {"headers", "headers_env"} & kept.keys() if "api_key_env" in own else ():
        kept[table] = {
            n: value for n, value in kept[table].items() if n.lower() not in _KEY_HEADERS
        }
    return kept


def _merged(under: Mapping[str, Any], over: Mapping[str, Any]) -> Document:
    both = (key for key in _MERGED if all(isinstance(t.get(key), dict) for t in (under, over)))
    return {**under, **over, **{key: _merged(under[key], over[key]) for key in both}}


def check_gateways(recipe: Recipe) -> None:
    """Raise `SettingError` for a gateway that cannot, or may not, stand before its baseline."""
    fix = "Name it as the `gateway` of one of the [[arms]], other than the first."
    for index, shared in enumerate(recipe.services):
        if shared.gateway:
            raise SettingError(("services", index, "gateway"), _MISPLACED, fix)
    for route in routes_of(recipe):
        service, is_for_one_model = route.arm.service, route.keys_of("gateway")[0] == "models"
        if route.upstream and service and service.gateway and not is_for_one_model:
            _refuse_key_in_commands(service, route.keys_of("service"))
            _check_route(route, route.upstream.arm, service.gateway)
            _check_way(route, route.upstream, service)
            if recipe.league and route.upstream.arm.service:
                problem = "a league's gateways outlast the baseline's service, which would move"
                fix = "Make it one of the [[services]]."
                raise SettingError(route.upstream.keys_of("service"), problem, fix)
        elif route.arm.gateway or (service and service.gateway):
            raise SettingError(route.keys_of("gateway"), _MISPLACED, fix)
        elif route.arm.allow_exposed:
            problem = "this setting is for an arm with a `gateway`"
            raise SettingError(route.keys_of("allow_exposed"), problem, "Remove it.")


def _check_route(route: Route, baseline: Arm, facts: GatewayFacts) -> None:
    arm, keys, name = route.arm, route.keys_of("gateway"), f"`{facts.name}`"
    if facts.exposed and not arm.allow_exposed:
        problem = f"{name} listens beyond loopback, where others could use it and your key"
        fix = "If this machine's network is safe, set allow_exposed = true on the arm."
        raise SettingError(keys, problem, fix)
    if arm.owned and not baseline.owned:
        problem = "a gateway is owned only if the baseline is: its requests end up there"
        raise SettingError(route.keys_of("owned"), problem, "Remove it.")
    if route.upstream and (most := route.upstream.max_in_flight) and route.max_in_flight != most:
        problem = "a gateway has the baseline's limit on requests in flight"
        raise SettingError(route.keys_of("consent"), problem, "Set `consent` on the baseline.")
    if baseline.api not in (sent := facts.upstreams or facts.urls):
        problem = f"{name} cannot send the baseline's API, `{baseline.api}`"
        raise SettingError(keys, problem, f"Give the baseline {_one_of(sent)}.")
    taken = [api for api in facts.urls if facts.translates or api == baseline.api]
    if arm.api not in taken:
        problem = f"{name} does not take `{arm.api}` for an upstream that speaks `{baseline.api}`"
        raise SettingError(keys, problem, f"Give the arm {_one_of(taken or facts.urls)}.")


def _check_way(route: Route, baseline: Route, service: Service) -> None:
    """Refuse a gateway that would go round the baseline's proxy, or lack its certificates."""
    needs = {"proxy": baseline.arm.proxy not in (AUTO, NONE), "ca_file": baseline.arm.ca_file}
    for setting, variable in _ITS_OWN_WAY.items():
        if needs[setting] and not any(map(variable.search, service.env)):
            problem = f"the baseline's `{setting}` does not reach a gateway"
            fix = "Move it to a [tap], or set the gateway's variable for it in `service.env`."
            raise SettingError(route.keys_of("gateway"), problem, fix)


def _one_of(apis: Iterable[str]) -> str:
    return " or ".join(f'api = "{api}"' for api in apis)
