"""Search for capacity: on a recipe, or on one that is written from URLs or gateways' names."""

import itertools
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from abreast.api.flags import budget_table, in_terms_of_flags, recipe_of, run_saying
from abreast.api.league import agent_workload, check_upstream, gateway_tables
from abreast.api.quick_comparison import check_keys, named_urls
from abreast.api.running import run_from
from abreast.errors import InputError
from abreast.files.compression import AnyPath
from abreast.recipe.apis import api_named_by
from abreast.recipe.gateways import shipped
from abreast.recipe.load import RecipeFile, parse_recipe, parse_toml, read_text
from abreast.recipe.model import ApiName
from abreast.recipe.tap import base_of, through_tap
from abreast.runner.resuming import readable
from abreast.runner.run import Listener, RunResult

_FEWEST, _MOST = 1, 64
# A reply that is cut off counts as too slow, so a slow model gets the time to end its long ones.
_LOAD = {"rounds": 1, "duration_s": 15, "grace_s": 300}
_SLOTS_PER_SESSION = 16  # so that the simulator queues nothing, subagents included
_URL = re.compile(r"://|^([^/?=:]+=)?(\[[^]]+\]|[\w.-]+):\d+(/|$)|^[^/?=:]+=[^=]")


def capacity(
    targets: AnyPath | Sequence[AnyPath] | Mapping[str, str],
    *,
    model: str | None = None,
    ttft_ms: float | None = None,
    concurrency: Sequence[int] = (),
    duration_s: float | None = None,
    upstream: str | None = None,
    tap: int | None = None,
    api_key_env: Sequence[str] = (),
    api: ApiName | None = None,
    owned: bool = False,
    budget_tokens: int | None = None,
    traces: AnyPath | None = None,
    scale: int = 1,
    max_context: int | None = None,
    tools: bool = True,
    ignore_eos: bool = False,
    allow_exposed: bool = False,
    out: AnyPath | None = None,
    resume: bool = False,
    trust: bool = False,
    listener: Listener | None = None,
) -> RunResult:
    """Find the most sessions at which each route's gates hold: the result's `summary.capacity`.

    `targets` is a recipe, which is searched from its lowest `concurrency` to its highest, and
    takes only `out`, `resume` and `trust`. Or they are URLs, as for `compare`, or gateways, as for
    `league`. Then the p90 TTFT may be `ttft_ms` at most, by default 2,000, each look at a load
    takes `duration_s`, and `concurrency` is the most sessions to try, or the fewest and the most.
    """
    if isinstance(targets, Mapping):
        targets = [f"{name}={url}" for name, url in targets.items()]
    words = [*map(str, [targets] if isinstance(targets, str | os.PathLike) else targets)]
    keys = [api_key_env] if isinstance(api_key_env, str) else api_key_env
    for_urls = {"--tap": tap is not None}
    for_gateways = {"--upstream": upstream, "--allow-exposed": allow_exposed}
    if (kind := _kind_of(words)) == "recipe":
        given: dict[str, object] = {"--model": model, "--concurrency": concurrency}
        given |= {"--ttft-ms": ttft_ms is not None}
        given |= {"--duration": duration_s is not None, "--api-key-env": keys, "--api": api}
        given |= {"--owned": owned, "--budget-tokens": budget_tokens is not None}
        given |= {"--traces": traces, "--scale": scale != 1, "--max-context": max_context}
        given |= {"--no-tools": not tools, "--ignore-eos": ignore_eos}
        _refuse(given | for_urls | for_gateways, "a recipe", "Set it in the recipe.")
        stored = next(readable([Path(words[0])]), None)
        if stored and resume and not stored.recipe.capacity:
            fix = "Go on with `abreast run --resume`."
            raise InputError("this run is no search for capacity", place=words[0], fix=fix)
        return run_from(_load_as_search, words[0], out, resume, None, trust, listener)

    _refuse({"--resume": resume}, f"{kind}s", "Name the run's folder in their place.")
    _refuse(for_gateways if kind == "URL" else for_urls, f"{kind}s", "Leave it out.")
    ends, remarks = _range_of(concurrency), list[str]()
    with in_terms_of_flags(kind, first_arm=int(kind == "gateway")):
        if kind == "URL":
            routes = _url_tables(words, model, keys, api, owned, tap, remarks)
        else:
            _refuse({"--api-key-env": len(keys) > 1}, "gateways twice", "Name the upstream's key.")
            key, slots = next(iter(keys), None), _SLOTS_PER_SESSION * ends[1]
            check_upstream(upstream, model, key, owned, budget_tokens)
            routes = gateway_tables(words, upstream, model, key, api, owned, allow_exposed, slots)
        if not (routes["arms"][0]["owned"] or budget_tokens is not None):
            problem = "a search loads these URLs for as long as it takes, which may cost money"
            fix = "Give the most tokens to use, or pass --owned if nothing behind them is billed."
            raise InputError(problem, place="--budget-tokens", fix=fix)
        for arm in routes["arms"] if ignore_eos else ():
            arm["extra_body"] = {"ignore_eos": True}
        length = {} if duration_s is None else {"duration_s": duration_s}
        document = {
            "name": "capacity",
            "capacity": ({} if ttft_ms is None else {"ttft_ms": ttft_ms})
            | ({"stand_in": True} if kind == "gateway" and not upstream else {}),
            "workload": agent_workload(traces, scale, max_context) | {"tools": tools},
            "load": {"concurrency": ends} | _LOAD | length,
            **routes,
            **budget_table(budget_tokens, None, remarks),
        }
        if traces is None and scale == 1 and (upstream or kind == "URL"):
            remarks.append("Prompts are an agent's full size. For a small server, add --scale 16.")
        return run_saying(recipe_of(document), remarks, out, listener)


