"""A trace as the engine sees it: turns, what each waits for, and the shape of each prompt."""

from typing import Literal

from msgspec import Struct

Role = Literal["system", "user", "assistant"]


class Wait(Struct, frozen=True, array_like=True, gc=False):
    """One condition for sending a turn: `delay_s` must pass after another turn's `event`."""

    turn: int  # an index into `Session.turns`
    event: Literal["sent", "ended"]
    delay_s: float
    # previous: the stream's own last turn. spawn: the turn that started this stream.
    # join: a child's last turn. order: a turn of another stream that had ended in the recording.
    reason: Literal["previous", "spawn", "join", "order"]


class Turn(Struct, frozen=True, array_like=True, gc=False):
    """One planned request. Lengths are in tokens, after scaling."""

    stream: str  # named as the official harness names its conversations
    number: int  # position in its stream, from 0
    recorded_start_s: float
    recorded_end_s: float
    input_tokens: int
    output_tokens: int  # the output limit to send; at least 1
    waits: tuple[Wait, ...]  # all must hold; with none, the turn is due when the session starts


class Session(Struct, frozen=True):
    """One trace, planned. Every wait points to an earlier turn, so there is no cycle."""

    trace_id: str
    turns: tuple[Turn, ...]
