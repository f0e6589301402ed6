"""A check recipe, from a file or from arguments: the gateways, and how to reach them."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit, urlunsplit

import msgspec
from msgspec import Meta, field
from msgspec.structs import replace

from abreast.conformance.checks import CHECKS
from abreast.conformance.outgoing import Endpoint
from abreast.errors import suggest
from abreast.recipe import shape
from abreast.recipe.apis import MESSAGES_VERSION
from abreast.recipe.credentials import secrets_in
from abreast.recipe.gateways import read_gateway
from abreast.recipe.load import RecipeFile, parse_toml, read_text
from abreast.recipe.model import (
    Arm,
    Name,
    ProxySetting,
    Recipe,
    Service,
    Settings,
    Text,
    Variable,
    WorkloadSettings,
)
from abreast.recipe.placeholders import VARIABLE, fill
from abreast.recipe.places import Keys, LocatedError, SettingError
from abreast.recipe.proxies import AUTO, proxy_for
from abreast.recipe.routes import complete_url
from abreast.recipe.rules import (
    check_ports,
    check_proxy,
    check_service,
    check_unique,
    check_url,
    with_sample_values,
)
from abreast.recipe.target import ca_file_of, check_scheme, host_of
from abreast.serving.dialects import APIS, DIALECTS
from abreast.serving.neutral import Api

UPSTREAM = "upstream"  # as in the blank {upstream.port}
UPSTREAM_VARIABLE = "UPSTREAM_PORT"  # which stands for that port in curl lines

Patterns = Annotated[
    tuple[Text, ...], Meta(description='a list of checks or globs, such as ["cache.marker.*"]')
]

_LOOKS_LIKE_A_URL = re.compile(r"\w+://|(localhost|[\d.]+|[\w.-]+:\d+|\[.+\](:\d+)?)(/|$)")
_FLAGS = {"url": "the URL", "name": "the URL", "apis": "--api", "target": "the gateway"}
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
    proxy: ProxySetting = AUTO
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


def load(
    target: str | Path, apis: Sequence[str] = (), allow_exposed: bool = False, **given: object
) -> tuple[CheckRecipe, RecipeFile]:
    """Read a check recipe, or make one of a gateway's name or file, or of a URL.

    The settings that are `given` are a URL's. The file that is returned resolves paths and places.
    """
    given = {name: value for name, value in given.items() if value is not None}
    if _names_a_gateway(str(target)):
        for name in given.keys() - {"max_added_ms"}:
            raise SettingError((name,), "this goes with a URL", "The gateway's file sets it.")
        file = read_gateway(str(target), Path.cwd(), ("target",))
        if file.facts.exposed and not allow_exposed:
            problem = f"`{file.facts.name}` listens beyond loopback, where others could use it"
            fix = "If this machine's network is safe, pass --allow-exposed."
            raise SettingError(("target",), problem, fix)
        service = file.service_table
        service["gateway"]["exposed"] = allow_exposed
        arm = shape.convert(file.arm | {"name": file.facts.name, "service": service}, Arm)
        shaped = shape.convert(msgspec.to_builtins(from_arm(arm, apis)) | given, Gateway)
        return CheckRecipe(gateways=(shaped,)), source_of("", Path.cwd(), "")
    if allow_exposed:
        raise SettingError(("allow_exposed",), "this goes with a gateway's name", "Leave it out.")
    if isinstance(target, Path) or os.path.isfile(target) or not _LOOKS_LIKE_A_URL.match(target):  # noqa: PTH113
        for name in given:
            raise SettingError((name,), "this goes with a URL", f"In a recipe, set `{name}`.")
        path = Path(target)
        source = source_of(str(path), path.absolute().parent, read_text(path))
        with source.locating_errors():
            return validated(parse_toml(source.text, source.name)), source
    if "model" not in given:
        fix = "Name the model that the gateway sends to the scripted upstream."
        raise SettingError(("model",), "this is needed with a URL", fix)
    gateway = {"name": host_of(target) or "gateway", "url": target, **given}
    return validated({"gateways": [gateway]}), source_of("", Path.cwd(), "")


def _names_a_gateway(target: str) -> bool:
    """Tell a gateway's name, or its file with its [urls], from a URL and from a check recipe."""
    name = target.partition("==")[0]
    if not os.path.isfile(name):  # noqa: PTH113
        return bool(re.fullmatch(r"[\w-]+", name)) and not _LOOKS_LIKE_A_URL.match(name)
    return "urls" in parse_toml(read_text(Path(name)), name)


def from_arm(arm: Arm, wanted: Sequence[str]) -> Gateway:
    """Describe an arm's named gateway, set up to send the first of the `wanted` APIs that it can.

    It is checked on every API that it then takes. Of the arm's keys, it gets only its own.
    """
    assert arm.service and arm.service.gateway
    facts, service = arm.service.gateway, arm.service
    sendable = facts.upstreams or facts.urls
    sent = next(api for name in (*wanted, *APIS) for api in sendable if api == name)
    is_limited = facts.upstreams and not facts.translates
    origin, own = f"http://127.0.0.1:{{{UPSTREAM}.port}}", facts.upstreams.get(sent, {})
    blanks = {"upstream_origin": origin, "upstream_root": origin, "upstream_url": f"{origin}/v1"}
    blanks |= {name: fill(text, {}, blanks, ()) for name, text in own.items()}
    urls: dict[str, Any] = {
        api: Override(url=url.replace("{upstream_endpoint}", f"v1{DIALECTS[api].PATH}"))
        for api, url in facts.urls.items()
    }
    return Gateway(
        name=arm.name,
        url=next(iter(urls.values())).url,
        model=arm.model or "scripted",
        api_key_env=arm.api_key_env if arm.api_key_env in service.random_env else None,
        headers={
            name: fill(text, {}, blanks, ())
            for name, text in arm.headers.items()
            if not VARIABLE.search(text)
        },
        apis=tuple(api for api in facts.urls if api == sent or not is_limited),
        service=replace(service, gateway=replace(facts, upstreams={sent: own})),
        **urls,
    )


