"""Read a run of token events without decoding each, where they differ only in their text.

Nothing here knows an API. The full parser reads the first event of a run, and then a copy of it
with marked text, which shows whether another like it would do anything but add a token.
"""

import functools
import itertools
import re
from typing import NamedTuple

from abreast.wire.apis import Api, read_event
from abreast.wire.arrivals import Arrivals
from abreast.wire.reply import Reply, decode_json
from abreast.wire.sse import EventFramer

_LONGEST_PIECE = 2048
_LONGEST_RUN = 512  # read in under 0.5 ms
_MARK = "marked"

_PLAIN, _ESCAPE = rb'[^"\\\x00-\x1f]{0,256}+', rb'\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})'
# The patterns of JSON values, by the stand-in that takes their place in a shape.
_TEXT = b'"%s"' % _MARK.encode()
_NAME, _NUMBER = b'"any-name"', b"918273645"
_PATTERNS = {
    _TEXT: rb'("(?!")%s(?:%s%s){0,64}+")' % (_PLAIN, _ESCAPE, _PLAIN),
    _NAME: rb'"[\w.:+/-]{1,256}+"',
    _NUMBER: rb"(?:0|[1-9]\d{0,14}+)",
}
# The keys whose values change from event to event. Only the first `id` of a reply counts.
_KEYS = {
    _TEXT: rb"content|text|delta|thinking|reasoning|reasoning_content|arguments|partial_json",
    _NAME: rb"id|item_id|obfuscation",
    _NUMBER: rb"created|sequence_number",
}
_HOLES = {
    stand_in: re.compile(rb'("(?:%s)": ?)%s(?= ?[,}])' % (_KEYS[stand_in], pattern))
    for stand_in, pattern in _PATTERNS.items()
}
_STAND_INS = re.compile(b"(%s)" % b"|".join(_PATTERNS))


class _Run(NamedTuple):
    pattern: re.Pattern[bytes]  # of a whole piece; its one group is the text, as JSON
    is_answer: bool


def read_lookalikes(api: Api, pieces: Arrivals, last: int, reply: Reply) -> int:
    """Add the pieces that follow piece `last` and look like it, and return how many they are.

    That piece has just been read in full, and it began and ended between two events.
    """
    following = last + 1
    if following == len(pieces) or not (shape := _shape_of(pieces.piece(last))):
        return 0
    # A pattern takes long to compile, so a shape has to come twice in a row to get one.
    if shape != _shape_of(pieces.piece(following)) or not (run := _run_of(api, shape)):
        return 0
    bounds = pieces.bounds[following : following + _LONGEST_RUN]
    matches = map(run.pattern.fullmatch, itertools.repeat(pieces.body), bounds, bounds[1:])
    texts = [match[1] for match in itertools.takewhile(bool, matches) if match]
    reply.token_times += pieces.times[following : following + len(texts)]
    if run.is_answer:
        reply.text += decode_json(b"[%s]" % b",".join(texts))
    return len(texts)


def _shape_of(piece: bytes) -> bytes | None:
    if len(piece) > _LONGEST_PIECE or _STAND_INS.search(piece):
        return None
    for stand_in, hole in _HOLES.items():
        piece = hole.sub(lambda found: found[1] + stand_in, piece)  # noqa: B023
    return piece if piece.count(_TEXT) == 1 else None


@functools.lru_cache(maxsize=256)
def _run_of(api: Api, shape: bytes) -> _Run | None:
    events, trial = list(EventFramer().feed(shape)), Reply()
    if len(events) != 1:
        return None
    read_event(api, events[0], 0.0, trial)
    does_more = trial.failure or trial.closed or trial.raw_usage
    if does_more or not trial.token_times or trial.text not in ([], [_MARK]):
        return None
    parts = (_PATTERNS.get(part) or re.escape(part) for part in _STAND_INS.split(shape))
    return _Run(re.compile(b"".join(parts)), is_answer=bool(trial.text))
