"""The features of an agent's request: which check answers for each, and which go together."""

import functools
from typing import NamedTuple

from abreast.serving.neutral import Api

ANTHROPIC_MARKER, OPENAI_MARKER = MARKERS = ("cache_control", "prompt_cache_breakpoint")
EVERYTHING = "request.everything"  # the check of whatever no other answers for

# No provider takes all features at once: thinking excludes a temperature and a forced call, and
# four cache markers are the most. So there are three requests.
SAMPLING, REASONING, OLDER = REQUESTS = ("sampling", "reasoning", "older")


class Feature(NamedTuple):
    """A part of a request that can be left out. `agent_requests` writes it in each API."""

    check: str
    thing: str  # as in "chat has no ..."
    requests: tuple[str, ...] = REQUESTS
    needs: tuple[str, ...] = ()
    # Where it can be translated to. By default, to each API whose own request has it.
    translates_to: tuple[Api, ...] | None = None


def _field(name: str, check: str = EVERYTHING, *requests: str) -> dict[str, Feature]:
    return {name: Feature(check, f"`{name}`", requests or (SAMPLING,))}


def _keywords(*names: str) -> dict[str, Feature]:
    return {name: Feature("request.tools", f"`{name}` in a schema", needs=_EDIT) for name in names}


def _markers(position: str, words: str, request: str, *needs: str) -> dict[str, Feature]:
    check = f"cache.marker.{position}"
    return {
        f"{key}.{position}": Feature(check, f"`{key}` on {words}", (request,), needs)
        for key in MARKERS
    }


_ANY: tuple[Api, ...] = ("chat", "responses", "messages")
_TOOLS, _EDIT, _CALL, _TURNS = ("tools",), ("edit_tool",), ("call",), ("turns",)
_HISTORY = "request.reasoning_history"

# Each comes after those that it needs.
FEATURES: dict[str, Feature] = {
    "output_limit": Feature("request.output_limit", "output limit", (SAMPLING,)),
    "legacy_max_tokens": Feature(
        "request.legacy_max_tokens", "older name for its output limit", (OLDER,), (), _ANY
    ),
    "stop": Feature("request.stop", "stop sequences", (SAMPLING,)),
    **_field("temperature", "request.temperature"),
    **_field("top_p", "request.top_p"),
    **_field("seed", "request.seed"),
    "effort": Feature("request.reasoning_effort", "reasoning effort", (REASONING,)),
    "budget": Feature("request.thinking_budget", "thinking budget", (OLDER,), (), _ANY),
    # No API defines these two, and servers read such fields on all: translation is no excuse.
    **_field("ignore_eos", "request.ignore_eos"),
    **_field("abreast_new_field", "request.unknown_field"),
    "output_format": Feature("request.output_format", "schema for its output", (OLDER,)),
    "system": Feature("request.prompt", "system prompt"),
    "environment": Feature("request.prompt", "second system text", needs=("system",)),
    "turns": Feature("request.prompt", "earlier turn"),
    "reminder": Feature("request.prompt", "second text in a turn", needs=_TURNS),
    "late_system": Feature("request.prompt", "system message among its turns", (OLDER,), _TURNS),
    "phase": Feature("request.prompt", "`phase`", (REASONING,), _TURNS),
    "next_turn": Feature("request.prompt", "further turn", (), _TURNS),
    "many_turns": Feature("request.prompt", "long history", (OLDER,), _TURNS),
    "image": Feature("request.images", "image", (SAMPLING,)),
    "tools": Feature("request.tools", "tool"),
    "strict": Feature("request.tools", "`strict`", needs=_TOOLS),
    "edit_tool": Feature("request.tools", "second tool", needs=_TOOLS),
    "long_description": Feature("request.tools", "long description", (OLDER,), _EDIT),
    **_keywords("const", "enum", "anyOf", "oneOf", "$ref", "pattern", "minimum", "$schema"),
    "custom_tool": Feature(
        "request.tools", "free-text tool that its servers share", (REASONING,), _TOOLS
    ),
    "tool_choice": Feature("request.tool_choice", "tool choice", (SAMPLING,), _TOOLS),
    "one_call": Feature(
        "request.parallel_tool_calls", "switch for parallel calls", (REASONING,), _TOOLS
    ),
    "call": Feature("request.tool_history", "earlier call", needs=_TOOLS),
    "narration": Feature("request.tool_history", "text before a call", needs=_CALL),
    "second_call": Feature("request.tool_history", "parallel call", needs=(*_CALL, *_EDIT)),
    "is_error": Feature("request.tool_history", "`is_error`", needs=("second_call",)),
    "result_blocks": Feature("request.tool_history", "result in blocks", needs=_CALL),
    "no_arguments": Feature("request.tool_history", "call without arguments", (OLDER,), _CALL),
    "long_result": Feature("request.tool_history", "long result", (OLDER,), _CALL),
    "screenshot": Feature("request.images", "image in a result", (REASONING,), ("result_blocks",)),
    # Chat servers read `reasoning_content`. The other two APIs take only what they signed.
    "reasoning": Feature(_HISTORY, "place for another's reasoning", (REASONING,), _CALL, ("chat",)),
    "signature": Feature(
        _HISTORY, "place for another's signature", (REASONING,), ("reasoning",), ()
    ),
    **_markers("tool", "a tool's definition", SAMPLING, "tools"),
    **_markers("system", "the system prompt", SAMPLING, "environment"),
    **_markers("user", "a user's text", SAMPLING, "turns"),
    **_markers("assistant", "an assistant's text", REASONING, "turns"),
    **_markers("tool_call", "a tool call", REASONING, "call"),
    **_markers("tool_result", "a tool's result", SAMPLING, "result_blocks"),
    **_markers("top_level", "the request itself", REASONING),
    **_markers("lifetime", "a user's text, with a long `ttl`", REASONING),
    "anthropic_on_chat": Feature(
        "cache.marker.anthropic_on_chat",
        f"custom of passing `{ANTHROPIC_MARKER}` to a chat upstream",
        (OLDER,),
        ("reminder",),
    ),
    **_field("prompt_cache_key", "cache.key", *REQUESTS),
    **_field("prompt_cache_options", "cache.options"),
    **_field("top_k"),
    **_field("frequency_penalty"),
    **_field("presence_penalty"),
    **_field("logit_bias"),
    "metadata": Feature(EVERYTHING, "free-form `metadata`", (SAMPLING,)),
    **_field("user"),
    **_field("safety_identifier"),
    "service_tier": Feature(EVERYTHING, "`flex` tier", (SAMPLING,)),
    **_field("truncation"),
    **_field("verbosity", EVERYTHING, REASONING),
    "store": Feature(EVERYTHING, "stored state to turn off", (REASONING,)),
    **_field("include", EVERYTHING, REASONING),
    **_field("context_management", EVERYTHING, REASONING),
    "summary": Feature(EVERYTHING, "summary of reasoning", (REASONING,), ("effort",)),
}


@functools.cache
def with_needs(*names: str) -> frozenset[str]:
    """Return these features and all that they need."""
    return frozenset(names).union(*(with_needs(*FEATURES[name].needs) for name in names))
