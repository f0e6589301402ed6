"""Seeded whole numbers for the built-in workloads, the same on every machine."""

import random


class Dice:
    """A sequence of draws that follows from its seed alone."""

    def __init__(self, seed: str) -> None:
        self._random = random.Random(seed)

    def between(self, low: int, high: int) -> int:
        """Return the next draw. Both ends are included."""
        # Of the generator's methods, only random() is promised not to change between Pythons.
        return low + int(self._random.random() * (high - low + 1))
