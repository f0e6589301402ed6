"""The timing figures of a reply, from when its events came and from what they held."""

import itertools
import operator
import re

from abreast.wire.reply import Reply

# Events closer together than this were released together.
BURST_GAP_S = 0.00025
# No model decodes this fast. Text that arrives faster was generated earlier and held back.
FASTEST_DECODE_S = 0.0002
SHORTEST_WINDOW_S = 0.001
# Fewer tokens in a first arrival cannot be told from one long word.
MANY_FIRST_TOKENS = 4
MARKUP_TOKENS = 8  # billed without being text: the end of the turn, the tags around thinking
CALL_MARKUP_TOKENS = 128  # the same around tool calls, which are streamed as bare JSON

# Tokenizers make fewer tokens of a text than it has of these.
_SHORT_TOKEN = re.compile(rb"(?s) ?[A-Z]?[a-z]{1,3}|.")


def gaps_s(times: list[float]) -> list[float]:
    """Return the gaps between chunks. A chunk may hold any number of tokens."""
    return list(map(operator.sub, times[1:], times))


def bursts(times: list[float]) -> int:
    """Return how many separate arrivals the chunks came in."""
    if _came_at_once(times):
        return min(1, len(times))
    return 1 + max(1, len([gap for gap in gaps_s(times) if gap > BURST_GAP_S]))


def hidden_tokens(reply: Reply) -> int | None:
    """Return how many tokens were billed but not streamed; None if some were, and go uncounted."""
    output, reasoning = reply.output_tokens or 0, reply.reasoning_tokens or 0
    # Claude streams a summary where other models stream their reasoning, on any API.
    in_full = reply.saw_reasoning and "claude" not in (reply.served_model or "").lower()
    has_texts = len(reply.texts) == len(reply.token_times)  # an imported reply may have none
    if reasoning and not (in_full and (not has_texts or _can_hold(reply.texts, output))):
        return reasoning if not has_texts or _can_hold(reply.text, output - reasoning) else None
    if not has_texts or output <= len(reply.texts) + MARKUP_TOKENS:
        return 0
    return None if (reply.reasoned and not in_full) or not _can_hold(reply.texts, output) else 0


def lacks_only_markup(reply: Reply) -> bool:
    """Tell whether what a reply was billed for beyond its text may be just its tool calls' tags."""
    called = reply.finish_reason == "tool_calls" and not (reply.reasoned or reply.reasoning_tokens)
    return called and _can_hold(reply.texts, (reply.output_tokens or 0) - CALL_MARKUP_TOKENS)


def tpot_s(reply: Reply) -> float | None:
    """Return the time for each streamed token after the first arrival, if that can be known."""
    hidden, times = hidden_tokens(reply), reply.token_times
    if hidden is None or _came_at_once(times):
        return None
    # A summary of hidden reasoning is no part of the visible tokens, and nor is its time.
    texts, first = (reply.text, reply.first_answer) if hidden else (reply.texts, times[0])
    visible = (reply.output_tokens or 0) - hidden
    later = visible - (_first_tokens(times[-len(texts) :], texts, visible) if texts else 1)
    window = 0.0 if first is None else times[-1] - first
    return window / later if later >= 1 and window >= SHORTEST_WINDOW_S else None


def _came_at_once(times: list[float]) -> bool:
    shortest_s = max(SHORTEST_WINDOW_S, FASTEST_DECODE_S * (len(times) - 1))
    return not times or times[-1] - times[0] < shortest_s


def _can_hold(texts: list[str], tokens: int) -> bool:
    """Tell whether the texts of some events may be so many tokens."""
    if (tokens := tokens - MARKUP_TOKENS) <= len(texts):
        return True
    text = "".join(texts).encode()
    return 3 * tokens <= len(text) or tokens <= len(_SHORT_TOKEN.findall(text))


def _first_tokens(times: list[float], texts: list[str], tokens: int) -> float:
    """Return how many of the tokens came in the first arrival, going by its share of the text."""
    gaps = itertools.starmap(operator.sub, zip(times[1:], times, strict=False))
    events = 1 + len([*itertools.takewhile(BURST_GAP_S.__ge__, gaps)])
    if (most := tokens - (len(texts) - events)) < MANY_FIRST_TOKENS:  # each later event has one
        return 1
    by_text = tokens * len("".join(texts[:events])) / len("".join(texts))
    first = min(max(by_text, events), most)
    return first if first >= MANY_FIRST_TOKENS else 1
