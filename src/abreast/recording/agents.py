"""The setting that points each known agent at a recording."""

import json
import shlex
from urllib.parse import urlsplit

from abreast.recipe.routes import API_PATHS

ANY_PROVIDER = "PROVIDER"

# By these names opencode and pi know them.
_PROVIDERS = {
    "api.anthropic.com": "anthropic",
    "api.openai.com": "openai",
    "openrouter.ai": "openrouter",
}


def settings_for(upstream: str, own_url: str) -> dict[str, str]:
    """Return a command or a file's text by agent. None sends one vendor's key to the other."""
    parts = urlsplit(upstream)
    path = parts.path.rstrip("/")
    path = next((path.removesuffix(end) for end in API_PATHS.values() if path.endswith(end)), path)
    provider = _PROVIDERS.get(parts.hostname or "", ANY_PROVIDER)
    base = own_url + (path or "/v1")  # as OpenAI's clients take it
    root = base.removesuffix("/v1")  # as Anthropic's do
    is_openai = provider == "openai" or parts.hostname == "chatgpt.com"
    key = "openai_base_url" if is_openai else f"model_providers.{ANY_PROVIDER}.base_url"
    codex = {"Codex": shlex.join(["codex", "-c", f"{key}={base}"])}
    if parts.hostname == "chatgpt.com":
        return codex

    opencode = json.dumps({"provider": {provider: {"options": {"baseURL": base}}}})
    pi = json.dumps(
        {"providers": {provider: {"baseUrl": root if provider == "anthropic" else base}}}
    )
    settings = {}
    if provider != "openai":
        settings["Claude Code"] = f"ANTHROPIC_BASE_URL={shlex.quote(root)} claude"
    if provider != "anthropic":
        settings |= codex | {"Qwen Code": f"OPENAI_BASE_URL={shlex.quote(base)} qwen"}
    return settings | {
        "opencode": f"OPENCODE_CONFIG_CONTENT={shlex.quote(opencode)} opencode",
        "pi": f"in ~/.pi/agent/models.json: {pi}",
    }
