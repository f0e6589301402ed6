"""The terms on which a route is used for one phase of a round, where a provider sets them."""

from collections.abc import Callable, Sequence
from decimal import Decimal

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
