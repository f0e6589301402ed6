"""Refuse a setting that would have no effect.

A stored recipe is not held to this, since it may state the defaults of its day.
"""

from abreast.recipe.defaults import changed
from abreast.recipe.model import AgentX, Arm, Gym, Load, Recipe, WorkloadSettings
from abreast.recipe.places import SettingError
from abreast.recipe.routes import routes_of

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
        ),
        "load": ("duration_s", "sessions", "start_ratio", "warmup_requests", "max_error_rate"),
    },
    "tasks": {
        "workload": (
            "limit",
            "repeats",
            "subjects",
            "prompt",
            "temperature",
            "max_output_tokens",
            "max_missing",
            "prompt_cache",
            "encoding",
            "columns",
            "answer_base",
        ),
    },
}
_API_OF = {"output_limit_field": "chat", "cache_markers": "messages"}
_COUNTERPARTS = {
    "duration_s": "`limit` and `repeats` in [workload] set how much is asked",
    "sessions": "`limit` and `repeats` in [workload] set how much is asked",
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
    for route in routes_of(recipe):
        for name in changed(arm := route.arm, Arm(name=arm.name), _API_OF):
            if arm.api != (api := _API_OF[name]):
                problem = f'this setting is for api = "{api}" only, and the arm speaks `{arm.api}`'
                raise SettingError(route.keys_of(name), problem, "Remove it.")
    for table, engine, unset in (("agentx", "agentx", AgentX()), ("gym", "nemo-gym", Gym())):
        is_set = changed(getattr(recipe, table), unset, unset.__struct_fields__)
        if is_set and recipe.engine != engine:
            fix = f'Set engine = "{engine}" at the top of the recipe, or remove the table.'
            raise SettingError((table,), f"these settings are for the engine `{engine}`", fix)
