"""A parsed reply, the same for every API."""

from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from abreast.endings import REFUSED, failure_of, in_chat_words
from abreast.wire.values import text_in


@dataclass(slots=True)
class Reply:
    """What a response said, and when. Times are monotonic seconds."""

    failure: tuple[str, str] | None = None
    notes: set[str] = field(default_factory=set)
    response_id: str | None = None
    gateway_request_id: str | None = None
    served_model: str | None = None
    service_tier: str | None = None
    finish_reason: str | None = None  # in chat's words, where it has one
    closed: bool = False  # the API's closing event came
    text: list[str] = field(default_factory=list)  # of the answer
    token_times: list[float] = field(default_factory=list)  # one for each event with tokens
    texts: list[str] = field(default_factory=list)  # of those events, reasoning included
    first_answer: float | None = None
    # How long the model server says that it had worked when it sent the first token, and the last.
    upstream_first_ms: float | None = None
    upstream_last_ms: float | None = None
    reasoned: bool = False  # there was a sign of reasoning, such as a summary
    saw_reasoning: bool = False  # its own text came
    raw_usage: dict[str, Any] | None = None
    input_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    long_cache_write_tokens: int | None = None
    output_tokens: int | None = None
    reasoning_tokens: int | None = None
    claimed_cost_usd: Decimal | None = None

    def add_tokens(
        self,
        arrived: float,
        *,
        answer: str = "",
        reasoning: str = "",
        summary: str = "",
    ) -> None:
        """Note one event's text, if it has any. A `summary` stands for reasoning that is hidden."""
        if text := reasoning + summary + answer:
            self.token_times.append(arrived)
            self.texts.append(text)
        if reasoning or summary:
            self.reasoned = True
            self.saw_reasoning |= bool(reasoning)
        if answer:
            self.text.append(answer)
            if self.first_answer is None:
                self.first_answer = arrived

    def note_upstream_time(self, worked_ms: float | None) -> None:
        """Keep what the latest event with tokens says of the model server's time so far."""
        self.upstream_last_ms = worked_ms
        if len(self.token_times) == 1:
            self.upstream_first_ms = worked_ms

    def identify(self, holder: dict[str, Any]) -> None:
        """Take the id, model and service tier that an object names."""
        self.response_id = self.response_id or text_in(holder, "id")
        self.served_model = text_in(holder, "model") or self.served_model
        self.service_tier = text_in(holder, "service_tier") or self.service_tier

    def finish(self, reason: str) -> None:
        """Note why the reply ended, which may make it a failure."""
        self.finish_reason = in_chat_words(reason)
        self.failure = self.failure or failure_of(reason)

    def refuse(self) -> None:
        """Note that the reply holds a refusal, whatever its finish reason will be."""
        self.failure = self.failure or (REFUSED, "the reply is a refusal")

    def fail(self, words: str, kind: str = "stream_error") -> None:
        """Note an error inside a 200. The first one stands."""
        self.failure = self.failure or (kind, words)
