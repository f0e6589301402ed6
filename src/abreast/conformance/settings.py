"""A check recipe: the gateways to check, and how to start them."""

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit, urlunsplit

from msgspec import Meta, field

from abreast.conformance.checks import CHECKS
from abreast.conformance.outgoing import Endpoint
from abreast.errors import suggest
from abreast.recipe import shape
from abreast.recipe.apis import MESSAGES_VERSION
from abreast.recipe.credentials import secrets_in
from abreast.recipe.load import RecipeFile, parse_toml, read_text
from abreast.recipe.model import Name, Recipe, Service, Settings, Text, Variable, WorkloadSettings
from abreast.recipe.placeholders import VARIABLE, fill, variable
from abreast.recipe.places import Keys, SettingError
from abreast.recipe.routes import complete_url
from abreast.recipe.rules import (
    check_ports,
    check_service,
    check_unique,
    check_url,
    with_sample_values,
)
from abreast.recipe.target import ca_file_of, check_scheme
from abreast.serving.dialects import APIS, DIALECTS
from abreast.serving.neutral import Api

UPSTREAM = "upstream"  # as in the blank {upstream.port}

Patterns = Annotated[
    tuple[Text, ...], Meta(description='a list of checks or globs, such as ["cache.marker.*"]')
]

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_OWN_HEADERS = ("content-length", "transfer-encoding", "content-type", "accept-encoding")


class Override(Settings, frozen=True, kw_only=True):
    """What differs for one API."""

    url: Text | None = None
    model: Name | None = None


class Gateway(Settings, frozen=True, kw_only=True):
    """A gateway that sends `model` to the scripted upstream."""

    name: Name
    url: Annotated[str, Meta(description='its base URL, such as "http://127.0.0.1:{port}/v1"')]
    model: Name
    api_key_env: Variable | None = None
    headers: dict[str, str] = field(default_factory=dict)
    ca_file: Text | None = None
    apis: Annotated[
        tuple[Api, ...], Meta(min_length=1, description='a list of "chat", "responses", "messages"')
    ] = ()  # those that it serves
    chat: Override = Override()
    responses: Override = Override()
    messages: Override = Override()
    max_added_ms: Annotated[float, Meta(gt=0, description="milliseconds above 0")] = 250.0
    waive: Patterns = ()
    service: Service | None = None


class CheckRecipe(Settings, frozen=True, kw_only=True):
    """A whole check recipe."""

    upstream_port: Annotated[int, Meta(ge=1, le=65535, description="a port number")] | None = None
    waive: Patterns = ()
    gateways: Annotated[
        tuple[Gateway, ...],
        Meta(min_length=1, description="a [[gateways]] table with `name`, `url` and `model`"),
    ]


def load(path: Path) -> tuple[CheckRecipe, RecipeFile]:
    """Read and validate a check recipe. The file that comes with it resolves paths and places."""
    text = read_text(path)
    source = source_of(str(path), path.absolute().parent, text)
    with source.locating_errors():
        return validated(parse_toml(text, str(path))), source


def source_of(name: str, folder: Path, text: str) -> RecipeFile:
    """Return a recipe file with no benchmark in it, which is all that services need."""
    return RecipeFile(
        Recipe(workload=WorkloadSettings(), arms=(), models=()), name, folder, text, text, {}
    )


def validated(document: dict[str, Any]) -> CheckRecipe:
    """Return the settings in parsed TOML, or raise `SettingError` for the first mistake."""
    if "arms" in document:
        fix = "Run it with `abreast run`. A check recipe has [[gateways]]."
        raise SettingError(("arms",), "this is a benchmark's recipe", fix)
    recipe = shape.convert(document, CheckRecipe)
    check_patterns(recipe.waive, ("waive",))
    check_unique([gateway.name for gateway in recipe.gateways], ("gateways",))
    for index, gateway in enumerate(recipe.gateways):
        _check_gateway(gateway, ("gateways", index))
    return recipe


def _check_gateway(gateway: Gateway, keys: Keys) -> None:
    check_patterns(gateway.waive, (*keys, "waive"))
    check_unique(gateway.apis, (*keys, "apis"))
    if gateway.service:
        check_service(gateway.service, (*keys, "service"), [UPSTREAM])
    urls = {(*keys, api, "url"): getattr(gateway, api).url for api in APIS}
    for place, url in ({(*keys, "url"): gateway.url} | urls).items():
        if url is not None:
            check_url(with_sample_values(url), place)
            check_ports([url], place, [], own_port=gateway.service is not None)
            if re.match(r"(\w+://)?[^/?#]*@", url):
                fix = "Send the login with `api_key_env` or in `headers`."
                raise SettingError(place, "a user or password in the URL is not supported", fix)
            _refuse_written_key(url, place)
    for name, text in gateway.headers.items():
        place = (*keys, "headers", name)
        if not _HEADER_NAME.fullmatch(name) or name.lower() in _OWN_HEADERS:
            raise SettingError(place, "this header cannot be set", "Correct or remove it.")
        _refuse_written_key(text, place)


