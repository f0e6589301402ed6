"""Faults that a test plants."""

import re
from typing import Annotated, Literal

import msgspec

PROXY_PATH = "/api/inference/proxy"

_PROXY_ONLY = ("swallow_error", "error_frame", "throttled", "substitute")
_Count = Annotated[int, msgspec.Meta(ge=0)]
_Status = Annotated[int, msgspec.Meta(ge=200, le=599)]
_Action = Literal[
    "drop", "lose_response", "hang", "swallow_error", "error_frame", "throttled", "substitute"
]


class Fault(msgspec.Struct, forbid_unknown_fields=True):
    """What to do to which requests."""

    do: _Status | _Action
    method: str | None = None
    path: str = ""
    skip: _Count = 0
    times: _Count | None = None

    def __post_init__(self) -> None:
        try:
            re.compile(self.path)
        except re.error as error:
            raise ValueError(f"path is not a regular expression: {error}") from None

    def matches(self, method: str, path: str) -> bool:
        """Tell whether the fault is about this request."""
        return (
            (self.method is None or self.method.upper() == method)
            and re.search(self.path, path) is not None
            and (self.do not in _PROXY_ONLY or path == PROXY_PATH)
        )


def due(faults: list[Fault], method: str, path: str) -> int | str | None:
    """Count a request against the faults, and return what the first one that is due does."""
    action: int | str | None = None
    for fault in faults:
        if not fault.matches(method, path):
            continue
        if fault.skip:
            fault.skip -= 1
        elif action is None and fault.times != 0:
            action = fault.do
            if fault.times is not None:
                fault.times -= 1
    return action
