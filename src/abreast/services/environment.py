"""What a service gets of abreast's environment, and which values must then never be written."""

import base64
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from abreast.recipe.credentials import NAME, exposes_secret, secrets_in
from abreast.recipe.grading import with_judge
from abreast.recipe.key_names import (
    SHORTEST_UNMISTAKABLE,
    is_stand_in,
    is_unmistakable,
    looks_secret,
)
from abreast.recipe.model import Recipe, Service
from abreast.recipe.placeholders import VARIABLE, fill, placed_strings, strings_in
from abreast.recipe.places import Keys, SettingError
from abreast.recipe.portable import PATH_PREFIX, SECRET_PREFIX, key_in_command

# Whole names only: a family such as HF_* or XDG_* also holds keys, and so may a proxy's address.
ESSENTIAL = (
    *("PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "TZ", "TMPDIR"),
    *("LANG", "LC_ALL", "LC_CTYPE", "SSL_CERT_FILE", "SSL_CERT_DIR"),
)
INHERITED = (
    *ESSENTIAL,
    *("HOME", "USER", "LOGNAME", "PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV", "CONDA_PREFIX"),
    *("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_RUNTIME_DIR"),
    *("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"),
    *("HF_HOME", "HF_HUB_CACHE", "HF_HUB_OFFLINE", "TORCH_HOME", "TRITON_CACHE_DIR"),
    *("VLLM_CACHE_ROOT", "LLAMA_CACHE", "TIKTOKEN_CACHE_DIR", "UV_CACHE_DIR"),
    *("PYTHONPYCACHEPREFIX", "PYTHONDONTWRITEBYTECODE"),
    *("CUDA_HOME", "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "NVIDIA_VISIBLE_DEVICES"),
    *("HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GGML_VK_VISIBLE_DEVICES"),
    *("ONEAPI_DEVICE_SELECTOR", "ZE_AFFINITY_MASK"),
)
HOW_TO_PASS = (
    "Of your environment it inherits only the basics, such as PATH and HOME: "
    'pass another variable with env.NAME = "${NAME}".'
)

# How LiteLLM's and Switchyard's files name a variable.
_NAMED_IN_A_FILE = re.compile(r"""(?:os\.environ/|api_key_env["']? *[:=] *["']?)([A-Za-z_]\w*)""")
_HOLDS_A_NAME = re.compile(r"(?i)(model|alias|name|version|revision)$")
_FIGURE_PATH_OR_WORD = re.compile(r"(?!\d{8})[\d.,:]+|/\w+/.*|[A-Za-z]{1,7}")


def inherit(variables: Mapping[str, str], names: Iterable[str]) -> dict[str, str]:
    """Return those of the named variables that are set."""
    return {name: variables[name] for name in names if name in variables}


def variables_named_in(settings: Any) -> set[str]:
    """Return the variables that a service, or a gateway's parsed file, asks for by name."""
    service = settings if isinstance(settings, Service) else None
    names, own = (set(service.random_env), set(service.env)) if service else (set(), set())
    for keys, text in placed_strings(settings, ()):
        names.update(VARIABLE.findall(text), {*_NAMED_IN_A_FILE.findall(text)} - own)
        if keys[-1] == "api_key_env" and text.isidentifier():
            names.add(text)
    return {name for name in names if not name.startswith((SECRET_PREFIX, PATH_PREFIX))}


def variables_passed(recipe: Recipe, service: Service) -> list[str]:
    """Return the variables that one of a recipe's services gets besides those in `INHERITED`.

    They are those that it names, and the keys that arms send to it, which it may have to check.
    """
    names = variables_named_in(service)
    ports = [f"{{{service.name}.port}}", *([service.port] if service.port else ())]
    hosts = "|".join(re.escape(f":{port}") for port in ports)
    address = re.compile(
        rf"(?:\w+://)?(?:[^/]*@)?(?:127\.0\.0\.1|localhost|\[::1\])(?:{hosts})(/|$)"
    )
    for route in with_judge(recipe, {}):
        if (arm := route.arm).service == service or address.match(route.server_url):
            names.update(filter(None, [arm.api_key_env]), arm.headers_env.values())
            names.update(variables_named_in(arm.headers))
    return sorted(names)


def add_random_keys(variables: dict[str, str], services: Iterable[Service]) -> None:
    """Give each `random_env` that is not set a new key."""
    for name in (name for service in services for name in service.random_env):
        variables[name] = variables.get(name) or f"sk-{secrets.token_hex(24)}"


def secrets_of(settings: Any, place: Keys, variables: Mapping[str, str]) -> Iterator[str]:
    """Check that the blanks in some settings can be filled, and yield the credentials in them."""
    for keys, text in placed_strings(settings, place):
        filled = fill(text, variables, {}, keys)
        found = secrets_in(filled, keys)
        yield from found
        if len(found) > 1 and (login := ":".join(found[:2])) + "@" in filled:
            yield base64.b64encode(login.encode(errors="replace")).decode()
        if "headers" in keys:
            yield from (variables[name] for name in VARIABLE.findall(text))
    if isinstance(settings, Service):
        yield from (variables.get(name, "") for name in settings.random_env)


def printable_values(names: Iterable[str], variables: Mapping[str, str]) -> Iterator[str]:
    """Yield the values of variables that a service is passed, but for figures, names and paths."""
    for name, value in inherit(variables, names).items():
        is_harmless = _HOLDS_A_NAME.search(name) or _FIGURE_PATH_OR_WORD.fullmatch(value.strip())
        if looks_secret(name) or not is_harmless:
            yield value


def worth_hiding(values: Iterable[str], names: Any, variables: Mapping[str, str]) -> set[str]:
    """Leave out stand-ins, and the `names` of arms and models, which are in every report anyway."""
    shown = {VARIABLE.sub(lambda m: variables.get(m[1], ""), name) for name in strings_in(names)}
    return {value for value in map(str.strip, values) if not is_stand_in(value)} - shown


def shown_anyway(recipe: Any, variables: Mapping[str, str]) -> list[str]:
    """Return what was blanked only in doubt, and is spelled out where no blank can stand."""
    own = {name: value for name, value in variables.items() if name.startswith(SECRET_PREFIX)}
    placed = list(placed_strings(recipe, ()))
    written = "\n".join(str(part) for keys, text in placed for part in (*keys, text))
    named = (f"{keys[-1]}: {text}" for keys, text in placed if SECRET_PREFIX in text)
    filled = VARIABLE.sub(lambda blank: own.get(blank[1], ""), "\n".join(named))
    sure = {*secrets_in(filled, NAME), *(variables[name] for name in variables.keys() - own)}
    return [v for v in {*own.values()} - sure if len(v) >= SHORTEST_UNMISTAKABLE and v in written]


def refuse_keys_in_commands(
    service: Service, keys: Keys, variables: Mapping[str, str], known: set[str]
) -> None:
    """Refuse a command that would show one of the `known` keys, or what seems to be another."""
    unmistakable = [key for key in known if len(key) >= SHORTEST_UNMISTAKABLE]
    commands = [
        ("command", service.command or ()),
        ("version_command", service.version_command or ()),
    ]
    commands += [("gateway", step) for step in (service.gateway.prepare if service.gateway else ())]
    for setting, written in commands:
        command = [fill(word, variables, {}, keys) for word in written]
        values = [variables[name].strip() for name in variables_named_in(written) & {*variables}]
        if (
            exposes_secret(command)
            or known.intersection(values)
            or any(key in text for key in unmistakable for text in (*written, *values))
        ):
            raise key_in_command((*keys, setting))


def refuse_written_keys(recipe: Any, known: set[str]) -> None:
    """Refuse a recipe of any kind that spells out one of the `known` keys."""
    telling = list(filter(is_unmistakable, known))
    fix = "The recipe is stored with the run: remove the key, or write ${VARIABLE} for it."
    for keys, text in placed_strings(recipe, ()):
        for depth, part in enumerate([*map(str, keys), text]):  # a table's key is not repeated
            if any(key in part for key in telling):
                raise SettingError(keys[:depth], "this text holds a key that the run uses", fix)
