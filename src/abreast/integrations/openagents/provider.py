"""OpenAgents as a `Provider`."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from abreast.analysis.summary import Summary
from abreast.engine.terms import Terms
from abreast.errors import AbreastError, EvidenceError, InputError
from abreast.evidence.stored import StoredRun
from abreast.integrations.openagents import gym, transcript
from abreast.integrations.openagents.catalog import check_arms, expand, fetch_catalog, takes_keys
from abreast.integrations.openagents.client import Client, OpenAgentsSettings, patiently
from abreast.integrations.openagents.grant_catalog import GrantEntry, check_caps
from abreast.integrations.openagents.grants import Grants
from abreast.integrations.openagents.key_catalog import KeyEntry
from abreast.integrations.openagents.keys import Keys, check_key
from abreast.recipe import shape
from abreast.recipe.model import Recipe
from abreast.recipe.placeholders import VARIABLE, fill
from abreast.recipe.proxies import AUTO, NONE
from abreast.recipe.routes import Route
from abreast.recipe.target import host_of
from abreast.recipe.variants import Catalog, Expansion, expanded
from abreast.records import Phase, RoundKey
from abreast.runner.providers import Delivery, Host, Results


class OpenAgents:
    """The catalog gives the models, and tells the key API from that of grants, threads and Gym."""

    def __init__(self, settings: dict[str, Any], variables: Mapping[str, str]) -> None:
        self._settings = shape.convert(settings, OpenAgentsSettings, ("provider",))
        self._variables = variables
        self._client = Client(self._settings, variables)

    def secrets(self) -> set[str]:
        """Return the account token. Grant tokens are hidden as they are minted."""
        return self._client.secrets

    def actions(self) -> Iterator[str]:
        """Say where the account token goes, and the results."""
        settings = self._settings
        proxy = None if settings.proxy in (AUTO, NONE) else host_of(settings.proxy)
        way = f" through the proxy {proxy}" if proxy else ""
        yield f"send ${settings.token_env} to {settings.origin or self._client.origin}{way}"
        yield from (f"send ${name} to {proxy}" for name in VARIABLE.findall(settings.proxy))
        if settings.repo:
            yield f"publish to {settings.repo}, unless --repo names another"

    def expand(self, recipe: Recipe, catalog: Catalog | None) -> Expansion:
        """Give each wanted entry of the catalog its arms."""
        check_arms(recipe, self._settings.arm)
        today = fetch_catalog(self._client)
        self._has_keys = takes_keys(today)
        if catalog and takes_keys(catalog) != self._has_keys:
            problem = "it serves another API than when this run was made"
            raise InputError(
                problem, place=self._client.origin, fix="Start a new run of the recipe."
            )
        kind = KeyEntry if self._has_keys else GrantEntry
        expansion = expand(recipe, catalog or today, kind, self._client)
        if not self._has_keys:
            check_caps(expansion, today)
            return expansion
        warnings = check_key(self._client, expanded(recipe, expansion))
        return replace(expansion, notes=[*expansion.notes, *warnings])

    def announce(self, run_id: str, recipe: Recipe) -> str | None:
        """Open the run's thread. In an outage the run goes on, and the thread comes later."""
        if self._has_keys:
            return None
        with contextlib.suppress(AbreastError):
            return patiently(lambda: transcript.open_thread(self._client, run_id, recipe)).id
        return None

    def attach(self, run: StoredRun, host: Host) -> None:
        """Serve this run from now on."""
        if run.receipt.expansion is None:
            raise EvidenceError("its receipt holds no catalog", place=str(run.folder))
        self._check_origin(run)
        self._folder, catalog = run.folder, run.receipt.expansion.catalog
        self._has_keys = takes_keys(catalog)
        client = self._client
        self._account = Keys(client, host) if self._has_keys else Grants(client, catalog, run, host)

    def open_terms(self, route: Route, key: RoundKey, phase: Phase) -> Terms:
        """Meter the provider's arm, on the key or on a new grant."""
        return self._account.open_terms(route, key, phase)

    def tell(self, summary: Summary | None, *, final: bool) -> None:
        """Bring the thread up to date. Only the last word is worth holding the run up for."""
        if self._has_keys:
            return
        run = StoredRun(self._folder)
        if final:
            patiently(lambda: transcript.tell(self._client, run, summary, final=True))
        else:
            transcript.tell(self._client, run, summary, final=False)

    def release(self) -> None:
        """Revoke the run's grants."""
        patiently(self._account.release)

    def results(self) -> Results:
        """Name the repository; the forge takes the account token as its password."""
        repo = self._settings.repo
        return Results(
            repo=repo and fill(repo, self._variables, {}, ("provider", "repo")),
            origin=self._client.origin,
            token=self._variables.get(self._settings.token_env, "").strip() or None,
        )

    def publish(self, run: StoredRun, summary: Summary, *, dry_run: bool) -> list[Delivery]:
        """Send the run's rows to the Gym. The key API has none."""
        self._check_origin(run)
        if run.receipt.expansion and takes_keys(run.receipt.expansion.catalog):
            return []
        rows = list(gym.rows_of(run, summary))  # all, so that a refusal comes before any is sent
        return [gym.send(self._client, row, dry_run=dry_run) for row in rows]

    def _check_origin(self, run: StoredRun) -> None:
        """Keep a stand-in's run from reaching the public service once a variable is unset."""
        expansion = run.receipt.expansion
        if expansion and expansion.origin != self._client.origin:
            problem = f"this run was made at {expansion.origin}, not at {self._client.origin}"
            raise InputError(problem, place=str(run.folder), fix="Set the origin as it was then.")
