"""Keep a provider in step with a run. Its failures are warnings: they never cost a measurement."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

from abreast.analysis.arranged import Analysis
from abreast.analysis.summarise import summarise
from abreast.analysis.summary import Summary
from abreast.errors import AbreastError
from abreast.evidence.stored import StoredRun
from abreast.runner.providers import Provider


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
