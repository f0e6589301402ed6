"""Take out of a reply the thinking that its server has left in the text."""

import re

_NAMES = "think|thinking|thought|reasoning|seed:think"
_OPENINGS = (
    f"<(?:{_NAMES})>",
    r"\[THINK\]",  # Mistral
    "◁think▷",  # Kimi
    r"<\|(?:START_THINKING|begin_of_thought)\|>",  # Cohere, OpenThinker
    r"<\|channel\|>analysis",  # gpt-oss
    r"<\|channel>thought",  # Gemma
)
_ENDINGS = (
    f"</(?:{_NAMES})>",
    r"\[/THINK\]",
    "◁/think▷",
    r"<\|(?:END_THINKING|end_of_thought)\|>",
    r"<\|channel\|>final<\|message\|>",
    r"<channel\|>",
)
_ENDING = f"(?:{'|'.join(_ENDINGS)})"
# A mark in backticks is one that the reply talks about.
_MARK = re.compile(f"(?<!`)({'|'.join(_OPENINGS)})|(?<!`){_ENDING}|{_ENDING}(?!`)", re.I)


def without_thinking(reply: str) -> str:
    """Return what lies outside the marks. Thinking that is never ended runs to the end."""
    kept: list[str] = []
    start, is_thinking = 0, False
    for mark in _MARK.finditer(reply):
        if mark[1] and not is_thinking:
            kept.append(reply[start : mark.start()])
        elif not is_thinking:  # an ending alone, of thinking that the chat template had opened
            kept.clear()
        start, is_thinking = mark.end(), bool(mark[1])
    return "".join([*kept, "" if is_thinking else reply[start:]]).strip()


def began_in_thinking(reply: str) -> bool | None:
    """Tell whether a chat template had opened the thinking. Without any mark, that is unknown."""
    return not first[1] if (first := _MARK.search(reply)) else None
