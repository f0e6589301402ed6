"""The model catalog."""

from dataclasses import dataclass
from typing import Literal

from .values import Json


@dataclass
class Pricing:
    """Rates in micro-USD per million tokens."""

    input_per_million_tokens: int
    output_per_million_tokens: int
    cached_input_per_million_tokens: int | None = None


@dataclass
class Entry:
    """One model. Its vendor id is never published."""

    id: str
    vendor_id: str
    provider: Literal["vercel_gateway", "openrouter", "openai"] = "vercel_gateway"
    context_window: int = 1_000_000
    max_output: int = 24
    availability: Literal["available", "degraded", "unavailable"] = "available"
    default: bool = False
    pricing_basis: Literal["declared", "provisional", "unpriced"] = "declared"
    pricing: Pricing | None = None

    def __post_init__(self) -> None:
        if self.pricing is None or self.pricing_basis == "unpriced":
            self.pricing, self.pricing_basis = None, "unpriced"

    @property
    def pricing_id(self) -> str:
        """The name of its rates."""
        return f"{self.pricing_basis}.{self.id}.v1" if self.pricing else "unpriced"


class Catalog:
    """The entries, and how each has fared lately."""

    def __init__(self, entries: list[Entry]) -> None:
        self.entries = entries
        self.default = next((entry for entry in entries if entry.default), entries[0])
        self._failures_in_a_row: dict[str, int] = {}

    def get(self, catalog_id: object) -> Entry | None:
        """Find an entry by catalog id alone."""
        return next((entry for entry in self.entries if entry.id == catalog_id), None)

    def resolve(self, name: str) -> Entry | None:
        """Find an entry by catalog id or vendor id."""
        return self.get(name) or next((e for e in self.entries if e.vendor_id == name), None)

    def alternatives(self, entry: Entry) -> list[Entry]:
        """List the entries that could answer in this one's place, other vendor ids first."""
        others = [e for e in self.entries if e.id != entry.id and e.availability != "unavailable"]
        return sorted(others, key=lambda other: other.vendor_id == entry.vendor_id)

    def note_outcome(self, entry: Entry, *, failed: bool) -> None:
        """Count a call: three failures in a row show the entry as degraded."""
        before = self._failures_in_a_row.get(entry.id, 0)
        self._failures_in_a_row[entry.id] = before + 1 if failed else 0

    def view(self) -> Json:
        """Spell the reply of `GET /models`."""
        return {"default": self.default.id, "models": [self._view(e) for e in self.entries]}

    def _view(self, entry: Entry) -> Json:
        failing = self._failures_in_a_row.get(entry.id, 0) >= 3
        view: Json = {
            "id": entry.id,
            "provider": entry.provider,
            "context_window": entry.context_window,
            "max_output": entry.max_output,
            "availability": "degraded" if failing else entry.availability,
            "default": entry is self.default,
            "pricing_basis": entry.pricing_basis,
        }
        if entry.pricing:
            rates = {name: rate for name, rate in vars(entry.pricing).items() if rate is not None}
            view["pricing"] = {"id": entry.pricing_id, "basis": entry.pricing_basis, **rates}
        return view


def default_catalog() -> Catalog:
    """Offer the simulator's two models, an entry that no recipe maps, and a withdrawn one."""
    small, large = Pricing(150_000, 500_000, 30_000), Pricing(750_000, 3_750_000, 75_000)
    guess = Pricing(500_000, 2_000_000)
    return Catalog(
        [
            Entry("small", "sim-small", default=True, pricing=small),
            Entry("large", "sim-large", "openrouter", max_output=20, pricing=large),
            Entry("unmapped", "sim-small", pricing_basis="provisional", pricing=guess),
            Entry("withdrawn", "sim-withdrawn", availability="unavailable"),
        ]
    )
