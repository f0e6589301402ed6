"""Check a gateway's fidelity, or serve the scripted upstream for checks by hand."""

import asyncio
import contextlib
import os
import re
import signal
import threading
from collections.abc import Callable, Coroutine, Iterator, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from msgspec.structs import replace

from abreast.conformance import settings
from abreast.conformance.check_files import claim_folder, write_logs, write_report
from abreast.conformance.paths import compact
from abreast.conformance.probe import Traffic
from abreast.conformance.results import CheckReport, GatewayResult, Verdict
from abreast.conformance.rig import CheckRig
from abreast.conformance.runner import Run
from abreast.conformance.settings import CheckRecipe, Gateway, port_variable
from abreast.conformance.upstream import DEFAULT_PORT, Arrival, listening
from abreast.errors import AbreastError, suggest
from abreast.evidence.redaction import Redactor
from abreast.integrations.registry import gateway_of
from abreast.recipe.key_names import inherited_secrets
from abreast.recipe.load import RecipeFile
from abreast.recipe.placeholders import variable
from abreast.recipe.places import LocatedError, SettingError
from abreast.runner.execution import refuse_running_loop
from abreast.serving.dialects import APIS

T = TypeVar("T")
Say = Callable[[str], None]

_LOOKS_LIKE_A_URL = re.compile(r"\w+://|(localhost|[\d.]+|[\w.-]+:\d+|\[.+\](:\d+)?)(/|$)")
_FLAGS = {"url": "the URL", "name": "the URL", "apis": "--api"}
_WORST_FIRST: tuple[Verdict, ...] = ("fail", "incomplete", "pass")
_LONGEST_LOGGED_BODY = 4000


def check(
    target: str | Path,
    *,
    model: str | None = None,
    api_key_env: str | None = None,
    apis: Sequence[str] = (),
    gateways: Sequence[str] = (),
    only: Sequence[str] = (),
    waive: Sequence[str] = (),
    max_added_ms: float | None = None,
    upstream_port: int | None = None,
    upstream_host: str = "127.0.0.1",
    wait_s: float = 20.0,
    out: str | Path | None = None,
    say: Say = lambda _: None,
) -> CheckReport:
    """Check that gateways pass requests, replies and faults on as they are.

    `target` is a check recipe, or the URL of a gateway that sends `model` to the scripted upstream
    at `upstream_port`. `gateways` picks some of a recipe's by name. `only` and `waive` take names
    of checks, or globs. A failed check is a result; an unreachable gateway is an `InputError`.
    """
    refuse_running_loop("check")
    given = {"model": model, "api_key_env": api_key_env, "max_added_ms": max_added_ms}
    with _naming_flags():
        settings.check_patterns(only, ("only",))
        settings.check_patterns(waive, ("waive",))
        recipe, source = _recipe_for(target, given)
        chosen = _chosen(recipe, gateways, apis)
    is_url = not source.name
    port = upstream_port if upstream_port is not None else recipe.upstream_port
    port = port if port is not None else 0 if all(g.service for g in chosen) else DEFAULT_PORT
    folder = None if out is None else claim_folder(Path(out))
    waivers = {g.name: (*waive, *recipe.waive, *g.waive) for g in chosen}
    started = datetime.now(UTC).isoformat(timespec="seconds")

    async def check_one(gateway: Gateway) -> GatewayResult:
        traffic = Traffic(gateway.max_added_ms)
        async with rig.running(gateway, traffic.take) as running:
            traffic.upstream_url = running.upstream_url
            waived, names_apis = waivers[gateway.name], bool(gateway.apis)
            run = Run(gateway.name, traffic, rig.redactor, only, waived, say, names_apis)
            return await running.while_up(run.check(running.endpoints, wait_s, running.version))

    with _naming_flags() if is_url else source.locating_errors():
        rig = CheckRig(recipe, chosen, source, (upstream_host, port), gateway_of, say)
        with _redacting_errors(rig.redactor):
            try:
                results = [_until_signalled(check_one(gateway)) for gateway in chosen]
            finally:
                if folder:
                    write_logs(folder, rig.logs, rig.redactor.clean_reply)
    report = CheckReport(
        abreast_version=version("abreast"),
        started=started,
        verdict=min((result.verdict for result in results), key=_WORST_FIRST.index),
        only=list(only),
        unneeded_waivers=[
            *_unneeded([*waive, *recipe.waive], results),
            *(
                f"{pattern} ({gateway.name})"
                for gateway, result in zip(chosen, results, strict=True)
                for pattern in _unneeded(gateway.waive, [result])
            ),
        ],
        gateways=results,
    )
    if folder:
        write_report(folder, report)
    return report


