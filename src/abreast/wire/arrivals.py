"""A response's body, and when each piece of it arrived."""

from array import array
from collections.abc import Iterable, Iterator


class Arrivals:
    """Three flat buffers. An object for each token would cost cache misses and garbage collection.

    Piece `n` is `body[bounds[n] : bounds[n + 1]]`, and arrived at the monotonic time `times[n]`.
    """

    __slots__ = ("body", "bounds", "times")

    def __init__(self, pieces: Iterable[tuple[float, bytes]] = ()) -> None:
        self.body, self.bounds, self.times = bytearray(), array("q", [0]), array("d")
        for arrived, piece in pieces:
            self.add(arrived, piece)

    def add(self, arrived: float, piece: bytes) -> None:
        """Append a piece."""
        self.body += piece
        self.bounds.append(len(self.body))
        self.times.append(arrived)

    def piece(self, index: int) -> bytes:
        """Return one piece's bytes."""
        return bytes(self.body[self.bounds[index] : self.bounds[index + 1]])

    def since(self, first: int) -> list[tuple[float, bytes]]:
        """Return the time and bytes of each piece from the `first` on."""
        return [(self.times[index], self.piece(index)) for index in range(first, len(self))]

    def __iter__(self) -> Iterator[tuple[float, bytes]]:
        return iter(self.since(0))

    def __len__(self) -> int:
        return len(self.times)
