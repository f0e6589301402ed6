"""Shrink a trace's lengths by a whole factor. Times and hash ids stay as recorded."""

from math import isqrt

from abreast.errors import InputError


def scale_block_size(block_size: int, scale: int, *, place: str | None = None) -> int:
    """Divide a block size, or refuse a scale that would leave blocks of unequal length."""
    if scale < 1 or block_size % scale:
        small = [factor for factor in range(1, isqrt(block_size) + 1) if block_size % factor == 0]
        factors = sorted({*small, *(block_size // factor for factor in small)})
        raise InputError(
            f"scale {scale} does not divide the `block_size` of {block_size}",
            place=place,
            fix=f"Set `scale` to one of: {', '.join(map(str, factors))}.",
        )
    return block_size // scale


def scale_input(tokens: int, scale: int) -> int:
    """Divide a prompt length, rounding down, which keeps its number of whole blocks."""
    return max(1, tokens // scale)


def scale_output(tokens: int, scale: int) -> int:
    """Divide a reply length, rounding up. No server takes a limit of 0."""
    return max(1, -(-tokens // scale))
