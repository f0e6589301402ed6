"""Gateways that a recipe only names: abreast installs and configures them itself."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, Protocol

from msgspec import field

from abreast.recipe.load import RecipeFile
from abreast.recipe.model import Service
from abreast.recipe.places import Keys
from abreast.recipe.routes import Route
from abreast.services.tool_environment import ToolEnvironment


class GatewayService(Service, frozen=True, kw_only=True):
    """A service as a gateway spells it out."""

    # TOML files whose blanks are filled value by value, and so stay quoted.
    documents: dict[str, dict[str, Any]] = field(default_factory=dict)
    blanks: dict[str, str] = field(default_factory=dict)  # besides those that every service has


class Gateway(Protocol):
    """One service's gateway. Making it reads the files that it names, once for the whole run."""

    file_digests: dict[str, str]  # of those files, by the recipe's name for each
    variables: set[str]  # that those files name, which its service is passed

    def check(self, services: Collection[str], route: Route | None) -> None:
        """Refuse what cannot work after these services have started, or for this route."""

    def secrets(self, variables: Mapping[str, str]) -> Iterable[str]:
        """Check that its files' variables are set, and yield the credentials that they lead to."""

    def actions(self) -> Iterable[str]:
        """Say what it would run, and which variable it would send to which host."""

    def install(self, say: Callable[[str], None]) -> list[ToolEnvironment]:
        """Install what it needs, which for the user's own build is nothing."""

    def provenance(self) -> list[str]:
        """Return what tells this build from others that print the same version."""

    def service(self, *, prompt_cache: bool = True) -> GatewayService:
        """Spell one start of it out, like any other service."""


# Returns the gateway that the service at these keys names, if it has no command of its own.
GatewayOf = Callable[[RecipeFile, Service, Keys], Gateway | None]
