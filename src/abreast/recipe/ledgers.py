"""What a ledger's settings mean: which counter or column stands for which figure."""

import re

from abreast.recipe.model import Ledger

FIGURES = (
    "requests",
    "input_tokens",
    "fresh_input_tokens",
    "cached_tokens",
    "output_tokens",
    "cost_usd",
)

_COUNTERS_BY_KIND = {
    "litellm": {
        "requests": "litellm_deployment_success_responses_total",
        "input_tokens": "litellm_input_tokens_metric_total",
        # `litellm_cached_tokens_metric_total` is something else: replies from LiteLLM's own cache.
        "cached_tokens": "litellm_input_cached_tokens_metric_total",
        "output_tokens": "litellm_output_tokens_metric_total",
    },
    "switchyard": {
        "requests": "switchyard_requests_total",
        "input_tokens": "switchyard_prompt_tokens_total",
        "cached_tokens": "switchyard_cached_tokens_total",
        "output_tokens": "switchyard_completion_tokens_total",
    },
    "llama-server": {
        "fresh_input_tokens": "llamacpp:prompt_tokens_total",
        "output_tokens": "llamacpp:tokens_predicted_total",
    },
}
_LABEL = r'\s*(\w+)\s*=\s*"([^"\\]*)"\s*'
_SELECTOR = re.compile(rf"\s*([A-Za-z_:][\w:]*)\s*(?:\{{({_LABEL}(?:,{_LABEL})*)?\}}\s*)?")


def named_figures(ledger: Ledger) -> dict[str, str]:
    """Return the counters or columns that the recipe names itself."""
    return {figure: name for figure in FIGURES if (name := getattr(ledger, figure))}


def counters_of(ledger: Ledger) -> dict[str, str]:
    """Return the selector for each figure: those of the ledger's `kind`, then the recipe's."""
    return _COUNTERS_BY_KIND.get(ledger.kind or "", {}) | named_figures(ledger)


def parse_selector(text: str) -> tuple[str, dict[str, str]]:
    """Split `name{label="value"}` into the name and labels, or raise ValueError."""
    if not (match := _SELECTOR.fullmatch(text)):
        raise ValueError(text)
    return match[1], dict(re.findall(_LABEL, match[2] or ""))
