"""How long a simulated model takes, given its load."""

from dataclasses import dataclass

SLOWDOWN_PER_OTHER_PREFILL = 0.05
SLOWDOWN_PER_OTHER_REQUEST = 0.04


@dataclass(frozen=True, slots=True)
class Speed:
    """A model's times when it serves one request alone."""

    prefill_base_ms: float
    prefill_ms_per_1k_tokens: float
    decode_ms_per_token: float

    def prefill_s(self, uncached_tokens: int, prefills: int) -> float:
        """Return the time to the first token; `prefills` counts this request too."""
        alone_ms = self.prefill_base_ms + self.prefill_ms_per_1k_tokens * uncached_tokens / 1000
        return alone_ms * (1 + SLOWDOWN_PER_OTHER_PREFILL * (prefills - 1)) / 1000

    def decode_step_s(self, batch: int) -> float:
        """Return the time between two tokens; `batch` counts this request too."""
        return self.decode_ms_per_token * (1 + SLOWDOWN_PER_OTHER_REQUEST * (batch - 1)) / 1000
