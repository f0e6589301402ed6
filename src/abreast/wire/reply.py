"""A parsed reply, the same for every API, and the timing figures that follow from it."""

import json
import operator
import re
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from typing import Any

import msgspec

# Events closer together than this were released together.
BURST_GAP_S = 0.00025
# No model decodes this fast. Text that arrives faster was generated earlier and held back.
FASTEST_DECODE_S = 0.0002
SHORTEST_WINDOW_S = 0.001
MAX_NESTING = 64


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
    text: list[str] = field(default_factory=list)
    token_times: list[float] = field(default_factory=list)  # one for each event with tokens
    first_answer: float | None = None
    # How long the model server says that it had worked when it sent the first token, and the last.
    upstream_first_ms: float | None = None
    upstream_last_ms: float | None = None
    saw_reasoning: bool = False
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
        answer: str | None = None,
        reasoning: str | None = None,
        summary: str | None = None,
    ) -> None:
        """Note one event's text, if it has any. A `summary` stands for reasoning that is hidden."""
        if answer or reasoning or summary:
            self.token_times.append(arrived)
        if reasoning:
            self.saw_reasoning = True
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

    def update_usage(self, news: dict[str, Any]) -> dict[str, Any]:
        """Return the usage so far. It is cumulative, so fields replace earlier ones."""
        if present := {key: value for key, value in news.items() if value is not None}:
            self.raw_usage = (self.raw_usage or {}) | present
        return self.raw_usage or {}

    def fail(self, words: str) -> None:
        """Note an error inside a 200. The first one stands."""
        self.failure = self.failure or ("stream_error", words)

    @property
    def hidden_tokens(self) -> int:
        """Reasoning tokens that were billed but never streamed."""
        return 0 if self.saw_reasoning else self.reasoning_tokens or 0

    @property
    def gaps_s(self) -> list[float]:
        """The gaps between chunks. A chunk may hold any number of tokens."""
        return list(map(operator.sub, self.token_times[1:], self.token_times))

    @property
    def bursts(self) -> int:
        """How many separate arrivals the tokens came in."""
        if self._came_at_once:
            return min(1, len(self.token_times))
        return 1 + max(1, len([gap for gap in self.gaps_s if gap > BURST_GAP_S]))

    @property
    def _came_at_once(self) -> bool:
        times = self.token_times
        shortest_s = max(SHORTEST_WINDOW_S, FASTEST_DECODE_S * (len(times) - 1))
        return not times or times[-1] - times[0] < shortest_s

    @property
    def tpot_s(self) -> float | None:
        """Time per visible output token after the first; undefined for one token or one burst."""
        visible = (self.output_tokens or 0) - self.hidden_tokens
        if visible < 2 or self._came_at_once:
            return None
        # A summary of hidden reasoning is no part of the visible tokens, and nor is its time.
        first = self.first_answer if self.hidden_tokens else self.token_times[0]
        window = 0.0 if first is None else self.token_times[-1] - first
        return window / (visible - 1) if window >= SHORTEST_WINDOW_S else None


def text_under(keys: bytes) -> re.Pattern[bytes]:
    """Return a pattern for a line's first text under one of these keys: gateways may repeat it."""
    return re.compile(rb'"(?:%s)": ?"((?:[^"\\]++|\\.)++)"[^\r\n]*' % keys)


def decode_json(data: bytes) -> Any:
    """Return the JSON value in `data`, or None if there is none or it nests too deeply."""
    value = _decode_leniently(data)
    could_be_deep = data.count(b"{") + data.count(b"[") > MAX_NESTING
    return None if could_be_deep and _nests_too_deeply(value) else value


def _nests_too_deeply(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING):
        containers = [item for item in level if isinstance(item, dict | list)]
        level = [x for item in containers for x in (item.values() if type(item) is dict else item)]
    return any(isinstance(item, dict | list) for item in level)


def _decode_leniently(data: bytes) -> Any:
    try:
        return msgspec.json.decode(data)
    except RecursionError:
        return None
    except (msgspec.DecodeError, UnicodeDecodeError):
        pass
    # Servers do cut characters in half between chunks, and do write NaN.
    try:
        value = json.loads(data.decode(errors="replace"))
        # Half a surrogate pair could not be written to a record.
        clean = json.dumps(value, ensure_ascii=False).encode(errors="replace")
        return json.loads(clean, parse_constant=lambda _: None)
    except (ValueError, RecursionError):
        return None


def table_in(value: Any, key: str) -> dict[str, Any]:
    """Return the object under a key, or an empty one if anything else is there."""
    found = value.get(key)
    return found if isinstance(found, dict) else {}


def text_in(value: dict[str, Any], key: str) -> str | None:
    """Return the text under a key, unless it is empty or not text."""
    found = value.get(key)
    return found if found and isinstance(found, str) else None


def text_of(value: Any, *keys: str) -> str:
    """Return text that is given plainly, or as a list of parts with the text under some keys."""
    if isinstance(value, list):
        parts = (part for part in value if isinstance(part, dict))
        return "".join(text_in(part, key) or "" for part in parts for key in keys)
    return value if isinstance(value, str) else ""


def count_in(value: dict[str, Any], key: str) -> int | None:
    """Return the token count under a key, unless it is not a possible count."""
    found = quantity_in(value, key)
    return int(found) if found is not None and found % 1 == 0 else None


def quantity_in(value: dict[str, Any], key: str) -> float | None:
    """Return the number under a key, unless it is negative, absurdly large or no number."""
    found = value.get(key)
    if type(found) in (int, float) and found is not None and 0 <= found < 2**40:
        return float(found)
    return None


def as_amount(value: object) -> Decimal | None:
    """Return a number or its text as dollars, unless it is not a possible amount."""
    try:
        amount = Decimal(str(value))
    except InvalidOperation:
        return None
    possible = amount.is_finite() and 0 <= amount < 10**9 and amount.adjusted() > -30
    return amount if possible else None


def error_words(value: Any) -> str:
    """Return the server's own words from an error object of any common shape."""
    while isinstance(value, dict) and (
        inner := value.get("error") or value.get("message") or value.get("detail")
    ):
        message = value.get("message")
        value = message if isinstance(inner, str) and message else inner
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