def choose(recipe: CheckRecipe, names: Sequence[str], apis: Sequence[str]) -> list[Gateway]:
    """Return the named gateways, or else all, each narrowed to these APIs if there are any."""
    known = [gateway.name for gateway in recipe.gateways]
    for flag, wanted, choices in (("gateway", names, known), ("api", apis, APIS)):
        if unknown := [name for name in wanted if name not in choices]:
            problem = f"there is no {flag} `{unknown[0]}`"
            raise SettingError((flag,), problem, suggest(unknown[0], choices))
    chosen = [gateway for gateway in recipe.gateways if not names or gateway.name in names]
    narrowed = tuple(api for api in APIS if api in apis)
    return [replace(gateway, apis=narrowed) for gateway in chosen] if apis else chosen


@contextlib.contextmanager
def naming_flags() -> Iterator[None]:
    """Place a mistake at the argument that it came from, since there is no file to point at."""
    try:
        yield
    except SettingError as error:
        name = str(error.keys[2] if error.keys[0] == "gateways" else error.keys[0])
        place = _FLAGS.get(name, f"--{name.replace('_', '-')}")
        raise LocatedError(error.problem, place=place, fix=error.fix) from None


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
    check_proxy(gateway.proxy, place := (*keys, "proxy"))
    check_ports([gateway.proxy], place, [], own_port=False)
    _refuse_written_key(gateway.proxy, place)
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
        check_ports([text], place, [UPSTREAM], own_port=False)
        _refuse_written_key(text, place)


def _refuse_written_key(text: str, keys: Keys) -> None:
    if any(not VARIABLE.search(secret) for secret in secrets_in(text, keys)):
        fix = "It would be in every curl line: export it, and write ${VARIABLE} in its place."
        raise SettingError(keys, "this seems to hold a key", fix)


def matches(patterns: Iterable[str], api: Api, name: str) -> bool:
    """Tell whether any of some globs names a check, on every API or with this one in front."""
    return any(fnmatchcase(name, glob) or fnmatchcase(f"{api}.{name}", glob) for glob in patterns)


def check_patterns(patterns: Iterable[str], keys: Keys) -> None:
    """Refuse a name or glob that matches no check, since a misspelt one would do nothing."""
    for pattern in patterns:
        if not any(matches([pattern], api, name) for api in APIS for name in CHECKS):
            families = {f"{name.partition('.')[0]}.*" for name in CHECKS}
            known = [*CHECKS, *families, *(f"{api}.{name}" for api in APIS for name in CHECKS)]
            if ending_so := [name for name in CHECKS if name.endswith(f".{pattern}")]:
                hint = f"Did you mean `{ending_so[0]}`?"
            elif not (hint := suggest(pattern, known)).startswith("Did"):
                hint = suggest("", families)
            raise SettingError(keys, f"no check is named `{pattern}`", hint)


def port_variable(gateway: Gateway) -> str | None:
    """Return the variable that stands in curl lines for a port that is new at each start."""
    if gateway.service is None or gateway.service.port:
        return None
    return re.sub(r"\W|^(?=\d)", "_", gateway.name, flags=re.ASCII).upper() + "_PORT"


def endpoints_of(
    gateway: Gateway,
    keys: Keys,
    source: RecipeFile,
    variables: Mapping[str, str],
    port: int | None,
    upstream_port: int | None,
) -> list[Endpoint]:
    """Return an endpoint for each API, or raise `SettingError` for what the environment lacks."""
    sent = {(*keys, "headers", name): text for name, text in gateway.headers.items()}
    if gateway.api_key_env:
        sent[*keys, "api_key_env"] = f"${{{gateway.api_key_env}}}"
    for place, text in sent.items():
        if re.search(r"[^\t\x20-\x7e]", fill(text, variables, {}, place)):
            problem = "the value holds a line break or a character that is not ASCII"
            raise SettingError(place, problem, "Check that it was pasted whole and alone.")
    shown_port = f"${{{name}}}" if (name := port_variable(gateway)) else str(port)
    ca_file, endpoints = ca_file_of(source, gateway.ca_file, (*keys, "ca_file")), []
    blank, local = f"{{{UPSTREAM}.port}}", {f"{UPSTREAM}.port": str(upstream_port)}
    for api in gateway.apis or APIS:
        own: Override = getattr(gateway, api)
        url_keys = (*keys, api, "url") if own.url else (*keys, "url")
        template = complete_url(own.url, api) if own.url else _under(gateway.url, api)
        _check_filled_url(own.url or gateway.url, gateway, url_keys, variables)
        headers = _headers(gateway, api)
        url = fill(template, variables, {"port": str(port)}, url_keys)
        endpoints.append(
            Endpoint(
                api=api,
                model=own.model or gateway.model,
                shown_url=re.sub(r"(?<!\$)\{port\}", shown_port, template),
                shown_headers={
                    name: text.replace(blank, f"${{{UPSTREAM_VARIABLE}}}")
                    for name, text in headers.items()
                },
                url=url,
                headers={
                    name: fill(text, variables, local, keys) for name, text in headers.items()
                },
                ca_file=ca_file,
                shown_ca_file=gateway.ca_file,
                proxy=proxy_for(url, gateway.proxy, (*keys, "proxy"), variables, {}),
                shown_proxy=gateway.proxy,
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