def serve_check_upstream(
    recipe: str | Path | None = None,
    *,
    gateways: Sequence[str] = (),
    upstream_port: int | None = None,
    upstream_host: str = "127.0.0.1",
    say: Say = lambda _: None,
    show: Say = print,
) -> None:
    """Serve the scripted upstream until interrupted, so that a check's curl line can be run.

    `show` gets one line of JSON for each request that arrives, and another for a reply that its
    client left. With a recipe, its gateways are started too.
    """
    refuse_running_loop("serve_check_upstream")
    redactor, rig = Redactor(inherited_secrets(os.environ)), None
    chosen: list[Gateway] = []
    watchers: set[asyncio.Task[None]] = set()

    async def log(arrival: Arrival) -> None:
        betas = {name: text for name, text in arrival.headers.items() if name.endswith("-beta")}
        body = arrival.body if arrival.size <= _LONGEST_LOGGED_BODY else None
        about = {"path": arrival.path, "script": arrival.script, "nonce": arrival.nonce}
        seen = {"bytes": arrival.size, "headers": betas, "body": body}
        show(redactor.hide_secrets(compact(about | seen)))
        await arrival.over.wait()
        if arrival.pieces_sent and not arrival.finished:
            show(redactor.hide_secrets(compact(about | {"left_after": arrival.pieces_sent})))

    def on_arrival(arrival: Arrival) -> None:
        watchers.add(task := asyncio.create_task(log(arrival)))
        task.add_done_callback(watchers.discard)

    async def serve() -> None:
        async with contextlib.AsyncExitStack() as stack:
            if rig is None:
                port = DEFAULT_PORT if upstream_port is None else upstream_port
                url, _ = await stack.enter_async_context(listening(upstream_host, port, on_arrival))
                say(f"The scripted upstream is at {url}")
            for gateway in chosen:
                assert rig
                running = await stack.enter_async_context(rig.running(gateway, on_arrival))
                if name := port_variable(gateway):
                    say(f"For the curl lines of {gateway.name}: export {name}={running.port}")
            say("Ready. Each request that arrives is printed. Ctrl-C ends it.")
            await asyncio.Event().wait()

    with contextlib.ExitStack() as context:
        if recipe is not None:
            loaded, source = settings.load(Path(recipe))
            with _naming_flags():
                chosen = _chosen(loaded, gateways, ())
            context.enter_context(source.locating_errors())
            for gateway in chosen:  # a key made up here would be unknown to the user's curl
                if gateway.api_key_env:
                    keys = ("gateways", loaded.gateways.index(gateway), "api_key_env")
                    variable(gateway.api_key_env, source.variables, keys)
            port = loaded.upstream_port if upstream_port is None else upstream_port
            rig = CheckRig(loaded, chosen, source, (upstream_host, port or 0), gateway_of, say)
            redactor = rig.redactor
        with _redacting_errors(redactor), contextlib.suppress(KeyboardInterrupt):
            _until_signalled(serve())


def _recipe_for(target: str | Path, given: dict[str, Any]) -> tuple[CheckRecipe, RecipeFile]:
    given = {name: value for name, value in given.items() if value is not None}
    if isinstance(target, Path) or os.path.isfile(target) or not _LOOKS_LIKE_A_URL.match(target):  # noqa: PTH113
        if given:
            name = next(iter(given))
            raise SettingError((name,), "this goes with a URL", f"In a recipe, set `{name}`.")
        return settings.load(Path(target))
    if "model" not in given:
        fix = "Name the model that the gateway sends to the scripted upstream."
        raise SettingError(("model",), "this is needed with a URL", fix)
    name = "gateway"
    with contextlib.suppress(ValueError):
        name = urlsplit(target if "://" in target else f"//{target}").netloc or name
    recipe = settings.validated({"gateways": [{"name": name, "url": target, **given}]})
    return recipe, settings.source_of("", Path.cwd(), "")


def _chosen(recipe: CheckRecipe, names: Sequence[str], apis: Sequence[str]) -> list[Gateway]:
    known = [gateway.name for gateway in recipe.gateways]
    for flag, wanted, choices in (("gateway", names, known), ("api", apis, APIS)):
        if unknown := [name for name in wanted if name not in choices]:
            problem = f"there is no {flag} `{unknown[0]}`"
            raise SettingError((flag,), problem, suggest(unknown[0], choices))
    chosen = [gateway for gateway in recipe.gateways if not names or gateway.name in names]
    narrowed = tuple(api for api in APIS if api in apis)
    return [replace(gateway, apis=narrowed) for gateway in chosen] if apis else chosen


def _unneeded(patterns: Sequence[str], results: list[GatewayResult]) -> Iterator[str]:
    """Yield the waivers that excuse nothing, although a check that they name passed."""
    for pattern in dict.fromkeys(patterns):
        checks = [c for r in results for c in r.checks if settings.matches(pattern, c.api, c.name)]
        if any(c.outcome == "pass" for c in checks) and not any(c.waived for c in checks):
            yield pattern


@contextlib.contextmanager
def _naming_flags() -> Iterator[None]:
    """Place a mistake at the argument that it came from, since there is no file to point at."""
    try:
        yield
    except SettingError as error:
        name = str(error.keys[2] if error.keys[0] == "gateways" else error.keys[0])
        place = _FLAGS.get(name, f"--{name.replace('_', '-')}")
        raise LocatedError(error.problem, place=place, fix=error.fix) from None


@contextlib.contextmanager
def _redacting_errors(redactor: Redactor) -> Iterator[None]:
    try:
        yield
    except AbreastError as error:
        raise error.rewritten(redactor.hide_secrets) from None


def _until_signalled(work: Coroutine[Any, Any, T]) -> T:
    """Run some work. SIGTERM ends it as Ctrl-C does, so that its services are stopped."""

    async def main() -> T:
        if threading.current_thread() is threading.main_thread() and (
            task := asyncio.current_task()
        ):
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        return await work

    try:
        return asyncio.run(main())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
