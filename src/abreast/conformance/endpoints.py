"""Fill a gateway's settings in: the URL and headers of each API, live and as they are shown."""

import re
import ssl
from collections.abc import Mapping
from urllib.parse import urlsplit, urlunsplit

from abreast.conformance.outgoing import Endpoint
from abreast.conformance.settings import Gateway, Override
from abreast.recipe.load import RecipeFile
from abreast.recipe.placeholders import fill, variable
from abreast.recipe.places import Keys, SettingError
from abreast.recipe.routes import complete_url
from abreast.recipe.rules import check_url
from abreast.serving.dialects import APIS, DIALECTS
from abreast.serving.neutral import Api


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
    ca_file, endpoints = _ca_file(gateway, keys, source), []
    for api in gateway.apis or APIS:
        own: Override = getattr(gateway, api)
        url_keys = (*keys, api, "url") if own.url else (*keys, "url")
        template = complete_url(own.url, api) if own.url else _under(gateway.url, api)
        url = fill(template, variables, {"port": str(port)}, url_keys)
        check_url(url, url_keys)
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


def _under(url: str, api: Api) -> str:
    """Return an API's URL under a base, or beside the URL of any of the three."""
    parts = urlsplit(url if "://" in url else f"http://{url}")
    base = parts.path.rstrip("/") or "/v1"
    for dialect in DIALECTS.values():
        base = base.removesuffix(dialect.PATH)
    return urlunsplit(parts._replace(path=base + DIALECTS[api].PATH))


def _headers(gateway: Gateway, api: Api) -> dict[str, str]:
    headers = {"anthropic-version": "2023-06-01"} if api == "messages" else {}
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


def _ca_file(gateway: Gateway, keys: Keys, source: RecipeFile) -> str | None:
    if gateway.ca_file is None:
        return None
    keys = (*keys, "ca_file")
    path = str(source.path(gateway.ca_file, keys))
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
    except OSError as error:
        problem = f"no certificates can be read from it ({error.strerror})"
        raise SettingError(keys, problem, "Name a PEM file, relative to the recipe.") from None
    return path
