"""Write the recipe that a harness config was converted into, with comments."""

import re
from collections.abc import Iterator
from typing import Any

import tomli_w

_COMMENTS = {
    "engine": '"native" is abreast\'s own replay, and "agentx" the official harness',
    "traces": "relative to this file",
    "concurrency": "sessions at once",
    "rounds": "as in the harness; to compare arms with an interval, use 4 or more",
    "duration_s": "measured time per point, split over its rounds",
    "sessions": "per round, each played to its end",
    "owned": "set it to true if nothing behind this URL is billed or rate-limited",
    "api_key_env": "a variable's name, never a key",
    "tokens": "the harness has no such cap; required unless every arm is owned",
}
_SECOND_ARM = """\
# To compare a gateway with the arm above, add:
# [[arms]]
# name = "proxy"
# url = "http://127.0.0.1:4000/v1/chat/completions"
"""


def recipe_text(tables: dict[str, dict[str, Any]], left_behind: list[str]) -> str:
    """Return TOML for the settings under each header. One that is None or empty is left out."""
    return "".join(_lines(tables, left_behind))


def _lines(tables: dict[str, dict[str, Any]], left_behind: list[str]) -> Iterator[str]:
    yield "# Converted from a harness config. Check it with `abreast plan FILE`.\n"
    yield "# Not carried over:\n" if left_behind else ""
    yield from (f"# - {re.sub(r'[^ -~]', '?', words)}\n" for words in left_behind)
    for header, settings in tables.items():
        yield f"\n{header}\n" if header else "\n"
        for key, value in settings.items():
            if value not in (None, {}):
                comment = f"  # {_COMMENTS[key]}" if key in _COMMENTS else ""
                yield f"{key} = {_inline(value)}{comment}\n"
        if header == "[[arms]]":
            yield f"\n{_SECOND_ARM}"


def _inline(value: Any) -> str:
    """Write a value on one line, which tomli_w does not do for lists and tables."""
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    if isinstance(value, dict):
        keys = (tomli_w.dumps({key: 0}).removesuffix(" = 0\n") for key in value)
        items = (f"{key} = {_inline(item)}" for key, item in zip(keys, value.values(), strict=True))
        return f"{{ {', '.join(items)} }}"
    return tomli_w.dumps({"x": value}).removeprefix("x = ").strip()
