"""Refuse a setting that would have no effect.

A stored recipe is not held to this, since it may state the defaults of its day.
"""

from abreast.recipe.apis import APIS_OF, marker_of
from abreast.recipe.defaults import changed
from abreast.recipe.model import AgentX, Arm, Gym, Load, Recipe, WorkloadSettings
from abreast.recipe.places import SettingError
from abreast.recipe.routes import Route, routes_of

_ONLY_FOR: dict[str, dict[str, tuple[str, ...]]] = {
    "traces": {
        "workload": (
            "tokenizer",
            "tokenizer_sha256",
            "scale",
            "max_context",
            "subagent_time",
            "idle_cap_s",
            "run_idle_cap_s",
            "merge_roles",
            "tools",
            "sessions_per_month",
        ),
        "load": (
            "duration_s",
            "sessions",
            "requests",
            "start_ratio",
            "warmup_requests",
            "max_error_rate",
        ),
    },
    "tasks": {
        "workload": (
            "limit",
            "repeats",
            "subjects",
            "prompt",
            "temperature",
            "max_output_tokens",
            "cut_replies",
            "max_missing",
            "keep_questions",
            "prompt_cache",
            "encoding",
            "columns",
            "answer_base",
            "grader",
        ),
    },
}
_COUNTERPARTS = {
    "duration_s": "`limit` and `repeats` in [workload] set how much is asked",
    "sessions": "`limit` and `repeats` in [workload] set how much is asked",
    "requests": "`limit` and `repeats` in [workload] set how much is asked",
    "max_error_rate": "`max_missing` in [workload] sets how many rollouts may fail",
}


def check_effects(recipe: Recipe) -> None:
    """Raise `SettingError` for a setting that is for another workload, API or engine."""
    other = "traces" if recipe.workload.tasks else "tasks"
    for table, names in _ONLY_FOR[other].items():
        default = WorkloadSettings() if table == "workload" else Load()
        for name in changed(getattr(recipe, table), default, names):
            fix = f"Remove it: {_COUNTERPARTS[name]}." if name in _COUNTERPARTS else "Remove it."
            raise SettingError((table, name), f"this setting is for `{other}` only", fix)
    if recipe.workload.keep_questions and not recipe.workload.keep_replies:
        problem = "questions are kept only beside their replies"
        raise SettingError(("workload", "keep_questions"), problem, "Set `keep_replies` too.")
    for route in routes_of(recipe):
        _check_route(route, recipe)
    for table, engine, unset in (("agentx", "agentx", AgentX()), ("gym", "nemo-gym", Gym())):
        is_set = changed(getattr(recipe, table), unset, unset.__struct_fields__)
        if is_set and recipe.engine != engine:
            fix = f'Set engine = "{engine}" at the top of the recipe, or remove the table.'
            raise SettingError((table,), f"these settings are for the engine `{engine}`", fix)


def _check_route(route: Route, recipe: Recipe) -> None:
    arm, workload = route.arm, recipe.workload
    for name in changed(arm, Arm(name=arm.name), APIS_OF):
        if arm.api not in APIS_OF[name]:
            apis = " or ".join(f'"{api}"' for api in APIS_OF[name])
            problem = f"this setting is for api = {apis} only, and the arm speaks `{arm.api}`"
            raise SettingError(route.keys_of(name), problem, "Remove it.")
        if name != "output_limit_field" and recipe.engine != "native":
            problem = "this setting is for the native engine only"
            raise SettingError(route.keys_of(name), problem, "Remove it, or `engine`.")
    if workload.tasks and arm.cache_key_field != "off":
        problem = "this setting is for `traces` only"
        raise SettingError(route.keys_of("cache_key_field"), problem, "Remove it.")
    if arm.cache_markers == "1h" and marker_of(arm) != "1h":
        problem = "this lifetime is for Anthropic's markers, and the arm sends none"
        fix = 'Remove it, or set marker_style = "litellm" if the model is Claude.'
        raise SettingError(route.keys_of("cache_markers"), problem, fix)
    thinking = arm.extra_body.get("thinking")
    has_budget = isinstance(thinking, dict) and "budget_tokens" in thinking
    if has_budget and workload.tools and "claude" in route.requested_model.lower():
        problem = "Claude turns this kind of thinking off after a call that it has not signed"
        fix = 'Use thinking.type = "adaptive", or remove `tools` from [workload].'
        raise SettingError((*route.keys_of("extra_body"), "thinking"), problem, fix)
