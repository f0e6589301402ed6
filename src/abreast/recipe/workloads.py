"""Which settings go with which workload. One that would have no effect is refused."""

from abreast.recipe.defaults import changed as changed
from abreast.recipe.model import Load, Recipe, Workload
from abreast.recipe.places import SettingError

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
_COUNTERPARTS = {
    "duration_s": "`limit` and `repeats` in [workload] set how much is asked",
    "sessions": "`limit` and `repeats` in [workload] set how much is asked",
    "max_error_rate": "`max_missing` in [workload] sets how many rollouts may fail",
}


def check_workload(recipe: Recipe) -> None:
    """Raise `SettingError` unless the recipe has one workload, and the settings for it."""
    workload = recipe.workload
    if (workload.traces is None) == (workload.tasks is None):
        problem = "exactly one of `traces` and `tasks` is needed"
        raise SettingError(("workload",), problem, "Name the traces to replay, or the questions.")
    other = "traces" if workload.tasks else "tasks"
    for table, names in _ONLY_FOR[other].items():
        default = Workload() if table == "workload" else Load()
        for name in changed(getattr(recipe, table), default, names):
            fix = f"Remove it: {_COUNTERPARTS[name]}." if name in _COUNTERPARTS else "Remove it."
            raise SettingError((table, name), f"this setting is for `{other}` only", fix)
    if workload.traces:
        _check_replay(recipe.load)


def _check_replay(load: Load) -> None:
    if (load.duration_s is None) == (load.sessions is None):
        problem = "exactly one of `duration_s` and `sessions` is needed"
        raise SettingError(("load",), problem, "Set seconds per point, or sessions per round.")
    if load.sessions is not None and load.sessions < (lanes := max(load.concurrency)):
        problem = f"{load.sessions} sessions cannot fill a concurrency of {lanes}"
        raise SettingError(("load", "sessions"), problem, f"Raise it to at least {lanes}.")
    if load.start_ratio[0] > load.start_ratio[1]:
        raise SettingError(("load", "start_ratio"), "the range is backwards", "Swap the numbers.")