def _kind_of(words: list[str]) -> str:
    """Tell whether the targets are URLs, gateways or a recipe."""
    kinds = {"URL" if _is_url(w) else "recipe" if _is_recipe(w) else "gateway" for w in words}
    if len(kinds) != 1 or (kinds == {"recipe"} and len(words) > 1):
        problem = "a search takes one recipe, or URLs, or gateways, and no mix of them"
        raise InputError(problem, fix="A recipe can hold both URLs and gateways, as its arms.")
    return kinds.pop()


def _is_url(word: str) -> bool:
    return bool(_URL.search(word)) and not os.path.exists(word)  # noqa: PTH110


def _is_recipe(word: str) -> bool:
    """A gateway's own file has a [urls] table, which no recipe has."""
    if word in shipped() or "==" in word:
        return False
    if os.path.isfile(word):  # noqa: PTH113
        return "urls" not in parse_toml(read_text(Path(word)), word)
    return os.path.exists(word) or word.endswith(".toml") or "/" in word  # noqa: PTH110


def _load_as_search(path: Path) -> RecipeFile:
    text, name = read_text(path), str(path)
    if "capacity" not in parse_toml(text, name):
        text += "\n[capacity]\n"  # at the end, so that messages keep their line numbers
    return parse_recipe(text, name=name, folder=path.absolute().parent)


def _refuse(flags: Mapping[str, object], what: str, fix: str) -> None:
    for flag in (flag for flag, is_given in flags.items() if is_given):
        raise InputError(f"this does not go with {what}", place=flag, fix=fix)


def _range_of(concurrency: Sequence[int]) -> list[int]:
    loads = concurrency if len(concurrency) > 1 else [_FEWEST, *(concurrency or [_MOST])]
    if min(loads) == max(loads):
        fix = "Give the most sessions to try, or give it twice: the fewest and the most."
        raise InputError(
            "a search needs a range, and this is one load", place="--concurrency", fix=fix
        )
    return [min(loads), max(loads)]


def _url_tables(
    words: list[str],
    model: str | None,
    keys: Sequence[str],
    api: ApiName | None,
    owned: bool,
    tap: int | None,
    remarks: list[str],
) -> dict[str, Any]:
    if not model:
        raise InputError("this is needed with URLs", place="--model", fix="Name their model.")
    named = [*named_urls(words)]
    check_keys([url for _, url in named], keys)
    arms = [
        {"name": name, "url": url, "owned": owned}
        | ({"api": its_api} if (its_api := api_named_by(url) or api) else {})
        | ({"api_key_env": key} if key else {})
        for (name, url), key in zip(named, itertools.cycle(keys or [""]), strict=False)
    ]
    tables: dict[str, Any] = {"arms": arms, "models": [{"name": model}]}
    if tap is not None:
        first = named[0][1]
        tables["tap"], arms[0]["url"] = {"url": first, "port": tap}, through_tap(first)
        remarks.append(f"Your gateway's upstream has to be the tap: {base_of(first, tap)}")
    return tables
