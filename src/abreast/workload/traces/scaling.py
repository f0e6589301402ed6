"""Shrink a trace's lengths by a whole factor. Times and hash ids stay as recorded."""

from math import isqrt

from abreast.errors import InputError
from abreast.workload.traces.trace import Call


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


def scale_prefix(tool_tokens: int, system_tokens: int, scale: int) -> tuple[int, int]:
    """Divide the two parts of a system message. Their sum rounds up, which keeps its blocks."""
    tools = tool_tokens // scale
    return tools, -(-(tool_tokens + system_tokens) // scale) - tools


def scale_recorded(call: Call, block_size: int, scale: int) -> tuple[int, int]:
    """Return `in` and `out` for a scaled copy of a trace, in which a length of 0 stays 0."""
    input_tokens = call.input_tokens and scale_input(call.input_tokens, scale)
    whole_blocks, rest = divmod(call.input_tokens, block_size)
    if rest and call.block_count > whole_blocks and block_size > scale:
        # The last id stands for a partial block, which must not vanish from under it.
        input_tokens = max(input_tokens, whole_blocks * (block_size // scale) + 1)
    return input_tokens, call.output_tokens and scale_output(call.output_tokens, scale)
