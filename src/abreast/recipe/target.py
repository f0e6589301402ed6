"""Fill a route's blanks from the environment: its URL, headers and body fields."""

import base64
import re
import ssl
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from typing import Any
from urllib.parse import unquote, urlsplit, urlunsplit

from abreast.recipe.apis import MESSAGES_VERSION, check_path, least_output_of, limit_field_of
from abreast.recipe.credentials import secrets_in
from abreast.recipe.load import RecipeFile
from abreast.recipe.placeholders import fill, map_strings, variable
from abreast.recipe.places import Keys, SettingError
from abreast.recipe.proxies import Proxy, proxy_for
from abreast.recipe.routes import Route, complete_url, is_loopback
from abreast.recipe.rules import check_url
from abreast.records import Adaptation


@dataclass(frozen=True)
class Target:
    """Where a route's requests go, and what they all carry. It holds live secrets."""

    url: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    credentials: dict[str, str] = field(repr=False)  # those headers that the recipe asked for
    body_fields: dict[str, Any] = field(repr=False)
    ca_file: str | None
    limit_field: str = "max_completion_tokens"
    least_output: int = 1  # the lowest output limit that is sent
    most_output: int | None = None  # and the highest
    left_out: frozenset[str] = frozenset()  # of the body fields that a workload would add
    proxy: Proxy | None = None

    @property
    def key(self) -> str | None:
        """The API key among its credentials."""
        scheme, _, token = self.credentials.get("authorization", "").partition(" ")
        bare = self.credentials.get("x-api-key") or self.credentials.get("api-key")
        return token if scheme.lower() == "bearer" else bare

    def adapted(self, route: Route, adaptations: Iterable[Adaptation]) -> "Target":
        """Return it with those of a run's adaptations that bear on its route."""
        ours = [each for each in adaptations if each.model == route.model.name]
        own = (each.limit_field for each in ours if each.arm == route.arm.name)
        most = self.most_output, *(each.most_output for each in ours)
        return replace(
            self,
            limit_field=next(filter(None, own), self.limit_field),
            least_output=max([self.least_output, *(each.least_output for each in ours)]),
            most_output=min(filter(None, most), default=None),
            left_out=self.left_out.union(*(each.left_out for each in ours)),
        )

    def limit_for(self, wanted: int) -> int:
        """Return the nearest output limit that all of its model's arms take."""
        return max(min(wanted, self.most_output or wanted), self.least_output)

    def serves(self, url: str) -> bool:
        """Tell whether another URL is on the same server. A key goes to no other."""
        return urlsplit(url)[:2] == urlsplit(self.url)[:2]


def host_of(url: str) -> str:
    """Return the host and port that a URL leads to, with any blanks left in them."""
    return re.split("[/?#]", re.sub(r"^\w+://", "", url), maxsplit=1)[0].rpartition("@")[2]


def check_scheme(url: str, keys: Keys) -> None:
    """Refuse to guess plain HTTP for a URL that gets a key, unless it stays on this machine."""
    if "://" not in url and not is_loopback(urlsplit(complete_url(url)).hostname or ""):
        fix = "Start the URL with https://, or with http:// if that is what you mean."
        raise SettingError(keys, "without a scheme, its key would travel unencrypted", fix)


def resolve_target(
    source: RecipeFile, route: Route, variables: Mapping[str, str], ports: Mapping[str, str]
) -> Target:
    """Return the route's target, or raise `SettingError` for what the environment lacks."""
    arm = route.arm
    url = fill(arm.url or "", variables, ports, route.keys_of("url"))
    check_url(url, route.keys_of("url"))
    check_path(url, route)
    parts = urlsplit(complete_url(url, arm.api))
    user_info, _, address = parts.netloc.rpartition("@")
    credentials = _own_headers(route, variables, ports, user_info)
    if credentials or secrets_in(url, ("url",)):
        check_scheme(url, route.keys_of("url"))
    usual = {
        "user-agent": f"abreast/{version('abreast')}",
        "content-type": "application/json",
        "accept": "*/*",
        "accept-encoding": "gzip" if arm.gzip else "identity",
    }
    if arm.api == "messages":
        usual["anthropic-version"] = MESSAGES_VERSION
    extra_body = map_strings(
        arm.extra_body,
        lambda text, keys: fill(text, variables, {}, keys),
        route.keys_of("extra_body"),
    )
    model = fill(route.requested_model, variables, {}, route.keys_of("model"))
    return Target(
        url=urlunsplit(parts._replace(netloc=address)),
        headers=usual | credentials,
        credentials=credentials,
        body_fields={"model": model} | extra_body,
        ca_file=ca_file_of(source, arm.ca_file, route.keys_of("ca_file")),
        proxy=proxy_for(parts.geturl(), arm.proxy, route.keys_of("proxy"), variables, ports),
        limit_field=limit_field_of(arm),
        least_output=least_output_of(source.recipe, route.model.name),
    )


def _own_headers(
    route: Route, variables: Mapping[str, str], ports: Mapping[str, str], user_info: str
) -> dict[str, str]:
    arm, found = route.arm, []
    if user_info:
        login = unquote(user_info if ":" in user_info else f"{user_info}:")
        basic = f"Basic {base64.b64encode(login.encode()).decode()}"
        found.append(("authorization", basic, route.keys_of("url")))
    if arm.api_key_env:
        keys = route.keys_of("api_key_env")
        key = variable(arm.api_key_env, variables, keys)
        found.append(("authorization", f"Bearer {key}", keys))
        if arm.api == "messages":  # Anthropic reads this one, and many gateways only the other
            found.append(("x-api-key", key, keys))
    for name, text in arm.headers.items():
        keys = (*route.keys_of("headers"), name)
        found.append((name, fill(text, variables, ports, keys), keys))
    for name, variable_name in arm.headers_env.items():
        keys = (*route.keys_of("headers_env"), name)
        found.append((name, variable(variable_name, variables, keys), keys))
    for _, value, keys in found:
        if re.search(r"[^\t\x20-\x7e]", value):
            problem = "the value holds a line break or a character that is not ASCII"
            raise SettingError(keys, problem, "Check that it was pasted whole and alone.")
    headers = {name.lower(): value for name, value, _ in found}
    if len(headers) < len(found):
        problem = "its user and password would be replaced by the arm's other key"
        raise SettingError(route.keys_of("url"), problem, "Remove one of the two.")
    return headers


def ca_file_of(source: RecipeFile, setting: str | None, keys: Keys) -> str | None:
    """Return the path of a `ca_file`, or refuse one that holds no certificates."""
    if setting is None:
        return None
    path = str(source.path(setting, keys))
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
    except OSError as error:
        problem = f"no certificates can be read from it ({error.strerror})"
        raise SettingError(keys, problem, "Name a PEM file, relative to the recipe.") from None
    return path
