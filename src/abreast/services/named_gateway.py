"""Install the gateway that a file describes, and work out the blanks of its config."""

import os
import re
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil
from msgspec.structs import asdict

from abreast.errors import InputError
from abreast.recipe.load import RecipeFile
from abreast.recipe.model import ApiName, GatewayFacts, Service
from abreast.recipe.placeholders import fill
from abreast.recipe.places import Keys
from abreast.recipe.routes import API_PATHS, Route
from abreast.recipe.target import host_of
from abreast.services.gateway import GatewayService
from abreast.services.listeners import free_port
from abreast.services.tool_environment import Registry, ToolEnvironment, install

_REGISTRIES: dict[Registry, str] = {"pypi": "PyPI", "npm": "npm", "conda": "conda-forge"}
_MOST_CORES = 4  # a Python gateway's worker takes half a gigabyte
_PACKAGE = re.compile(r"@?[\w./-]+")
# What could end a quoted value in YAML, TOML or JSON, or be taken for a variable there.
_BREAKS_A_CONFIG = re.compile(r"""["'\\$\x00-\x1f]""")


class NamedGateway:
    """A `Gateway` whose file has been written into the recipe."""

    def __init__(self, source: RecipeFile, service: Service, keys: Keys) -> None:
        assert service.gateway
        self._service, self._facts, self._keys = service, service.gateway, (*keys[:-1], "gateway")
        self._path = source.variables.get("PATH", os.defpath)
        # The recipe holds all of it, and so its digest and its checks cover these.
        self.file_digests: dict[str, str] = {}
        self.variables: set[str] = set()

    def check(self, services: Collection[str], route: Route | None) -> None:
        """Refuse nothing: the recipe's rules have."""

    def secrets(self, variables: Mapping[str, str]) -> Iterator[str]:
        """Yield nothing: its upstream's key is the baseline's, and is hidden as that."""
        yield from ()

    def actions(self) -> Iterator[str]:
        """Say what it would install and run before its command, and which key it would get."""
        facts = self._facts
        for registry, requirements in _orders_of(facts):
            python = f" with {facts.install.python}" if facts.install.python else ""
            yield f"install from {_REGISTRIES[registry]}{python}: {shlex.join(requirements)}"
        if facts.install.script:
            yield f"run once, with the Python of that environment: {facts.install.script}"
        yield from (f"run: {shlex.join(step)}" for step in facts.prepare)
        yield f"give the baseline's URL and key to the gateway `{facts.name}`"
        if facts.exposed:
            yield f"let the gateway `{facts.name}` listen beyond loopback"

    def install(self, say: Callable[[str], None]) -> list[ToolEnvironment]:
        """Return its environments, one for each registry that it needs."""
        return list(install_gateway(self._facts, self._keys, say).values())

    def provenance(self) -> list[str]:
        """Return the version that each registry gave of the first package asked of it."""
        return [_installed(tool) for tool in self.install(say=lambda _: None)]

    def service(self, *, prompt_cache: bool = True) -> GatewayService:
        """Return its service, with its programs first on PATH and a home of its own."""
        tools = install_gateway(self._facts, self._keys, say=lambda _: None)
        path = os.pathsep.join([*(tool.program() for tool in tools.values()), self._path])
        blanks: dict[str, str] = {registry: tool.folder for registry, tool in tools.items()}
        blanks |= {"port2": str(free_port()), "port3": str(free_port())}
        blanks |= {"user": psutil.Process().username(), "cores": str(_cores()), "path": path}
        blanks["abreast"] = str(Path(__file__).parent.parent)
        env = {"PATH": "{path}", "HOME": "{scratch}"} | self._service.env
        settings: dict[str, Any] = asdict(self._service) | {"env": env}
        return GatewayService(**settings, blanks=blanks)


def install_gateway(
    facts: GatewayFacts, keys: Keys, say: Callable[[str], None]
) -> dict[Registry, ToolEnvironment]:
    """Return a gateway's environments, or raise a `SettingError` that says why there are none."""
    python = facts.install.python
    return {
        registry: install(
            first,
            also=rest,
            registry=registry,
            python=python,
            keys=keys,
            say=say,
            script=facts.install.script if registry == "pypi" else None,
        )
        for registry, (first, *rest) in _orders_of(facts)
    }


def upstream_blanks(
    facts: GatewayFacts, api: ApiName, url: str, model: str, key: str | None
) -> dict[str, str]:
    """Return the blanks that lead a gateway to the whole `url` of an endpoint that speaks `api`."""
    parts = urlsplit(url)
    origin = f"{parts.scheme}://{host_of(url)}"
    base = origin + parts.path.rstrip("/").removesuffix(API_PATHS[api])
    blanks = {
        "upstream_url": base,
        "upstream_root": base.removesuffix("/v1"),
        "upstream_origin": origin,
        "upstream_scheme": parts.scheme,
        "upstream_authority": host_of(url),
        "upstream_host": re.sub(r":\d*$", "", host_of(url)),
        "upstream_port": str(parts.port or (443 if parts.scheme == "https" else 80)),
        "upstream_endpoint": url.removeprefix(origin).removeprefix("/"),
        "upstream_model": model,
        "upstream_key": key or "none",  # most gateways refuse to go without
    }
    for name in ("url", "model"):
        if _BREAKS_A_CONFIG.search(blanks[f"upstream_{name}"]):
            problem = f"the baseline's `{name}` holds a quote, a backslash or a dollar sign"
            fix = "Its config cannot take that: start the gateway as the arm's `service` instead."
            raise InputError(problem, place=f"gateway `{facts.name}`", fix=fix)
    own = facts.upstreams.get(api, {})
    return {name: fill(text, {}, blanks, ()) for name, text in own.items()} | blanks


def _orders_of(facts: GatewayFacts) -> list[tuple[Registry, tuple[str, ...]]]:
    return [(name, wanted) for name in _REGISTRIES if (wanted := getattr(facts.install, name))]


def _installed(tool: ToolEnvironment) -> str:
    name = next(iter(_PACKAGE.findall(tool.requirement)), "")
    listed = tool.packages.get(name) or tool.packages.get(re.sub(r"[_.]", "-", name.lower()))
    return f"{name} {listed}" if listed else tool.requirement


def _cores() -> int:
    """Return a gateway's share of the cores: the rest are for the client, tap and simulator."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min((usable or 1) // 2, _MOST_CORES))