def _refuse_written_key(text: str, keys: Keys) -> None:
    if any(not VARIABLE.search(secret) for secret in secrets_in(text, keys)):
        fix = "It would be in every curl line: export it, and write ${VARIABLE} in its place."
        raise SettingError(keys, "this seems to hold a key", fix)


def matches(pattern: str, api: Api, name: str) -> bool:
    """Tell whether a glob names a check, on every API or with this one in front."""
    return fnmatchcase(name, pattern) or fnmatchcase(f"{api}.{name}", pattern)


def check_patterns(patterns: Iterable[str], keys: Keys) -> None:
    """Refuse a name or glob that matches no check, since a misspelt one would do nothing."""
    for pattern in patterns:
        if not any(matches(pattern, api, check.name) for api in APIS for check in CHECKS):
            names = [check.name for check in CHECKS]
            family = [f"{name.partition('.')[0]}.*" for name in names]
            ending_so = [name for name in names if name.endswith(f".{pattern}")]
            hint = suggest(pattern, [*names, *family, *(f"{a}.{n}" for a in APIS for n in names)])
            if ending_so or not hint.startswith("Did"):
                hint = f"Did you mean `{ending_so[0]}`?" if ending_so else suggest("", {*family})
            raise SettingError(keys, f"no check is named `{pattern}`", hint)


def port_variable(gateway: Gateway) -> str | None:
    """Return the variable that stands in curl lines for a port that is new at each start."""
    if gateway.service is None or gateway.service.port:
        return None
    return re.sub(r"\W|^(?=\d)", "_", gateway.name, flags=re.ASCII).upper() + "_PORT"


def endpoints_of(
    gateway: Gateway, keys: Keys, source: RecipeFile, variables: Mapping[str, str], port: int | None
) -> list[Endpoint]:
    """Return an endpoint for each API, or raise `SettingError` for what the environment lacks."""
    if gateway.api_key_env:
        variable(gateway.api_key_env, variables, (*keys, "api_key_env"))
    shown_port = f"${{{name}}}" if (name := port_variable(gateway)) else str(port)
    ca_file, endpoints = ca_file_of(source, gateway.ca_file, (*keys, "ca_file")), []
    for api in gateway.apis or APIS:
        own: Override = getattr(gateway, api)
        url_keys = (*keys, api, "url") if own.url else (*keys, "url")
        template = complete_url(own.url, api) if own.url else _under(gateway.url, api)
        url = fill(template, variables, {"port": str(port)}, url_keys)
        _check_filled_url(own.url or gateway.url, gateway, url_keys, variables)
        headers = _headers(gateway, api)
        endpoints.append(
            Endpoint(
                api=api,
                model=own.model or gateway.model,
                shown_url=re.sub(r"(?<!\$)\{port\}", shown_port, template),
                shown_headers=headers,
                url=url,
                headers=_filled(headers, gateway, keys, variables),
                ca_file=ca_file,
                shown_ca_file=gateway.ca_file,
            )
        )
    return endpoints


def _check_filled_url(
    written: str, gateway: Gateway, keys: Keys, variables: Mapping[str, str]
) -> None:
    url = fill(written, variables, {"port": "1"}, keys)
    if "://" in url and "://" not in written:  # a curl line needs the scheme and the path apart
        raise SettingError(keys, "a variable holds its scheme", "Write it like https://${HOST}/v1.")
    check_url(url, keys)
    if gateway.api_key_env or gateway.headers or secrets_in(url, ("url",)):
        check_scheme(url, keys)


def _under(url: str, api: Api) -> str:
    """Return an API's URL under a base, or beside the URL of any of the three."""
    parts = urlsplit(url if "://" in url else f"http://{url}")
    base = parts.path.rstrip("/") or "/v1"
    for dialect in DIALECTS.values():
        base = base.removesuffix(dialect.PATH)
    return urlunsplit(parts._replace(path=base + DIALECTS[api].PATH))


def _headers(gateway: Gateway, api: Api) -> dict[str, str]:
    headers = {"anthropic-version": MESSAGES_VERSION} if api == "messages" else {}
    if gateway.api_key_env:
        key = f"${{{gateway.api_key_env}}}"
        headers["authorization"] = f"Bearer {key}"
        if api == "messages":  # Anthropic's clients send either, and gateways read either
            headers["x-api-key"] = key
    return headers | {name.lower(): text for name, text in gateway.headers.items()}


def _filled(
    headers: dict[str, str], gateway: Gateway, keys: Keys, variables: Mapping[str, str]
) -> dict[str, str]:
    filled, own = {}, {name.lower(): name for name in gateway.headers}
    for name, text in headers.items():
        place = (*keys, "headers", own[name]) if name in own else (*keys, "api_key_env")
        filled[name] = fill(text, variables, {}, place)
        if re.search(r"[^\t\x20-\x7e]", filled[name]):
            problem = "the value holds a line break or a character that is not ASCII"
            raise SettingError(place, problem, "Check that it was pasted whole and alone.")
    return filled
