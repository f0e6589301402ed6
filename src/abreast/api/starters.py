"""Write a recipe to start from: a template, or the conversion of a harness config."""

import os
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path

from abreast.errors import InputError, suggest
from abreast.files.compression import AnyPath
from abreast.files.hub import HUB_PREFIX, Fetched, HubAddress, HubUnreachableError
from abreast.workload.traces.sources import AGENTX_MINI, CorpusReader, fetch_traces, traces_address

_TEMPLATES = (
    "starter",
    "routing",
    "agentx-mini",
    "cc-traces-weka-062126",
    "cc-traces-weka-062126-256k",
)
_ROUTES = "routes.toml"
_NEW_FILE = "Name a new file in an existing folder."
_NO_PIN = '# sha256 = "..."  # `abreast plan` downloads the traces, and prints the line to put here'


def init(
    path: AnyPath = "recipe.toml",
    *,
    template: str | None = None,
    from_config: AnyPath | None = None,
    download: bool = True,
    say: Callable[[str], None] = lambda _: None,
) -> Path:
    """Write a commented recipe to start from. An existing file is never replaced.

    `template` is `starter`, `routing`, or a published corpus: `agentx-mini` or any
    `cc-traces-weka-*`, with an optional `@REVISION`. The corpus is downloaded, to pin its commit
    and digest; without `download`, or without the hub, the pins are left open. `from_config`
    converts a config of the AgentX harness instead. `say` hears what is left for the user to do.
    """
    path = Path(path)
    if template is not None and from_config is not None:
        raise InputError("--template and --from exclude each other", fix="Give one of them.")
    if os.path.lexists(path):  # known before a long download, and checked again on writing
        raise InputError("File exists", place=str(path), fix=_NEW_FILE)
    if from_config is not None:
        text, remarks = _converted(Path(from_config), path.parent)
    else:
        text, remarks = _template("starter" if template is None else template, download)
    _write_new(path, text)
    if template == "routing":
        remarks.append(_write_routes(path.with_name(_ROUTES)))
    for remark in remarks:
        say(remark)
    return path


def _write_new(path: Path, text: str) -> None:
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        problem = error.strerror or "cannot be written"
        raise InputError(problem, place=str(path), fix=_NEW_FILE) from None


def _write_routes(path: Path) -> str:
    if os.path.lexists(path):
        return f"{path} exists and was kept. Name its routes in the recipe's arms."
    _write_new(path, bundled_recipe(f"templates/{_ROUTES}"))
    return f"Wrote {path}, in which to fill in your models."


def bundled_recipe(name: str) -> str:
    """Return the text of a recipe that comes with abreast."""
    return files("abreast.recipe").joinpath(name).read_text(encoding="utf-8")


def _converted(config: Path, folder: Path) -> tuple[str, list[str]]:
    from abreast.integrations.agentx.conversion import recipe_from_harness_config

    text, left_behind = recipe_from_harness_config(config, folder)
    return text, [f"Not carried over: {setting}" for setting in left_behind]


def _template(name: str, download: bool) -> tuple[str, list[str]]:
    if name == "starter":
        return bundled_recipe("starter.toml").replace("DIGEST", _digest("builtin:smoke")), []
    if name == "routing":
        return bundled_recipe("templates/routing.toml"), []
    if name.startswith(HUB_PREFIX) or not (address := traces_address(name)):
        problem = f"there is no template `{name}`"
        raise InputError(problem, place="--template", fix=suggest(name, _TEMPLATES))
    repository = HubAddress.parse(address).repository
    kind = "agentx-mini" if repository == AGENTX_MINI else "cc-traces-weka"
    pin, remarks = _NO_PIN, ["The traces are not pinned: `abreast plan` will print the pin to add."]
    if download:
        try:
            fetched = fetch_traces(address)
            address, pin, remarks = fetched.address, f'sha256 = "{_digest(fetched)}"', []
        except HubUnreachableError as error:
            remarks.insert(0, str(error))
    text = bundled_recipe(f"templates/{kind}.toml").replace("NAME", repository.partition("/")[2])
    return text.replace('sha256 = "DIGEST"', pin).replace("ADDRESS", address), remarks


def _digest(source: Fetched | str) -> str:
    reader = CorpusReader(source, scale=1, subagent_time="auto")
    for _ in reader:  # each trace is checked on the way, so nothing unreadable is pinned
        pass
    return reader.sha256
