"""The seam for services that bring their own models, credentials, ledger and publisher.

A provider is a class under the entry-point group `abreast.providers`. Nothing else in abreast
knows any by name.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from msgspec import Struct

from abreast.analysis.arranged import Analysis
from abreast.analysis.summarise import summarise
from abreast.analysis.summary import Summary
from abreast.engine.terms import Terms
from abreast.errors import AbreastError, suggest
from abreast.evidence.stored import StoredRun
from abreast.recipe.model import Recipe
from abreast.recipe.places import SettingError
from abreast.recipe.routes import Route
from abreast.recipe.variants import Catalog, Expansion
from abreast.records import Phase, RoundKey


class Host(NamedTuple):
    """What a provider may ask of the run that it serves."""

    hide: Callable[[str], None]  # never write this secret
    note: Callable[[str], None]  # put this sentence into the evidence and the report


class Delivery(Struct, frozen=True, kw_only=True):
    """One thing that publishing sent, found already there, or would send."""

    what: str
    outcome: Literal["sent", "already there", "would send"]
    content: dict[str, Any]


class Results(NamedTuple):
    """A provider's results repository, and the token for remotes under its `origin`."""

    repo: str | None
    origin: str
    token: str | None


class Provider(Protocol):
    """Made from the recipe's `[provider]` table and the environment. Its methods may block."""

    def __init__(self, settings: dict[str, Any], variables: Mapping[str, str]) -> None: ...

    def secrets(self) -> set[str]:
        """Return the values that must never be written."""

    def actions(self) -> Iterable[str]:
        """Say which variable it would send to which host."""

    def expand(self, recipe: Recipe, catalog: Catalog | None) -> Expansion:
        """Turn the recipe's models into those to run, by a frozen catalog or else today's."""

    def announce(self, run_id: str, recipe: Recipe) -> str | None:
        """Open a new run's transcript, and return its id for the receipt."""

    def attach(self, run: StoredRun, host: Host) -> None:
        """Begin to serve a run that is on disk."""

    def open_terms(self, route: Route, key: RoundKey, phase: Phase) -> Terms:
        """Return the terms for one phase of a route's round."""

    def tell(self, summary: Summary | None, *, final: bool) -> None:
        """Send whatever the transcript lacks, and end it if `final`. Raises if that fails."""

    def release(self) -> None:
        """Give back every credential of the run that is still live. Raises if that fails."""

    def results(self) -> Results:
        """Say where this provider keeps results."""

    def publish(self, run: StoredRun, summary: Summary, *, dry_run: bool) -> list[Delivery]:
        """Send a publishable run to the provider's own records."""


def load_provider(table: dict[str, Any] | None, variables: Mapping[str, str]) -> Provider | None:
    """Return the provider that a `[provider]` table names."""
    if table is None:
        return None
    settings, installed = dict(table), entry_points(group="abreast.providers")
    name = str(settings.pop("name", ""))
    if name not in installed.names:
        problem = f"there is no provider `{name}`" if name else "`name` is missing"
        raise SettingError(("provider", "name"), problem, suggest(name, installed.names))
    kind: type[Provider] = installed[name].load()
    return kind(settings, variables)


class ProviderSync:
    """Tells a provider, if there is one, how the run in a folder is going."""

    def __init__(self, provider: Provider | None, folder: Path, say: Callable[[str], None]) -> None:
        self._provider, self._folder, self._say = provider, folder, say
        self._ended = False

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        """Leave no credential live and no transcript open, however the block ends."""
        self._try(lambda provider: provider.release())  # what a killed try left behind
        self._try(lambda provider: provider.tell(None, final=False))
        try:
            yield
        finally:
            if not self._ended:
                self.end(None)

    def point_finished(self) -> None:
        """Pass on the figures so far."""
        self._try(lambda p: p.tell(summarise(Analysis(StoredRun(self._folder))), final=False))

    def end(self, summary: Summary | None) -> None:
        """Give credentials back, and pass on the verdict if there is one."""
        self._ended = True
        for step in (lambda p: p.release(), lambda p: p.tell(summary, final=True)):
            if error := self._try(step):
                self._say(f"Warning: {error} To finish later: abreast sync {self._folder}")

    def _try(self, step: Callable[[Provider], None]) -> AbreastError | None:
        try:
            if self._provider:
                step(self._provider)
        except AbreastError as error:
            return error
        return None
