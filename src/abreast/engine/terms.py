"""The terms on which a route is used for one phase of a round, where a provider sets them."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Sequence
from decimal import Decimal

from abreast.control import Stop
from abreast.errors import AbreastError
from abreast.recipe.routes import Route
from abreast.records import Phase, Record, RoundKey
from abreast.wire.ask import Text
from abreast.workload.traces.prompts import Kind

Messages = Sequence[tuple[Kind, Text]]


def joined(text: Text) -> bytes:
    """Return a message's text in one piece."""
    return text if isinstance(text, bytes) else b"".join(text)


class Terms:
    """The plain terms, which change nothing. A provider's subclass overrides what it needs."""

    def __init__(self) -> None:
        self.headers: dict[str, str] = {}
        self.output_limit: int | None = None  # sent instead of the trace's
        self.ignores_limit = False  # so that even a probe may take as long as any reply
        # What the provider's own meter counted, once these terms are closed.
        self.metered: dict[str, Decimal | None] | None = None
        self.metered_model: str | None = None

    @staticmethod
    def rewrite(messages: Messages) -> Messages:
        """Return the messages to send. It is static so that a worker can be told it by name."""
        return messages

    def portable(self) -> "Terms":
        """Return what a worker needs to shape requests. Reviewing and closing stay here."""
        terms = Terms()
        for name in ("headers", "output_limit", "ignores_limit", "rewrite"):
            setattr(terms, name, getattr(self, name))
        return terms

    def review(self, record: Record) -> float | None:
        """Correct a record, and return a pause in seconds if the reply calls for one.

        Raising `AbreastError` stops the run. The record is kept all the same.
        """
        return None

    def close(self, *, stopping: bool) -> None:
        """Give the credentials back and read the meter. Called in a thread, and may not raise."""


OpenTerms = Callable[[Route, RoundKey, Phase], Terms]


@contextlib.asynccontextmanager
async def on_terms(
    open_terms: OpenTerms | None, route: Route, key: RoundKey, phase: Phase, stop: Stop
) -> AsyncIterator[Terms]:
    """Hold a phase's terms inside the block. If none can be had, the run stops."""
    if open_terms is None or stop.reason:
        yield Terms()
        return
    try:
        terms = await asyncio.to_thread(open_terms, route, key, phase)
    except AbreastError as error:
        stop.request(str(error))
        terms = Terms()
    yield terms
    await asyncio.to_thread(terms.close, stopping=bool(stop.reason))
