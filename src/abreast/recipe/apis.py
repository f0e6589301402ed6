"""What an arm's API means for its URL and its other settings."""

from urllib.parse import urlsplit

from abreast.recipe.model import ApiName, Arm, Recipe
from abreast.recipe.places import SettingError
from abreast.recipe.routes import API_PATHS, Route, routes_of

MESSAGES_VERSION = "2023-06-01"
LEAST_RESPONSES_OUTPUT = 16  # OpenAI refuses a lower `max_output_tokens`

# The arm settings that do not go with every API.
APIS_OF: dict[str, tuple[ApiName, ...]] = {
    "output_limit_field": ("chat",),
    "reasoning_field": ("chat",),
    "marker_style": ("chat", "responses"),
    "cache_key_field": ("chat", "responses"),
}

_WORKLOAD_WRITES = "The workload writes the messages: remove it."
_NO_STATE = "Each request carries its whole history, and nothing is stored: remove it."
_CHAT_LIMIT = "The workload sets the limit; `output_limit_field` chooses the field."
_LIMITS = dict.fromkeys(
    ("max_tokens", "max_completion_tokens", "max_output_tokens"),
    "The workload sets the limit: remove it.",
)
_EVERYWHERE = {
    "messages": _WORKLOAD_WRITES,
    "model": "Set `model` on the arm instead.",
    "stream": "Replies are streamed unless the arm has stream = false: remove it.",
    "n": "abreast asks for one reply to each request: remove it.",
}
OWN_BODY_FIELDS: dict[ApiName, dict[str, str]] = {
    "chat": _EVERYWHERE | dict.fromkeys(("max_tokens", "max_completion_tokens"), _CHAT_LIMIT),
    "responses": _EVERYWHERE
    | _LIMITS
    | dict.fromkeys(("input", "instructions"), _WORKLOAD_WRITES)
    | dict.fromkeys(("store", "background", "conversation", "previous_response_id"), _NO_STATE),
    "messages": _EVERYWHERE | _LIMITS | {"system": _WORKLOAD_WRITES},
}


def api_named_by(url: str) -> ApiName | None:
    """Return the API whose path a URL ends in."""
    try:
        path = urlsplit(url if "://" in url else f"http://{url}").path.rstrip("/")
    except ValueError:
        return None
    return next((api for api, ending in API_PATHS.items() if path.endswith(ending)), None)


def limit_field_of(arm: Arm) -> str:
    """Return the body field that limits the length of a reply."""
    fields = {"responses": "max_output_tokens", "messages": "max_tokens"}
    return fields.get(arm.api, arm.output_limit_field)


def marker_of(arm: Arm) -> str | None:
    """Return the arm's cache marker: Anthropic's `5m` or `1h`, OpenAI's `breakpoint`, or None."""
    if arm.cache_markers == "off" or not (arm.api == "messages" or arm.marker_style):
        return None
    return "breakpoint" if arm.marker_style == "openai" else arm.cache_markers


def least_output_of(recipe: Recipe, model: str) -> int:
    """Return the lowest limit that all of a model's arms take, so that they do the same work."""
    apis = {route.arm.api for route in routes_of(recipe) if route.model.name == model}
    return LEAST_RESPONSES_OUTPUT if "responses" in apis else 1


def check_api(route: Route, recipe: Recipe) -> None:
    """Raise `SettingError` for a setting that does not go with the route's API."""
    arm = route.arm
    check_path(arm.url or "", route)
    own = dict(OWN_BODY_FIELDS[arm.api])
    if recipe.workload.tools:
        own["tools"] = "The workload writes them: remove it, or `tools` in [workload]."
    if marker_of(arm) in ("5m", "1h"):
        own["cache_control"] = 'Remove it, or set cache_markers = "off" on the arm.'
    for name in sorted(arm.extra_body.keys() & own.keys()):
        keys = (*route.keys_of("extra_body"), name)
        raise SettingError(keys, f"abreast sets `{name}` itself", own[name])
    if arm.cache_markers == "1h" and route.price and not route.price.covers_long_writes:
        problem = "the price has `cache_write`, which is for five minutes, and none for an hour"
        fix = "Add `long_cache_write` beside each `cache_write`."
        raise SettingError(route.keys_of("cache_markers"), problem, fix)


def check_path(url: str, route: Route) -> None:
    """Refuse a URL that plainly belongs to another API than the route's."""
    if (named := api_named_by(url)) not in (None, route.arm.api):
        problem = f"this is the path of the `{named}` API, but the arm speaks `{route.arm.api}`"
        fix = f'Set api = "{named}" on the arm, or end the URL at /v1.'
        raise SettingError(route.keys_of("url"), problem, fix)
