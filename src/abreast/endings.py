"""What the reasons mean that servers give for ending a reply, on any API."""

# Kinds of failure in which the server itself ended the reply. Its usage is the whole bill.
ENDED_BADLY = REFUSED, ABORTED = "refused", "aborted"

_IN_CHAT_WORDS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "eos": "stop",
    "eos_token": "stop",
    "max_tokens": "length",
    "max_output_tokens": "length",
    "tool_use": "tool_calls",
    "function_call": "tool_calls",
    "refusal": "content_filter",
}
_GOOD = ("stop", "length", "tool_calls")
_FAILURES = {
    "error": "stream_error",
    "content_filter": REFUSED,
    "sensitive": REFUSED,  # Z.ai
    "guardrail_intervened": REFUSED,  # Bedrock
    "content_filtered": REFUSED,
    "safety": REFUSED,  # Gemini
    "recitation": REFUSED,
    "prohibited_content": REFUSED,
    "abort": ABORTED,  # vLLM, SGLang
    "repetition": ABORTED,
    "aborted": ABORTED,  # DeepSeek
    "insufficient_system_resource": ABORTED,
    "pause_turn": ABORTED,  # Anthropic
    "schema_enforcement_failed": ABORTED,
    "model_context_window_exceeded": ABORTED,
    "model_length": ABORTED,  # Mistral
    "network_error": ABORTED,  # Z.ai
    "malformed_function_call": ABORTED,  # Gemini
    "malformed_response": ABORTED,
}


def in_chat_words(reason: str) -> str:
    """Return chat's word for a reason, or else the reason as it is."""
    word = reason.lower()
    return word if word in _GOOD else _IN_CHAT_WORDS.get(word, reason)


def failure_of(reason: str) -> tuple[str, str] | None:
    """Return the kind and words of the failure that a reason stands for, if it is known as one."""
    kind = _FAILURES.get(in_chat_words(reason).lower())
    return (kind, f'the finish reason is "{reason}"') if kind else None


def is_known(reason: str) -> bool:
    """Tell whether a reason is known to be either good or bad."""
    return in_chat_words(reason) in _GOOD or failure_of(reason) is not None
