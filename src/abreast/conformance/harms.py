"""What the failure of each check does to an agent."""

from fnmatch import fnmatchcase

REFUSED = "An agent that sends it gets an error, and cannot work through this gateway."
REPEATED = "The model works, and is paid, more than once for one turn."
ADDED = "A field that the agent did not send may override the server's default, or be refused."
OWN_MARKER = (
    "The agent pays for cache writes that it did not ask for, and Anthropic refuses a fifth marker."
)
_SIGNATURE = "A provider that checks its earlier reasoning refuses the agent's next turn."
_CACHING = "The prompt is not cached as the agent planned, so turns are slower and dearer."

# By the last key of a path, where that says more than the check does.
BY_KEY = {
    "strict": "Arguments are no longer held to the schema, so some calls are malformed.",
    "properties": "The model writes fields in another order, such as an answer before its reasons.",
    "signature": _SIGNATURE,
    "extra_content": _SIGNATURE,
    "thought_signature": _SIGNATURE,
    "encrypted_content": "The model loses its earlier reasoning, or the provider refuses the turn.",
    "cache_control": _CACHING,
    "prompt_cache_breakpoint": _CACHING,
    "is_error": "The model takes a failed call for one that worked.",
    "anthropic-version": "Anthropic refuses every request without it.",
    "store": "The provider keeps the agent's prompts, or does not, against its wish.",
    "include": "The agent gets no encrypted reasoning to send back, so the model loses it.",
    "service_tier": "The request is served and billed in another tier.",
    "stream_options": "The agent is not told its usage, and cannot tell when its context is full.",
    **dict.fromkeys(
        ("user", "user_id", "safety_identifier", "metadata"),
        "The provider's logs and abuse checks cannot tell whose request it is.",
    ),
}

# The first pattern that matches a check's name counts.
_BY_CHECK = {
    "buffering.tool_arguments": "An agent shows nothing during a long edit, and may time out.",
    "buffering.*": "Text reaches the user late and in bursts, and a long reply may time out.",
    "request.output_limit": "Replies are cut short, or run on and cost more than was allowed.",
    "request.legacy_max_tokens": "An older client's replies are cut short, or have no limit.",
    "request.stop": "The model runs on past where the agent stops it, and may invent a result.",
    "request.temperature": "The model samples otherwise than the agent was tuned for.",
    "request.top_p": "The model samples otherwise than the agent was tuned for.",
    "request.seed": "A run cannot be repeated.",
    "request.reasoning_effort": "The model thinks more or less than asked, at another cost.",
    "request.thinking_budget": "The model thinks more or less than asked, at another cost.",
    "request.tool_choice": "The model may answer in text where the agent needs a call.",
    "request.parallel_tool_calls": "An agent that runs one call at a time may get several.",
    "request.ignore_eos": "A benchmark gets shorter replies than it asked for, and wrong rates.",
    "request.unknown_field": "A server's own options, and an API's next ones, cannot be used.",
    "request.beta_header": "Beta features are off, and a request that uses one may be refused.",
    "request.output_format": "The reply may not fit the schema by which the agent parses it.",
    "request.prompt": "The model follows another prompt than the agent wrote.",
    "request.images": "The model does not see the screenshot that the agent sent.",
    "request.tools": "The model sees other tools than the agent has, and makes calls that fail.",
    "request.tool_history": "The model misreads its earlier calls, or the provider refuses them.",
    "request.reasoning_history": "The model loses its plan between calls, or the turn is refused.",
    "request.*": "The model runs with other settings than the agent chose.",
    "cache.marker.lifetime": "The cache ends early, so the prompt is paid in full after a pause.",
    "cache.key": "Turns may reach a server without their cache, and be slower and dearer.",
    "cache.own_replies": "An agent that tries again gets the same answer, and may loop.",
    "cache.*": _CACHING,
    "reply.reasoning.*": "The agent cannot send the reasoning back, so the model loses it.",
    "reply.tool_calls.*": "The agent runs a wrong call, or none.",
    "reply.stop_reason.*": "The agent stops early, or takes a cut reply for a whole one.",
    "reply.*": "The agent acts on another reply than the model gave.",
    "usage.*": "The agent misjudges its cost, or how full its context is.",
    "fault.disconnect": "A cancelled turn runs on, and is paid for.",
    "fault.stream_*": "The agent takes half a reply for a whole one, or waits for ever.",
    "fault.error_status": "The agent does not try again after an error that would pass.",
    "fault.hidden_retries": "Its retries multiply the agent's own, while the provider is failing.",
    "fault.retry_after": "The agent tries again too soon, and stays rate-limited.",
    "latency.*": "Each turn with a prompt of this size is slowed, cut or refused.",
}


def usual_harm(check: str) -> str:
    """Return what a check's failure does, unless its finding knows better."""
    return next(harm for pattern, harm in _BY_CHECK.items() if fnmatchcase(check, pattern))
