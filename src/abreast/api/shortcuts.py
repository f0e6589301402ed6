"""Runs whose recipe abreast supplies: the demo, a quick comparison, and a reproduction."""

import dataclasses
import itertools
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import tomli_w

from abreast.analysis.diff import Diff
from abreast.api.results import AnyPath, diff
from abreast.api.running import Listener, RunResult, run_source
from abreast.errors import EvidenceError, InputError
from abreast.evidence.origins import recall_origin
from abreast.evidence.stored import StoredRun
from abreast.recipe.load import parse_recipe

COMPARE_TOKENS_PER_ARM = 250_000


@dataclasses.dataclass(frozen=True)
class Reproduction:
    """A second run of a recipe. There is no diff unless both runs are valid and intact."""

    result: RunResult
    diff: Diff | None


def init(path: AnyPath = "recipe.toml") -> Path:
    """Write a commented recipe to start from. An existing file is never replaced."""
    path = Path(path)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(_bundled("starter.toml"))
    except OSError as error:
        fix = "Name a new file in an existing folder."
        raise InputError(error.strerror or "cannot be written", place=str(path), fix=fix) from None
    return path


def demo(
    *, out: AnyPath | None = None, listener: Listener | None = None
) -> tuple[RunResult, Reproduction | None]:
    """Run the built-in recipe on the simulator and then, if that was valid, reproduce it."""
    source = parse_recipe(_bundled("demo.toml"), name="demo.toml", folder=Path.cwd())
    first = run_source(source, out=out, listener=listener)
    if first.interrupted or first.summary.verdict == "invalid":
        return first, None
    if listener:
        listener.say("Running the same recipe again, to see whether it reproduces.")
    stem = first.folder.resolve() if first.folder.name in ("", "..") else first.folder
    suffixes = itertools.chain(["again"], (f"again-{n}" for n in itertools.count(2)))
    again = next(p for suffix in suffixes if not (p := Path(f"{stem}-{suffix}")).exists())
    return first, reproduce(first.folder, out=again, listener=listener)


def reproduce(
    run: AnyPath,
    *,
    out: AnyPath | None = None,
    recipe_dir: AnyPath | None = None,
    listener: Listener | None = None,
) -> Reproduction:
    """Run a stored recipe again with new salts, and compare the two runs.

    Its relative paths start at `recipe_dir`. That defaults to where the recipe lay, if the run
    was made on this machine, and else to the current folder.
    """
    stored = StoredRun(Path(run))
    origin = recall_origin(stored.receipt.run_id)
    known_folder = origin.folder if origin and Path(origin.folder).is_dir() else "."
    source = dataclasses.replace(
        stored.declared,
        folder=Path(recipe_dir or known_folder).absolute(),
        private_values=origin.paths if origin else {},
    )
    result = run_source(
        source, out=out, listener=listener, run_class=stored.receipt.run_class, repeats=stored
    )
    try:
        return Reproduction(result, diff(stored.folder, result.folder))
    except EvidenceError as error:
        if listener:
            listener.say(f"The runs cannot be compared. {error}")
        return Reproduction(result, None)


def compare(
    urls: Sequence[str],
    *,
    model: str,
    traces: AnyPath | None = None,
    scale: int = 1,
    concurrency: Sequence[int] = (1,),
    rounds: int = 4,
    sessions: int | None = None,
    duration_s: float | None = None,
    api_key_env: Sequence[str] = (),
    owned: bool = False,
    ignore_eos: bool = False,
    budget_tokens: int | None = None,
    out: AnyPath | None = None,
    listener: Listener | None = None,
) -> RunResult:
    """Make a paired smoke run without a recipe. The first URL is the baseline.

    `api_key_env` names one variable for all URLs, or one for each, where "" means no key. Unless
    the servers are `owned`, the run gets a small budget. Its recipe is saved in the run folder.
    """
    if len(api_key_env) not in (0, 1, len(urls)):
        fix = 'Give one for all URLs or one for each, with "" where no key is needed.'
        raise InputError(
            f"{len(api_key_env)} names for {len(urls)} URLs", place="--api-key-env", fix=fix
        )
    names = itertools.chain(["direct", "proxy"], (f"proxy-{n}" for n in itertools.count(2)))
    arms: list[dict[str, Any]] = [
        {"name": name, "url": url, "owned": owned}
        | ({"api_key_env": key} if key else {})
        | ({"extra_body": {"ignore_eos": True}} if ignore_eos else {})
        for url, name, key in zip(urls, names, itertools.cycle(api_key_env or [""]), strict=False)
    ]
    if sessions is None and duration_s is None:
        sessions = max(concurrency, default=1)
    length = {"sessions": sessions, "duration_s": duration_s}
    document: dict[str, Any] = {
        "name": "compare",
        "workload": {"traces": str(traces or "builtin:smoke"), "scale": scale, "idle_cap_s": 0.2},
        "load": {"concurrency": list(concurrency), "rounds": rounds}
        | {key: value for key, value in length.items() if value is not None},
        "arms": arms,
        "models": [{"name": model}],
    }
    if budget_tokens is not None or not owned:
        tokens = COMPARE_TOKENS_PER_ARM * len(urls) if budget_tokens is None else budget_tokens
        document["budget"] = {"tokens": tokens}
        if listener:
            listener.say(
                f"These URLs may cost money, so the run has a budget of {tokens:,} tokens. "
                "Change it with --budget-tokens, or pass --owned."
            )
    source = parse_recipe(tomli_w.dumps(document), name="", folder=Path.cwd())
    return run_source(source, out=out, listener=listener)


def _bundled(name: str) -> str:
    return files("abreast.recipe").joinpath(name).read_text(encoding="utf-8")
