"""The `[provider]` table of an OpenAgents recipe."""

from typing import Annotated, Literal

from msgspec import Meta

from abreast.recipe.model import Count, Name, Settings, Variable

DEFAULT_ORIGIN = "https://openagents.com"
ORIGIN_VARIABLE = "OPENAGENTS_ORIGIN"
PREFIX_VARIABLE = "OPENAGENTS_API_PREFIX"  # goes before the recipe, which cannot change once stored
PROXY_PATH = "/api/inference/proxy"

Deployment = Literal["buffered", "streamed"]


class OpenAgentsSettings(Settings, frozen=True, kw_only=True):
    """Where the service is, and what to run through it."""

    origin: str | None = None  # default: $OPENAGENTS_ORIGIN, or else the public service
    api_prefix: Annotated[
        str, Meta(pattern=r"^(/[\w.-]+)+\Z", description='a path such as "/api/v1"')
    ] = "/api/v1"
    token_env: Variable = "OPENAGENTS_TOKEN"
    arm: Name = "proxy"
    models: Annotated[
        tuple[Name, ...], Meta(description="a list of catalog ids; leave it out for all")
    ] = ()
    deployment: Deployment | None = None  # default: told by the first reply
    buffered_output_cap: Count = 4096
    visibility: Literal["dark", "ledger"] = "dark"
    repo: str | None = None
