"""The most that a request on one route may use, going by the worst that the route has shown."""

import math
from typing import NamedTuple

from abreast.endings import ENDED_BADLY
from abreast.records import OVER_BUDGET, PROBE_STREAM, RAN_ON, Record

# A replay's prompts are one-token words of over four bytes, so this leaves a wide margin.
BYTES_PER_TOKEN_AT_WORST = 3
# A probe asks for this many, so it cannot show whether a server respects a lower limit.
LEAST_OUTPUT_RESERVED = 16

# Records keep no body's size. These are on the low side, so that a resumed run errs high.
PROBE_BYTES, _BYTES_PER_WORD = 240, 4
USUAL_TOKENS_PER_BYTE = 0.25


class Size(NamedTuple):
    """What a request asks for."""

    body_bytes: int
    output_limit: int
    any_text: bool = False  # not made of a replay's words

    @property
    def input_tokens(self) -> int:
        """The most that its body accounts for. No tokenizer makes two tokens of a byte."""
        return math.ceil(self.body_bytes / (1 if self.any_text else BYTES_PER_TOKEN_AT_WORST))


class Streamed(NamedTuple):
    """What came of a reply, as far as that shows without its usage."""

    tokens: int = 0
    text_bytes: int = 0


class WorstSeen:
    """How far a route has gone past what was asked of it. For an honest one, that is nowhere."""

    def __init__(self) -> None:
        self.extra_input = self.extra_output = 0  # over the body's tokens, and over the limit
        self.served_models: set[str | None] = {None}
        self.writes_long = False
        self.end_unknown = False  # its longest overrun broke off, and may have been billed on
        self.was_tried = False
        self.knows_full_size = False  # it has answered more than a small probe
        self.knows_workload = False  # a request other than a probe has ended
        self._smallest = math.inf, 0  # the bytes of the smallest body, and its extra input
        self._largest_bytes = 0
        self._least_input, self._least_output = 0, LEAST_OUTPUT_RESERVED
        self._output_tokens = self._text_bytes = 0

    @property
    def tokens_per_byte(self) -> float:
        """How many tokens it has billed for each byte of streamed text."""
        if not self._text_bytes:
            return USUAL_TOKENS_PER_BYTE
        return min(1.0, self._output_tokens / self._text_bytes)

    def input_tokens(self, size: Size) -> int:
        """Return the most input that a request may be billed for."""
        growth = self._extra_per_byte() * max(0, size.body_bytes - self._largest_bytes)
        return max(size.input_tokens + self.extra_input + math.ceil(growth), self._least_input)

    def output_tokens(self, size: Size) -> int:
        """Return the most output that a request may be billed for, hidden reasoning included."""
        return max(size.output_limit + self.extra_output, self._least_output)

    def learn(self, record: Record, size: Size, streamed: Streamed) -> bool:
        """Take in a request that has ended, and return whether the worst case has risen."""
        before = self._worst_so_far()
        self._note(record)
        # A probe that ran on tells nothing of later requests, whose limit goes in another field.
        output = 0 if RAN_ON in record.notes else record.output_tokens or streamed.tokens
        if output > self.output_tokens(size):
            # One that the budget closed has stopped the run, and counts by what came.
            has_ended = record.ok or record.error_kind in ENDED_BADLY
            self.end_unknown = not (has_ended or OVER_BUDGET in record.notes)
        self.extra_output = max(self.extra_output, output - size.output_limit)
        if record.output_tokens and streamed.text_bytes:
            self._output_tokens += record.output_tokens
            self._text_bytes += streamed.text_bytes
        if record.input_tokens is not None:
            extra = record.input_tokens - size.input_tokens
            self.extra_input = max(self.extra_input, extra)
            self._smallest = min(self._smallest, (size.body_bytes, extra))
            self._largest_bytes = max(self._largest_bytes, size.body_bytes)
        self.knows_full_size |= record.ok and not _is_small_probe(record)
        return self._worst_so_far() != before

    def recall(self, record: Record) -> None:
        """Take in a request of an earlier try, of whose size only its plan tells."""
        words, limit = record.planned_input_tokens, record.planned_output_tokens
        streamed = Streamed(record.chunks or 0)
        if limit and (words or _is_small_probe(record)):
            size = Size(words * _BYTES_PER_WORD if words else PROBE_BYTES, limit)
            self.learn(record, size, streamed)
        else:
            self._note(record)
            self._least_input = max(self._least_input, record.input_tokens or 0)
            self._least_output = max(self._least_output, record.output_tokens or streamed.tokens)

    def _note(self, record: Record) -> None:
        self.served_models.add(record.served_model)
        self.writes_long |= bool(record.long_cache_write_tokens)
        self.was_tried = True
        self.knows_workload |= record.stream != PROBE_STREAM

    def _worst_so_far(self) -> tuple[int, ...]:
        return self.extra_input, self.extra_output, len(self.served_models), self.writes_long

    def _extra_per_byte(self) -> float:
        """Only two sizes tell a server that adds to the input from one that multiplies it."""
        if not self.extra_input:
            return 0.0
        smallest_bytes, its_extra = self._smallest
        if self._largest_bytes < 1.5 * smallest_bytes:
            return 2 * self.extra_input / self._largest_bytes  # half of a probe's body is JSON
        return (self.extra_input - its_extra) / (self._largest_bytes - smallest_bytes)


def _is_small_probe(record: Record) -> bool:
    return record.stream == PROBE_STREAM and record.planned_input_tokens is None
