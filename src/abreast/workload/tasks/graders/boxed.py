"""Find the answer that a reply has put in a box."""

import re

_BOX, _TEXT = "\\boxed{", "\\text{"


def last_box(reply: str) -> str | None:
    """Return what the last box holds, without text wrappers. A box left open holds nothing."""
    _, box, rest = reply.rpartition(_BOX)
    if not box:
        return None
    depth = 1
    for brace in re.finditer("[{}]", rest):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return _unwrapped(rest[: brace.start()])
    return None


def _unwrapped(text: str) -> str:
    text = text.strip()
    while text.startswith(_TEXT) and text.endswith("}") and _is_one_group(text):
        text = text[len(_TEXT) : -1].strip()
    return text


def _is_one_group(text: str) -> bool:
    r"""Tell `\text{a {b}}` from `\text{a} and \text{b}`."""
    return "{" not in text.partition("}")[2]
